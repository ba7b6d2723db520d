"""Builds the sample of a fit: the rows that are used, as checked arrays."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.encoders import (
    Columns,
    Encoder,
    as_matrix,
    missing_rows,
    numeric_matrix,
    terms_of,
)
from jaxreg.data.response import Coding, Response, encode_response
from jaxreg.errors import DataError, OptionError, listing, warn


class RowOptions(NamedTuple):
    """The keywords of a fit that give a value for each row: column names or arrays."""

    weights: Any = None
    frequency: Any = None
    offset: Any = None
    exposure: Any = None
    cluster: Any = None


@dataclass(frozen=True)
class Rows:
    """Which rows of the user's data a fit uses."""

    index: pd.Index
    used: np.ndarray
    n_missing: int
    frame: pd.DataFrame | None
    """The user's table, for a bootstrap that names a column of strata or clusters."""

    def codes(self, value: Any, role: str, most: int = 2) -> list[np.ndarray]:
        """The groups of the rows used, from a column name or an array over all the rows."""
        frame = pd.DataFrame(index=self.index) if self.frame is None else self.frame
        table = col.as_table(value, role, frame, self.frame is not None)[self.used]
        if table.shape[1] > most:
            raise OptionError(f"{role} takes at most {most} column(s), not {table.shape[1]}.")
        for _, column in table.items():
            col.refuse_rows(column.isna().to_numpy(), column, f"has a gap, so cannot give {role}")
        return [col.as_codes(column) for _, column in table.items()]


@dataclass(frozen=True)
class Sample:
    """The rows of a fit. Only `X` may share memory with the user's data."""

    X: np.ndarray
    """The design without its intercept."""
    rounding: np.ndarray
    """The relative precision in which each column of X was given."""
    encoder: Encoder
    response: Response
    weights: np.ndarray | None
    frequency: np.ndarray | None
    offset: np.ndarray
    """The offset plus the log of the exposure."""
    log_exposure: np.ndarray | None
    clusters: list[np.ndarray]
    rows: Rows

    @property
    def terms(self) -> list[str]:
        return terms_of(self.encoder)


def from_arrays(X: Any, y: Any, intercept: bool, options: RowOptions, coding: Coding) -> Sample:
    """The sample of `fit(X, y)`. Columns of X that `options` name are not predictors."""
    if isinstance(X, pd.Series):
        X = X.to_frame("x0" if X.name is None else X.name)
    labelled = isinstance(X, pd.DataFrame)
    if col.is_frame(X):
        numbered = labelled and isinstance(X.columns, pd.RangeIndex)
        frame = col.as_frame(X.add_prefix("x") if numbered else X)
        taken = _named(options) | ({y} if isinstance(y, str) else set())
        encoder = Columns(
            tuple(c for c in frame.columns if c not in taken), intercept, not numbered
        )
        matrix, rounding = numeric_matrix(frame, encoder.names), _rounding(frame, encoder)
    else:
        matrix = as_matrix(X)
        labelled = isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(matrix)
        frame = pd.DataFrame(index=y.index if labelled else pd.RangeIndex(len(matrix)))
        encoder = Columns(tuple(f"x{j}" for j in range(matrix.shape[1])), intercept, named=False)
        rounding = np.full(matrix.shape[1], _epsilon(matrix.dtype))
    outcome = col.as_table(y, "y", frame, labelled)
    gaps = {"X": missing_rows(matrix, encoder.names, frame.index), **_gaps(outcome)}
    rows, per_row = _select(frame, labelled, gaps, options, col.is_frame(X))
    if not rows.used.all():
        matrix, outcome = matrix[rows.used], outcome[rows.used]
    return _sample(matrix, rounding, encoder, encode_response(outcome, coding), rows, per_row)


def from_formula(
    formula: str,
    data: Any,
    intercept: bool,
    options: RowOptions,
    coding: Coding,
    scope: Mapping[str, Any],
) -> Sample:
    """The sample of `fit(formula, data)`. The formula may call the functions in `scope`."""
    from jaxreg.data.formula import learn  # formulaic takes half a second to import

    frame = col.as_frame(data)
    left, right = parse_formula(formula, frame, intercept, options)
    variables = dict.fromkeys(left.names(frame, scope)[0] + right.names(frame, scope)[0])
    gaps = {name: col.column_of(frame, name).isna().to_numpy() for name in variables}
    rows, per_row = _select(frame, isinstance(data, pd.DataFrame), gaps, options, True)
    used = frame if rows.used.all() else frame.loc[rows.used, list(variables)]
    encoder, X = learn(right, used, scope)
    if left.is_bare:
        response = encode_response(
            pd.DataFrame({name: used[name] for name in left.factors}), coding
        )
    else:
        transform, y = learn(left, used, scope)
        if transform.factors:
            raise DataError("Write a response of labels as its bare column name, without C().")
        response = encode_response(
            pd.DataFrame(y, used.index, [*transform.names]), coding, transform
        )
    return _sample(X, _rounding(frame, encoder), encoder, response, rows, per_row)


