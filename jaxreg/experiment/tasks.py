"""Makes each variant ready to run: its data, split and options, all checked before any fitting."""

import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg import __version__
from jaxreg.data import columns as col
from jaxreg.data.expressions import check_formula, factor_column
from jaxreg.data.sample import RowOptions, parse_formula
from jaxreg.errors import ConfigError
from jaxreg.experiment import simulation
from jaxreg.experiment.config import Entry
from jaxreg.experiment.options import fit_options
from jaxreg.experiment.reading import Table, read_table
from jaxreg.experiment.schema import Holdout
from jaxreg.losses.tracing import trace_loss, trace_mean
from jaxreg.resampling.folds import spread_evenly

LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "pandas", "formulaic", "optax", "cvxpy")


class Split(NamedTuple):
    """The rows to fit, and either the rows held out or each row's fold."""

    train: pd.DataFrame
    test: pd.DataFrame | None = None
    folds: np.ndarray | None = None


class Task(NamedTuple):
    entry: Entry
    options: dict[str, Any]
    split: Split
    group: str
    """Variants of one group have the same split, so they can be compared."""
    provenance: dict[str, Any]
    fingerprint: str
    """Changes whenever anything does that the results depend on."""


def digest(*parts: Any) -> str:
    found = hashlib.sha256()
    for part in parts:
        found.update(part if isinstance(part, bytes) else json.dumps(part, default=str).encode())
    return found.hexdigest()


class _Files:
    """Reads each source of data once, however many variants use it."""

    def __init__(self) -> None:
        self.read: dict[str, tuple[Table, str]] = {}

    def table(self, entry: Entry, file: str | None) -> tuple[Table, str]:
        """A file's table or else the simulated one, and a hash of it."""
        data, reading = entry.variant.data, entry.variant.reading
        key = digest(file or data.model_dump(), reading.model_dump())
        if key not in self.read:
            if file is not None:
                table = read_table(entry.locate(file), reading)
                with entry.locate(file).open("rb") as opened:
                    self.read[key] = table, hashlib.file_digest(opened, "sha256").hexdigest()
            else:
                settings = (data.coef, data.noise) if data.simulate == "linear" else ()
                frame = getattr(simulation, str(data.simulate))(data.rows, data.seed, *settings)
                self.read[key] = (
                    Table("simulated data", frame, {}),
                    digest(frame.to_numpy().tobytes()),
                )
        return self.read[key]


def prepare(entries: Sequence[Entry]) -> list[Task]:
    files, splits = _Files(), {}
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    versions = {"jaxreg": __version__, "python": platform.python_version(), **versions}
    tasks = []
    for entry in entries:
        variant, blaming = entry.variant, entry.source.blaming
        options = fit_options(entry)
        with blaming("data"):
            table, data_hash = files.table(entry, variant.data.file)
        response = _check_columns(entry, table)
        provenance: dict[str, Any] = {"versions": versions, "data_sha256": data_hash}
        test = None
        if variant.holdout is not None and variant.holdout.data is not None:
            with blaming("holdout", "data"):
                test, provenance["holdout_sha256"] = files.table(entry, variant.holdout.data)
            _check_columns(entry, test)
        with blaming("loss"):
            kernel = trace_loss(options["loss"], (len(response),) if len(response) > 1 else ())
            programs = [p.program.fingerprint for p in (kernel, trace_mean(options["loss"])) if p]
        dumped = variant.model_dump()
        group = digest(
            provenance,
            *(dumped[key] for key in ("holdout", "cross_validation")),
            variant.reading.model_dump(),
        )
        if group not in splits:
            with blaming("holdout" if variant.holdout else "cross_validation"):
                splits[group] = _split(entry, entries, table, test, response[-1])
        split, loss = splits[group], options["loss"]
        rows = np.asarray(split.train.index if split.folds is None else split.folds).tobytes()
        own = (
            []
            if loss.arguments is not None
            else [*programs, {k: v for k, v in vars(loss).items() if not callable(v)}]
        )
        tasks.append(
            Task(entry, options, split, group, provenance, digest(dumped, group, rows, *own))
        )
    return tasks


