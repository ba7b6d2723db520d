"""Builds the sample of a fit: the rows that are used, as checked arrays."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data import limits
from jaxreg.data.blocks import (
    Block,
    block_of,
    further_sides,
    learners_of,
    precision_of,
    sides_of,
    with_further,
)
from jaxreg.data.encoders import Columns, Encoder, as_matrix, missing_rows, numeric_matrix, terms_of
from jaxreg.data.levels import factorize
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.response import Coding, Response, encode_response, find_events
from jaxreg.data.rows import RowOptions, Rows, Selection, check_clusters, offsets
from jaxreg.data.source import Source
from jaxreg.errors import DataError, OptionError, users_frame

if TYPE_CHECKING:
    from jaxreg.data.formula.learning import Learner

__all__ = ["ConfigFormula", "RowOptions", "Sample", "check_clusters", "read_sample", "sides_of"]


class ConfigFormula(str):
    """A formula that may run no code, and whose dot leaves out the `reserved` columns too."""

    reserved: frozenset[str]

    def __new__(cls, text: str, reserved: Collection[str] = ()) -> "ConfigFormula":
        formula = super().__new__(cls, text)
        formula.reserved = frozenset(reserved)
        return formula


@dataclass(frozen=True)
class Sample:
    """The rows of a fit. Only `X.numeric`, from X and y, may share memory with the user's data."""

    blocks: tuple[Block, ...]
    """One for each predictor."""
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
    def X(self) -> ModelMatrix:
        """The columns of the first predictor."""
        return self.blocks[0].X

    @property
    def terms(self) -> list[str]:
        return terms_of(self.encoder)


def read_sample(
    X: Any,
    y: Any,
    coding: Coding,
    intercept: bool,
    options: RowOptions,
    folds: Any = None,
    further: Mapping[str, str] | None = None,
) -> Sample:
    """The sample of a formula and a table, or of two arrays.

    A column that `options` or `folds` names is a predictor only if a formula names it too.
    `further` has the formula of each further predictor, by its name.
    """
    if X is None or y is None:
        raise OptionError("Give a formula and a table, or X and y.")
    reserved = options.named | ({folds} if isinstance(folds, str) else set())
    read = _from_formula if isinstance(X, str) else _from_arrays
    # The cuts between ordered classes stand in for an intercept, so factors are coded beside one.
    intercept = bool(intercept) or coding.kind == "ordered"
    return read(X, y, coding, intercept, options, reserved, further or {})


def _from_arrays(
    X: Any,
    y: Any,
    coding: Coding,
    intercept: bool,
    options: RowOptions,
    reserved: set[str],
    further: Mapping[str, str],
) -> Sample:
    if isinstance(X, pd.Series):
        X = X.to_frame("x0" if X.name is None else X.name)
    labelled, is_frame = isinstance(X, pd.DataFrame), col.is_frame(X)
    if is_frame:
        numbered = labelled and isinstance(X.columns, pd.RangeIndex)
        frame = col.as_frame(X.add_prefix("x") if numbered else X)
        taken = reserved | ({y} if isinstance(y, str) else set())
        names = tuple(name for name in frame.columns if name not in taken)
        limits.check_array(len(names))
        encoder, matrix = Columns(names, intercept, not numbered), numeric_matrix(frame, names)
        rounding = np.array(
            [precision_of(x) for name, x in frame.dtypes.items() if name not in taken]
        )
    else:
        matrix = as_matrix(X)
        limits.check_array(matrix.shape[1])
        labelled = isinstance(y, pd.Series | pd.DataFrame) and len(y) == matrix.shape[0]
        frame = pd.DataFrame(index=y.index if labelled else pd.RangeIndex(matrix.shape[0]))
        encoder = Columns(tuple(f"x{j}" for j in range(matrix.shape[1])), intercept, named=False)
        given = matrix if isinstance(matrix, np.ndarray) else X
        rounding = np.full(matrix.shape[1], precision_of(given.dtype))
    outcome = [_as_response(column) for _, column in col.as_table(y, "y", frame, labelled).items()]
    gaps = {"X": missing_rows(matrix, encoder.names, frame.index), **_gaps(outcome)}
    selection = Selection(Source(frame), labelled, options)
    selection.leave_out(gaps)
    learners = {}
    if sides := further_sides(further, encoder.names, ()):
        table = pd.DataFrame(ModelMatrix.of(matrix).dense(), frame.index, encoder.names)
        source = Source(table, counts=selection.source.counts)
        learners = learners_of(sides, source, _callers_scope(), selection)
    selection.report(lambda: find_events(outcome, coding))
    response = encode_response([selection.of_used(column) for column in outcome], coding)
    main = Block(encoder, ModelMatrix.of(selection.of_used(matrix)), rounding)
    blocks, whole = with_further(main, further, learners, selection.used, coding, response)
    return _sample(blocks, whole, response, selection, selection.rows(X if is_frame else None))


