"""Makes each variant ready to run: its data, split and options, all checked before any fitting."""

import hashlib
import importlib.metadata
import json
import platform
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg import __version__, simulation
from jaxreg.cli.config import Entry
from jaxreg.cli.options import fit_options
from jaxreg.cli.splitting import Split, split_rows
from jaxreg.constraints import resolve
from jaxreg.data.blocks import further_sides
from jaxreg.data.columns import column_of, holds_text
from jaxreg.data.encoders import terms_of
from jaxreg.data.formula.learning import learn
from jaxreg.data.formula.sides import Side, Sides
from jaxreg.data.sample import ConfigFormula, RowOptions, sides_of
from jaxreg.errors import ConfigError, JaxregWarning
from jaxreg.io.reading import Table, read_table
from jaxreg.losses import Loss
from jaxreg.losses.kernel import trace_loss
from jaxreg.losses.predictions import trace_mean
from jaxreg.model.hypotheses import equations
from jaxreg.model.margins import check_variables
from jaxreg.model.specification import Statement
from jaxreg.runtime.backend import float64

LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "pandas", "formulaic", "optax", "cvxpy")
NUMERIC_COLUMNS = (
    *("weights", "frequency", "offset", "exposure"),
    *("compare.weights", "compare.frequency"),
)
GROUP_COLUMNS = (
    *("cluster", "bootstrap.cluster", "compare.cluster"),
    *("bootstrap.strata", "holdout.column", "path.folds", "validate.by"),
)


class Task(NamedTuple):
    entry: Entry
    formula: ConfigFormula
    options: dict[str, Any]
    split: Split
    group: str
    """Variants of one group have the same split, so they can be compared."""
    provenance: dict[str, Any]
    substance: str
    """A digest of the model and its data, wherever they lie and whatever the device."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever anything does that the results depend on."""
        return digest(self.substance, self.entry.variant.model_dump())


def digest(*parts: Any) -> str:
    found = hashlib.sha256()
    for part in parts:
        found.update(part if isinstance(part, bytes) else json.dumps(part, default=str).encode())
    return found.hexdigest()


def _cells(frame: pd.DataFrame) -> bytes:
    return pd.util.hash_pandas_object(frame).to_numpy().tobytes()


class _Read(NamedTuple):
    """A variant whose data have been read and checked, but not yet split."""

    entry: Entry
    options: dict[str, Any]
    table: Table
    formula: ConfigFormula
    sides: Sides
    split: Split | None
    """Only if the held-out rows are a file of their own."""
    whole: list[str]
    """The clusters that a split keeps together."""
    group: str
    provenance: dict[str, Any]


class _Preparer:
    """Reads each source of data and makes each split once, however many variants use it."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.tables: dict[str, tuple[Table, str]] = {}
        self.splits: dict[str, Split] = {}
        # Any variant's clusters stay whole, since all the variants share a split.
        roles = (role for entry in entries for role in _roles(entry))
        self.clusters = sorted(
            {x for key, names in roles if key.endswith("cluster") for x in names}
        )
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
        self.versions = {"jaxreg": __version__, "python": platform.python_version(), **versions}

    def table(self, entry: Entry, file: str | None, text: Iterable[str] = ()) -> tuple[Table, str]:
        """A file's table or else the simulated one, and a hash of it."""
        data, reading = entry.variant.data, entry.variant.reading.with_text(text)
        key = digest(file or data.model_dump(), reading.model_dump())
        if key in self.tables:
            return self.tables[key]
        if file is None:
            settings = (data.coef, data.noise) if data.simulate == "linear" else ()
            frame = getattr(simulation, str(data.simulate))(data.rows, data.seed, *settings)
            table, found = Table("simulated data", frame, {}), digest(_cells(frame))
        else:
            table = read_table(entry.locate(file), reading)
            with entry.locate(file).open("rb") as opened:
                found = hashlib.file_digest(opened, "sha256").hexdigest()
        return self.tables.setdefault(key, (table, found))

    def read(self, entry: Entry) -> _Read:
        variant, blaming, options = entry.variant, entry.source.blaming, fit_options(entry)
        provenance: dict[str, Any] = {"versions": self.versions}
        with blaming("data"):
            table, provenance["data_sha256"] = self.table(entry, variant.data.file)
        formula = ConfigFormula(variant.formula, [x for _, names in _roles(entry) for x in names])
        sides = _check_columns(entry, formula, table)
        split = None
        if variant.holdout is not None and variant.holdout.data is not None:
            with blaming("holdout", "data"):
                text = [name for name, column in table.frame.items() if holds_text(column)]
                test, provenance["holdout_sha256"] = self.table(entry, variant.holdout.data, text)
            _check_columns(entry, formula, test)
            split = Split(table.frame, test.frame)
        # An absorbed level that was held out whole would have no effect to predict with.
        absorbed = sides.predictors.absorbed.columns if sides.predictors.absorbed else ()
        whole = [name for name in self.clusters if name in table.frame and name not in absorbed]
        ways = variant.holdout, variant.cross_validation, variant.reading
        group = digest(provenance, *ways, whole)
        return _Read(entry, options, table, formula, sides, split, whole, group, provenance)

    def task(self, read: _Read, stratum: str) -> Task:
        entry, options, table, formula, sides, split, whole, group, provenance = read
        variant, blaming = entry.variant, entry.source.blaming
        if group not in self.splits:
            with blaming("holdout" if variant.holdout else "cross_validation"):
                self.splits[group] = split or split_rows(variant, table, stratum, whole)
        split = self.splits[group]
        _check_terms(entry, formula, sides.predictors, split, options)
        with blaming("loss"):
            from_file = isinstance(variant.loss, dict) and "function" in variant.loss
            loss = _loss_identity(options["loss"], len(sides.response.terms)) if from_file else []
        rows = np.asarray(split.train.index if split.folds is None else split.folds).tobytes()
        substance = digest(variant.model_dump(exclude={"data", "device"}), group, rows, loss)
        return Task(entry, formula, options, split, group, provenance, substance)


