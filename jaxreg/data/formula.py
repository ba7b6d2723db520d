"""Formulas, on formulaic, without its silent habits: no row is dropped and no level is guessed."""

import ast
import copy
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor as FormulaFactor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from jaxreg.data import expressions
from jaxreg.data.columns import (
    as_frame,
    as_numbers,
    column_of,
    holds_levels,
    holds_text,
    refuse_rows,
)
from jaxreg.data.encoders import Columns, Encoder, Factor, numeric_matrix
from jaxreg.data.sides import FUNCTIONS, MAX_COLUMNS, Side
from jaxreg.errors import DataError

MAX_CELLS = 2_000_000_000
PROBE_ROWS = 12


@dataclass(frozen=True)
class Formula:
    """The predictors of a formula, with the levels and the transforms' state learnt in the fit."""

    side: Side
    variables: tuple[str, ...]
    levels: dict[str, list[Any]]
    state: dict[str, Any]
    names: tuple[str, ...] = ()
    factors: tuple[Factor, ...] = ()
    text: tuple[str, ...] = ()
    borrowed: dict[str, Any] = field(default_factory=dict)
    relative: tuple[str, ...] = ()
    """Expressions whose value in a row depends on the other rows, so new rows cannot have them."""

    @property
    def intercept(self) -> bool:
        return self.side.intercept

    def encode(self, data: Any) -> np.ndarray:
        if self.relative:
            raise DataError(
                f"The formula term {self.relative[0]!r} depends on the other rows, so it would "
                "mean something else on new data. Use center() or scale(), which remember the fit, "
                "or compute it as a column first."
            )
        frame = self.clean(as_frame(data))
        complete = frame.notna().all(axis=1).to_numpy()
        if len(frame) and complete.all():
            return self._encode_complete(frame)
        X = np.full((len(frame), len(self.names)), np.nan)
        if complete.any():
            X[complete] = self._encode_complete(frame[complete])
        return X

    def clean(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The used columns, in the few types that formulaic reads correctly."""
        columns, coded = {}, self.side.coded
        for name in self.variables:
            column = column_of(frame, name)
            if name in self.text and not holds_levels(column):
                column = _as_text(column)
            elif isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.remove_unused_categories()
            elif holds_levels(column):
                column = column.astype(object)
            elif name in coded and column.dtype.kind in "iu" and (column.abs() > 2**53).any():
                column = column.astype(object)  # As floats, long codes would run together.
            elif column.dtype.kind not in "bM" or column.hasnans:
                # Integers too, since their products and powers would overflow.
                column = pd.Series(as_numbers(column), frame.index, copy=False)
            columns[name] = column
        return pd.DataFrame(columns, frame.index, copy=False)

    def _encode_complete(self, frame: pd.DataFrame) -> np.ndarray:
        trial = replace(self, state=copy.deepcopy(self.state))
        for expression, bare in self.side.factors.items():
            if (levels := self.levels.get(expression)) is not None:
                name = expression if bare else expressions.factor_column(expression)
                if name is not None:
                    frame = frame.assign(**{name: _as_levels(frame[name], levels)})
                values = trial.evaluate(expression, frame)
                unseen = ~values.isin(levels).to_numpy()
                refuse_rows(unseen, values, "has a level that the model was not fitted with")
                if bare:
                    frame = frame.assign(
                        **{expression: pd.Categorical(values.astype(object), levels)}
                    )
            elif bare and frame[expression].dtype != float:
                frame = frame.assign(**{expression: as_numbers(frame[expression])})
        X, names = trial.materialize(frame)
        if names != self.names or trial.state.keys() != self.state.keys():
            raise DataError("The formula does not give the columns that it gave in the fit.")
        return X

    def evaluate(self, expression: str, frame: pd.DataFrame) -> Any:
        """The levels of a factor as a Series, or the numbers of any other expression."""
        if self.side.factors[expression]:
            column = frame[expression]
            return column if holds_levels(column) or expression in self.levels else column.values
        data = LayeredMapping(dict(frame.items()), name="data")
        scope = LayeredMapping(data, self.borrowed, FUNCTIONS, TRANSFORMS)
        try:
            values = stateful_eval(expression, scope, None, self.state, None)
        except Exception as error:
            raise DataError(f"The formula term {expression!r} failed: {error}") from None
        kind = getattr(getattr(values, "__formulaic_metadata__", None), "kind", None)
        values = getattr(values, "__wrapped__", values)
        is_series = isinstance(values, pd.Series)
        if kind is FormulaFactor.Kind.CATEGORICAL or (is_series and holds_levels(values)):
            return pd.Series(values.array if is_series else values, frame.index, name=expression)
        return values.to_numpy() if is_series else values

    def materialize(self, frame: pd.DataFrame) -> tuple[np.ndarray, tuple[str, ...]]:
        """The design of complete rows, without its intercept, and its column names."""
        terms = [
            formulaic.parser.types.Term([_factor(*factor) for factor in term])
            for term in [(("1", False),)] * self.intercept + list(self.side.terms)
        ]
        categorical = FormulaFactor.Kind.CATEGORICAL
        spec = formulaic.ModelSpec(
            formula=formulaic.SimpleFormula(terms),
            na_action="ignore",  # type: ignore[arg-type]
            output="pandas",  # Its NumPy output is stacked by rows, which is five times slower.
            transform_state=self.state,
            encoder_state={k: (categorical, {"categories": v}) for k, v in self.levels.items()},
        )
        try:
            context = {**FUNCTIONS, **self.borrowed}
            with warnings.catch_warnings():
                # It would count a value that is not among a factor's `levels` as the baseline.
                warnings.simplefilter("error", DataMismatchWarning)
                matrix: Any = spec.get_model_matrix(frame.reset_index(drop=True), context=context)
            X = np.asarray(matrix, np.float64)[:, self.intercept :]
        except DataMismatchWarning as mismatch:
            raise DataError(f"{str(mismatch).partition('. They')[0]}. Add them.") from None
        except (FormulaicError, ValueError, TypeError) as error:
            raise DataError(f"The formula cannot be applied to the data: {error}") from None
        names = tuple(matrix.model_spec.column_names[self.intercept :])
        for j in np.flatnonzero(~np.isfinite(np.ones(len(X)) @ X)):
            column = pd.Series(X[:, j], frame.index, name=names[j])
            refuse_rows(~np.isfinite(X[:, j]), column, "must be finite")
        return X, names


def _as_levels(column: pd.Series, levels: list[Any]) -> pd.Series:
    """A column whose values are matched to levels by their text: a file gives 1 for "1"."""
    if column.isin(levels).all():
        return column
    by_text = {str(level): level for level in levels}
    return _as_text(column, lambda text, value: by_text.get(text, value))


def _as_text(column: pd.Series, finish: Callable[[str, Any], Any] = lambda text, _: text) -> Any:
    codes, values = pd.factorize(column)
    texts = [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in values]
    found = np.fromiter([*map(finish, texts, values), None], object, len(texts) + 1)
    return pd.Series(found[codes], column.index, object, column.name)


def _factor(expression: str, bare: bool) -> FormulaFactor:
    literal = not bare and isinstance(expressions.parse(expression).body, ast.Constant)
    method = "lookup" if bare else "literal" if literal else "python"
    return FormulaFactor(expression, eval_method=method)


def learn(side: Side, frame: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[Encoder, np.ndarray]:
    """The encoder of one side of a formula, and its design on `frame`, which has no gaps."""
    variables, borrowed = side.names(frame, scope)
    if side.is_bare and not any(holds_levels(frame[name]) for name in variables):
        return Columns(tuple(variables), side.intercept), numeric_matrix(frame, tuple(variables))
    text = tuple(name for name in variables if holds_text(frame[name]))
    whole = {name for name in variables if frame[name].dtype.kind in "iu"}
    encoder = Formula(side, tuple(variables), {}, {}, text=text, borrowed=borrowed)
    frame, widths, ordered, relative = encoder.clean(frame), {}, {}, []
    for expression in side.factors:
        values = encoder.evaluate(expression, frame)
        bare = side.factors[expression]
        if not (
            bare or expressions.is_safe(expression) or _by_row(encoder, expression, frame, values)
        ):
            relative.append(expression)
        if isinstance(values, pd.Series):
            levels = _levels(values, bare)
            if not bare and whole & dict(expressions.names_in(expression)).keys():
                levels = _as_integers(levels)
            encoder.levels[expression] = levels
            ordered[expression] = values.dtype.kind in "biuf" or (
                values.dtype == "category"
                and (values.cat.ordered or values.cat.categories.dtype.kind in "iuf")
            )
            widths[expression] = len(encoder.levels[expression])
        else:
            widths[expression] = len(values) if isinstance(values, dict) else _width(values)
    _check_size(side, widths, len(frame))
    X, names = encoder.materialize(frame)
    factors = [_describe(encoder, name, is_ordered, names) for name, is_ordered in ordered.items()]
    described = tuple(filter(None, factors))
    return replace(encoder, names=names, factors=described, relative=tuple(relative)), X


def _as_integers(levels: list[Any]) -> list[Any]:
    whole = all(isinstance(level, float) and level.is_integer() for level in levels)
    return [int(level) for level in levels] if whole else levels


def _by_row(encoder: Formula, expression: str, frame: pd.DataFrame, values: Any) -> bool:
    """Whether some rows, each taken alone, get the `values` that they have among the others."""

    def row(values: Any, i: int) -> np.ndarray:
        parts = values.values() if isinstance(values, dict) else [values]
        return np.hstack([np.asarray(part)[i] for part in parts])

    for i in np.linspace(0, len(frame) - 1, PROBE_ROWS).astype(int):
        try:
            alone, among = row(encoder.evaluate(expression, frame.iloc[[i]]), 0), row(values, i)
        except (DataError, IndexError):
            return False
        numeric = alone.dtype.kind == among.dtype.kind == "f" and alone.shape == among.shape
        if not (np.allclose(alone, among, 1e-9, 0) if numeric else np.array_equal(alone, among)):
            return False
    return True


def _width(values: Any) -> int:
    return math.prod(np.shape(values)[1:])


def _levels(values: pd.Series, bare: bool) -> list[Any]:
    """The sorted levels of a factor, unless it looks like an identifier or like spoilt numbers."""
    levels = values.astype("category").cat.categories
    if bare and values.dtype == object:
        numeric = pd.to_numeric(pd.Series(levels), errors="coerce").notna().to_numpy()
        if numeric.sum() >= 10 and 0.8 < numeric.mean() < 1:
            problem = f"has text among its numbers (write C({values.name}) if it is a factor)"
            refuse_rows(values.isin(levels[~numeric]).to_numpy(), values, problem)
    if len(levels) > max(100, 0.9 * len(values)):
        raise DataError(
            f"The factor {values.name!r} has {len(levels):,} levels in {len(values):,} rows, so it "
            "looks like an identifier, or like numbers held as text. Leave it out of the formula, "
            "convert it to numbers, or pass it as cluster."
        )
    return levels.tolist()


def _check_size(side: Side, widths: dict[str, int], n_rows: int) -> None:
    sizes = {":".join(e for e, _ in t): math.prod(widths[e] for e, _ in t) for t in side.terms}
    total = sum(sizes.values())
    if total > MAX_COLUMNS or total * n_rows > MAX_CELLS:
        widest = max(sizes, key=sizes.__getitem__)
        raise DataError(
            f"The formula expands to {total:,} columns on {n_rows:,} rows, past the limit of "
            f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. The term {widest!r} alone makes "
            f"{sizes[widest]:,}: group its levels, or leave it out."
        )


def _describe(
    encoder: Formula, expression: str, ordered: bool, names: tuple[str, ...]
) -> Factor | None:
    """The factor's main effect, if it has one in treatment coding."""
    levels = encoder.levels[expression]
    known = set(names)
    terms = [
        next((t for t in (f"{expression}[T.{x}]", f"{expression}[{x}]") if t in known), None)
        for x in levels
    ]
    bare = encoder.side.factors[expression]
    baseline_coded = terms.count(None) == 1 and any("[T." in (term or "") for term in terms)
    if terms.count(None) and not baseline_coded:
        return None
    column = expression if bare else expressions.factor_column(expression) or expression
    return Factor(expression, column, levels, terms, bool(ordered))