def _from_formula(
    formula: str,
    data: Any,
    coding: Coding,
    intercept: bool,
    options: RowOptions,
    reserved: set[str],
    further: Mapping[str, str],
) -> Sample:
    from jaxreg.data.formula.absorbed import EffectsLearner
    from jaxreg.data.formula.lags import refuse_plain_lags
    from jaxreg.data.formula.learning import Learner
    from jaxreg.data.formula.priors import check_priors

    if isinstance(data, Mapping):
        data, labelled = col.as_frame(data), False
    else:
        labelled = isinstance(data, pd.DataFrame)
    names = col.column_names(data)
    left, right = sides_of(formula, names, intercept, reserved)
    if coding.kind in ("ordered", "unordered") and right.absorbed:
        raise OptionError(
            f"The {coding.loss} loss can absorb no effects. Write the factors as terms, with C()."
        )
    right = replace(right, intercept=True) if coding.kind == "ordered" else right
    taken = {*left.columns, *reserved, *getattr(formula, "reserved", ())}
    sides = further_sides(further, names, taken)
    for side in (right, *sides.values()):
        check_priors(left, side)
    if right.absorbed or options.cluster is not None:
        refuse_plain_lags(x for side in (left, right, *sides.values()) for x in side.expressions)
    needed = {*left.columns, *reserved}.union(*(x.all_columns for x in (right, *sides.values())))
    source = Source(col.as_frame(data, needed), names)
    scope = None if isinstance(formula, ConfigFormula) else _callers_scope()
    selection = Selection(source, labelled, options)
    if left.is_bare:
        left.borrow(None, names)
        transform, outcome = None, [_as_response(source.column(name)) for name in left.columns]
    else:
        transform = Learner(left, source, scope, selection.used)
        outcome = transform.columns()
    selection.leave_out(_gaps(outcome) if transform is None else transform.gaps)
    predictors = Learner(right, source, scope, selection.used)
    selection.leave_out(predictors.gaps)
    effects = right.absorbed and EffectsLearner(right.absorbed, source, scope, selection.used)
    selection.leave_out(effects.gaps if effects else {})
    learners = learners_of(sides, source, scope, selection)
    selection.report(lambda: find_events(outcome, coding))
    response = _response(outcome, transform, selection, coding)
    if effects and selection.prune(effects.groups, response.y, coding.y_range):
        response = _response(outcome, transform, selection, coding)
    encoder, X, rounding = block_of(predictors, selection.used)
    if effects:
        absorber, absorbed = effects.finish(selection.used)
        encoder, X = replace(encoder, absorber=absorber), replace(X, absorbed=absorbed)  # type: ignore[type-var]
    main = Block(encoder, X, rounding)
    blocks, encoder = with_further(main, further, learners, selection.used, coding, response)
    return _sample(blocks, encoder, response, selection, selection.rows(data))


def _callers_scope() -> Mapping[str, Any]:
    """Besides columns, a formula may use the names where jaxreg was called."""
    frame = users_frame()[0]
    return {**frame.f_globals, **frame.f_locals} if frame else {}


def _as_response(column: pd.Series) -> pd.Series:
    """Labels become a categorical, so that they are hashed once."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not col.holds_levels(column):
        return column
    return factorize(column).as_column(column)


def _gaps(columns: list[pd.Series]) -> dict[str, np.ndarray]:
    return {str(column.name): pd.isna(column.array) for column in columns}


def _response(
    outcome: list[pd.Series], transform: "Learner | None", selection: Selection, coding: Coding
) -> Response:
    if transform is None:
        return encode_response([selection.of_used(column) for column in outcome], coding)
    encoder, y = transform.finish(selection.used)
    index = selection.of_used(selection.source.frame.index)
    columns = [pd.Series(x, index, name=name) for name, x in zip(encoder.names, y.dense().T)]
    return encode_response(columns, coding, encoder)


def _sample(
    blocks: tuple[Block, ...],
    encoder: Encoder,
    response: Response,
    selection: Selection,
    rows: Rows,
) -> Sample:
    per_row = {role: selection.of_used(column) for role, column in selection.per_row.items()}
    weights, frequency = (
        np.array(col.as_numbers(per_row[role])) if role in per_row else None
        for role in ("weights", "frequency")
    )
    if frequency is not None:
        problem = "counts repeated rows, so must be whole numbers (weights= takes fractions)"
        col.refuse_rows(frequency % 1 != 0, per_row["frequency"], problem)
    offset, log_exposure = offsets(per_row, len(response.y))
    if log_exposure is not None:
        problem = "is an exposure, so must be above 0 (leave such rows out)"
        col.refuse_rows(np.isinf(log_exposure), per_row["exposure"], problem)
        offset += log_exposure
    terms = terms_of(encoder)
    if not terms:
        raise DataError("The model has no terms: give it a predictor or an intercept.")
    if len(set(terms)) < len(terms):
        raise DataError(
            f"Two terms are named {Counter(terms).most_common(1)[0][0]!r}. Rename one, or pass "
            "intercept=False if X has its own intercept."
        )
    clusters = selection.cluster_codes()
    return Sample(
        blocks, encoder, response, weights, frequency, offset, log_exposure, clusters, rows
    )