def _check_columns(entry: Entry, table: Table) -> list[str]:
    """Refuse an unsafe formula, and a missing or doubtful column. Gives the response's columns."""
    variant, frame, blaming = entry.variant, table.frame, entry.source.blaming
    per_row = RowOptions(*(getattr(variant, key) for key in RowOptions._fields))
    named: dict[tuple[str, ...], Any] = {(key,): value for key, value in per_row._asdict().items()}
    for section, key in (
        ("bootstrap", "cluster"),
        ("bootstrap", "strata"),
        ("holdout", "column"),
        ("path", "folds"),
    ):
        named[section, key] = getattr(getattr(variant, section), key, None)
    for keys, value in named.items():
        for name in value if isinstance(value, list) else [value] * isinstance(value, str):
            with blaming(*keys):
                col.column_of(frame, name, table.file)
                table.check([name] * (keys[-1] in RowOptions._fields[:4]))
    with blaming("formula"):
        check_formula(variant.formula)
        sides = parse_formula(variant.formula, frame, per_row)
        for side in sides:
            side.check_safe()
            used = side.names(frame, {})[0]
            as_factors = {factor_column(text) for text, bare in side.factors.items() if not bare}
            table.check([name for name in used if name not in as_factors])
    names = sides[0].names(frame, {})[0]
    if not names:
        raise ConfigError(f"{entry.source.place('formula')}: the response uses no column.")
    return (names * len(sides[0].terms))[-len(sides[0].terms) :]


def _split(
    entry: Entry, entries: Sequence[Entry], table: Table, test: Table | None, response: str
) -> Split:
    holdout, validation, frame = entry.variant.holdout, entry.variant.cross_validation, table.frame
    if test is not None:
        return Split(frame, test.frame)
    if holdout is not None and holdout.share is None:
        later = _from_cut(col.column_of(frame, str(holdout.column)), holdout, table)
        return Split(frame[~later], frame[later])
    if holdout is None and validation is None:
        return Split(frame)
    # Any variant's clusters stay whole, since all variants share the split.
    sections = [s for other in entries for s in (other.variant, other.variant.bootstrap) if s]
    names = dict.fromkeys(name for s in sections for name in s.cluster or [] if name in frame)
    clusters = [pd.factorize(frame[name], use_na_sentinel=False)[0] for name in names]
    strata = pd.factorize(frame[response], sort=True)[0]
    if holdout is not None and holdout.share is not None:
        held = spread_evenly(strata, clusters, [1 - holdout.share, holdout.share], holdout.seed) > 0
        return Split(frame[~held], frame[held])
    assert validation is not None
    shares = [1 / validation.folds] * validation.folds
    return Split(frame, folds=spread_evenly(strata, clusters, shares, validation.seed))


def _from_cut(column: pd.Series, holdout: Holdout, table: Table) -> np.ndarray:
    """Which rows are at or after the cut: a number, or a date written as 2024-01-31."""
    col.refuse_rows(column.isna().to_numpy(), column, "has a gap, so the row is on neither side")
    if isinstance(holdout.start, float) and column.dtype.kind != "M":
        table.check([str(column.name)])
        later = col.as_numbers(column) >= holdout.start
    else:
        dates, start = (
            pd.to_datetime(x, format="ISO8601", errors="coerce", utc=True)
            for x in (column.astype(str), str(holdout.start).removesuffix(".0"))
        )
        col.refuse_rows(dates.isna().to_numpy(), column, "must hold dates written as 2024-01-31")
        later = (dates >= start).to_numpy()
    if later.all() or not later.any():
        raise ConfigError(
            f"{'every' if later.any() else 'no'} row has {column.name} from {holdout.start}."
        )
    return later