@float64()
def prepare(entries: Sequence[Entry]) -> list[Task]:
    preparer = _Preparer(entries)
    variants = list(map(preparer.read, entries))
    strata = {
        group: _stratum([read for read in variants if read.group == group])
        for group in {read.group for read in variants}
    }
    return [preparer.task(read, strata[read.group]) for read in variants]


def _stratum(variants: Sequence[_Read]) -> str:
    """The response to stratify a shared split on, whatever the order of the variants.

    It is the one with the fewest values, since a rare event needs it most.
    """
    frame, names = variants[0].table.frame, {read.sides.response.columns[-1] for read in variants}
    return min(sorted(names), key=lambda name: len(names) > 1 and frame[name].nunique())


def _loss_identity(loss: Loss, n_responses: int) -> list[Any]:
    """What a loss from a file computes, so that an edit to the file is noticed."""
    loss = replace(loss, pure=False)  # The fingerprint of a pure one holds only in this process.
    y_shape = (n_responses,) if n_responses > 1 else ()
    eta_shape = (loss.n_predictors(n_classes=3),) * loss.has_several
    traced = trace_loss(loss, y_shape, eta_shape), trace_mean(loss, eta_shape)
    facts = {name: value for name, value in vars(loss).items() if not callable(value)}
    return [facts, *(each.program.fingerprint for each in traced if each)]


def _roles(entry: Entry) -> Iterator[tuple[str, list[str]]]:
    """Each key that gives columns a role outside the formula, and those columns."""
    keys = entry.variant.model_dump(by_alias=True, exclude={"constraints"})
    for key in NUMERIC_COLUMNS + GROUP_COLUMNS:
        section, _, last = key.rpartition(".")
        value = ((keys[section] or {}) if section else keys).get(last)
        yield key, value if isinstance(value, list) else [value] if isinstance(value, str) else []


def _check_columns(entry: Entry, formula: ConfigFormula, table: Table) -> Sides:
    """Refuse an unsafe formula, and a missing or doubtful column. Gives the formula's sides."""
    frame, blaming = table.frame, entry.source.blaming
    for key, names in _roles(entry):
        with blaming(*key.split(".")):
            for name in names:
                column_of(frame, name, table.file)
            table.check(names if key in NUMERIC_COLUMNS else [])
            table.check_codes(names if key.endswith(("cluster", "strata")) else [])
    with blaming("formula"):
        sides = sides_of(formula, frame.columns, entry.variant.intercept, ())
        for side in filter(None, (*sides, sides.predictors.absorbed)):
            _check_side(side, table, side is sides.predictors.absorbed)
        if not sides.response.columns:
            raise ConfigError("the response uses no column.")
    with blaming("predictors"):
        taken = formula.reserved.union(sides.response.columns)
        for side in further_sides(entry.variant.predictors or {}, frame.columns, taken).values():
            _check_side(side, table, False)
    return sides


def _check_side(side: Side, table: Table, is_absorbed: bool) -> None:
    side.check_safe()
    side.borrow(None, table.frame.columns)
    coded = side.coded | {x.text for x in side.expressions if x.bare and is_absorbed}
    table.check([name for name in side.columns if name not in coded])
    table.check_codes(coded)


def _check_terms(
    entry: Entry, formula: ConfigFormula, predictors: Side, split: Split, options: dict[str, Any]
) -> None:
    """Refuse constraints, hypotheses and effects of what the model does not have."""
    variant, blaming = entry.variant, entry.source.blaming
    loss, constraints, margins = options["loss"], options["constraints"], variant.margins
    if not (constraints or variant.tests or isinstance(margins, list)):
        return
    with blaming("formula"), warnings.catch_warnings(action="ignore", category=JaxregWarning):
        if loss.has_several:
            given = None, variant.intercept, None, variant.predictors, variant.classes
            roles = RowOptions(frequency=variant.frequency)
            encoder = Statement(formula, split.train, roles, loss, *given).read().encoder
        else:
            encoder = learn(predictors, split.train, variant.frequency)
    if isinstance(margins, list):
        with blaming("margins"):
            check_variables(margins, encoder.variables if loss.has_several else predictors.columns)
    with blaming("constraints"):
        resolve(constraints, terms_of(encoder), encoder)
    for number, texts in enumerate(variant.tests or ()):
        with blaming("tests", number):
            equations(texts, terms_of(encoder))