def parse_formula(formula: str, frame: pd.DataFrame, intercept: bool, options: RowOptions) -> Any:
    """Both sides of a formula, in which a dot leaves out the columns that `options` name."""
    from jaxreg.data.sides import parse

    taken, formula = _named(options), formula if intercept else f"{formula} - 1"
    return parse(formula, tuple(c for c in frame if c not in taken) if "." in formula else ())


def offsets(per_row: Mapping[str, pd.Series], n: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The offset, and the log of the exposure if there is one."""
    offset = np.array(col.as_numbers(per_row["offset"])) if "offset" in per_row else np.zeros(n)
    if "exposure" not in per_row:
        return offset, None
    return offset, np.log(_not_negative(per_row["exposure"], "an exposure"))


def _named(options: RowOptions) -> set[str]:
    values = [*options, *(options.cluster[:2] if isinstance(options.cluster, list) else [])]
    return {value for value in values if isinstance(value, str)}


def _gaps(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {str(name): column.isna().to_numpy() for name, column in table.items()}


def _epsilon(dtype: Any) -> float:
    size = getattr(dtype, "itemsize", 8) if dtype.kind == "f" else 8
    return float(np.finfo(f"f{min(size, 8)}").eps)


def _rounding(frame: pd.DataFrame, encoder: Encoder) -> np.ndarray:
    types = dict(zip(frame.columns, frame.dtypes))
    return np.array([_epsilon(types.get(name, np.dtype(float))) for name in encoder.names])


def _not_negative(column: pd.Series, role: str) -> np.ndarray:
    values = np.array(col.as_numbers(column))
    col.refuse_rows(values < 0, column, f"is {role}, so cannot be negative")
    return values


def _select(
    frame: pd.DataFrame, labelled: bool, gaps: dict, options: RowOptions, keep_frame: bool
) -> tuple[Rows, dict[str, Any]]:
    """Leave out the rows that have a gap anywhere or a weight of zero."""
    per_row: dict[str, Any] = {}
    used = np.ones(len(frame), bool)
    for role, value in options._asdict().items():
        if value is None:
            continue
        read = col.as_table if role == "cluster" else col.as_column
        per_row[role] = read(value, role, frame, labelled)
        gaps[role] = per_row[role].isna().to_numpy().reshape(len(frame), -1).any(axis=1)
        if role in ("weights", "frequency"):
            used &= _not_negative(per_row[role], "a weight") != 0
    missing = functools.reduce(np.logical_or, gaps.values())
    used &= ~missing
    where = listing(name for name, gap in gaps.items() if gap.any())
    if not used.any():
        reason = f"each has a weight of zero or a missing value ({where})" if where else ""
        raise DataError(
            "There are no rows to fit: "
            + (reason or ("every weight is zero" if len(frame) else "the data are empty"))
            + "."
        )
    if where:
        count = f"{missing.sum():,} of {len(frame):,}"
        warn(f"{count} rows have missing values ({where}) and are left out.")
    # With copy-on-write, which pandas 3 always uses, a shallow copy is safe from later changes.
    kept = frame.copy(deep=int(pd.__version__.partition(".")[0]) < 3) if keep_frame else None
    rows = Rows(frame.index, used, int(missing.sum()), kept)
    return rows, per_row if used.all() else {role: v[used] for role, v in per_row.items()}


def _sample(
    X: np.ndarray,
    rounding: np.ndarray,
    encoder: Encoder,
    response: Response,
    rows: Rows,
    per_row: dict[str, Any],
) -> Sample:
    weights, frequency = (
        np.array(col.as_numbers(per_row[role])) if role in per_row else None
        for role in ("weights", "frequency")
    )
    if frequency is not None:
        problem = "counts repeated rows, so must be whole numbers (weights= takes fractions)"
        col.refuse_rows(frequency % 1 != 0, per_row["frequency"], problem)
    offset, log_exposure = offsets(per_row, len(X))
    if log_exposure is not None:
        problem = "is an exposure, so must be above 0 (leave such rows out)"
        col.refuse_rows(np.isinf(log_exposure), per_row["exposure"], problem)
        offset = offset + log_exposure
    clusters = (
        [col.as_codes(c) for _, c in per_row["cluster"].items()] if "cluster" in per_row else []
    )
    check_clusters(clusters)
    sample = Sample(
        X, rounding, encoder, response, weights, frequency, offset, log_exposure, clusters, rows
    )
    terms = pd.Index(sample.terms)
    if terms.empty:
        raise DataError("The model has no terms: give it a predictor or an intercept.")
    if terms.has_duplicates:
        raise DataError(
            f"Two terms are named {terms[terms.duplicated()][0]!r}. Rename one, or pass "
            "intercept=False if X has its own intercept."
        )
    return sample


def check_clusters(clusters: list[np.ndarray]) -> None:
    if len(clusters) > 2:
        raise OptionError(f"cluster takes one or two columns, not {len(clusters)}.")
    if any(codes.max() == 0 for codes in clusters):
        raise DataError("All rows are in one cluster. Clustering needs at least two.")
