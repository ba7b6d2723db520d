"""The value of each expression on a table, as numbers or as levels, and where it has gaps."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues

from jaxreg.data import columns as col
from jaxreg.data import limits
from jaxreg.data.formula.evaluation import Evaluation
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.sides import Side
from jaxreg.data.formula.transforms import AsFactor
from jaxreg.data.levels import DATE, Levels, as_text, codes_in, factorize
from jaxreg.data.reasons import Reasons, refuse_unseen
from jaxreg.data.source import Source
from jaxreg.errors import DataError


class Numbers(NamedTuple):
    columns: dict[str, np.ndarray]
    """Float64 values, by the name that each has in the design."""
    spans_intercept: bool = False
    """Whether the columns sum to one, so that the first can be left out as a baseline is."""

    def gaps(self) -> np.ndarray:
        return np.logical_or.reduce([np.isnan(values) for values in self.columns.values()])

    def undefined(self) -> np.ndarray:
        return ~np.logical_and.reduce([np.isfinite(values) for values in self.columns.values()])


class Groups(NamedTuple):
    levels: Levels
    contrasts: Any = None
    listed: Sequence[Any] | None = None
    """The levels as `C(..., levels=)` lists them."""
    spans_intercept: bool = True

    def gaps(self) -> np.ndarray:
        return self.levels.codes < 0

    def undefined(self) -> np.ndarray:
        return self.gaps()


Variable = Numbers | Groups


@dataclass
class Learnt:
    """What a formula keeps of the rows that it was fitted to."""

    levels: dict[str, list[Any]] = field(default_factory=dict)
    """Those that occurred, by the text of each expression that is a factor."""
    state: dict[str, dict] = field(default_factory=dict)
    """By the text of each call that learns."""
    text: list[str] = field(default_factory=list)
    """The columns that held text."""
    orders: dict[str, list[Any]] = field(default_factory=dict)
    """The categories of each ordered column that an expression computes with."""
    rules: int = 2
    """1 for a model from a file of version 1, which was fitted with `True + True` as True, and
    with no term for a level that starts with two underscores."""


@dataclass(frozen=True)
class Reader:
    """Evaluates expressions on one table: that of the fit, or new rows."""

    source: Source
    learnt: Learnt
    borrowed: Mapping[str, Any] | None
    all_factors: bool = False
    """Whether every expression is a factor, as after a bar."""
    reasons: Reasons | None = None
    """The record of new rows."""

    def read_all(
        self, expressions: Sequence[Expression], used: np.ndarray
    ) -> "dict[Expression, Reading]":
        """Evaluate the expressions of a fit, but stop once their columns are past the limits."""
        readings, sizes, total = {}, {}, 0
        for expression in expressions:
            reading = readings[expression] = self.read(expression, used)
            if isinstance(reading.variable, Numbers) and not expression.bare:
                sizes[expression.text] = limits.TermSize((), len(reading.variable.columns))
                total += len(reading.variable.columns)
                if limits.is_too_large(total, len(self.source)):
                    limits.check_terms(sizes, len(self.source))
        return readings

    def read(self, expression: Expression, used: np.ndarray | None = None) -> "Reading":
        """Evaluate an expression. In the fit, `used` marks the rows to learn from."""
        text, source = expression.text, self.source
        is_factor = self.all_factors or (used is None and text in self.learnt.levels)
        if expression.bare:
            column = source.column(text)
            if is_factor or (used is not None and col.holds_levels(column)):
                return _reading(Groups(source.levels(text)))
            return _reading(Numbers({text: col.as_floats(column)}))
        # The column of C(column) goes to its levels as it stands, and is not converted first.
        direct = expression.coded_column
        evaluation = Evaluation(
            expression,
            lambda name: source.column(name) if name == direct else self._operand(name),
            source.frame.index,
            self.learnt.state,
            self.borrowed,
            used,
            None if used is None else source.counts,
            booleans_count=self.learnt.rules > 1,
        )
        try:
            with np.errstate(all="ignore"):
                value = evaluation.value(expression.tree)
                if is_idle_flag(expression, self.learnt):
                    value = np.zeros(len(source))
                groups = None
                if is_factor or used is not None or isinstance(value, AsFactor):
                    groups = self._groups(expression, value, force=is_factor)
                variable = groups or self._numbers(text, value)
        except DataError:
            raise
        except OverflowError:
            raise DataError(f"The formula term {text!r} makes too large a number.") from None
        except Exception as error:
            raise DataError(f"The formula term {text!r} failed: {error}") from None
        reading = _reading(variable)._replace(learns=evaluation.learns)
        if reading.gaps is None:
            return reading
        # A NaN that no gap explains, such as log(-1), stays in and is refused as not finite.
        explained = np.full(len(source), evaluation.runs_code) & (used is None or used)
        explained |= used is None and expression.function == "cut"  # The fit had no band for it.
        for name in expression.names("column"):
            explained |= source.column(name).isna().to_numpy()
        if used is not None and evaluation.learns:
            explained &= used  # A transform that learns is not evaluated on the other rows.
        return reading._replace(gaps=reading.gaps & explained)

    def _operand(self, name: str) -> pd.Series:
        """A column in the type that it had in the fit, whatever type it comes in."""
        column = self.source.column(name)
        if (order := self.learnt.orders.get(name)) is not None:
            levels = self.source.levels(name)
            codes = codes_in(levels, order)
            if (unseen := (codes < 0) & (levels.codes >= 0)).any():
                (self.reasons.unseen if self.reasons else refuse_unseen)(unseen, column)
            return Levels(codes, pd.Index(order), True).as_column(column)
        if isinstance(column.dtype, pd.CategoricalDtype) and col.holds_text(column):
            # Text, which a categorical without an order would refuse to compare.
            column = column.astype(column.dtype.categories.dtype)
        if name in self.learnt.text:
            return column if col.holds_levels(column) else as_text(column)
        if column.dtype.kind in "mM" or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        kind = pd.api.types.infer_dtype(column, skipna=True)
        if kind == "boolean":
            return column.astype("boolean" if column.hasnans else bool)
        if kind in ("date", "datetime") or (kind == "string" and _holds_dates(column)):
            return pd.to_datetime(column, format="ISO8601")
        if kind != "string" and col.holds_levels(column):
            return column
        # Integers too, since their products and powers would overflow.
        return pd.Series(col.as_floats(column), column.index, name=name, copy=False)

    def _column(self, text: str, value: Any) -> pd.Series:
        index = self.source.frame.index
        if np.shape(value) != (len(index),):
            raise DataError(f"The formula term {text!r} must give one value for each row.")
        if isinstance(value, pd.Series):
            if not value.index.equals(index) and not value.index.equals(pd.RangeIndex(len(index))):
                raise DataError(f"The formula term {text!r} has another index than the data.")
            value = value.array if not isinstance(value.dtype, np.dtype) else value.to_numpy()
        return pd.Series(value, index, name=text, copy=False)

    def _groups(self, expression: Expression, value: Any, force: bool) -> Groups | None:
        """The value as a factor, unless it is numbers that nothing makes a factor of."""
        if isinstance(value, FactorValues):
            force |= value.__formulaic_metadata__.kind.value == "categorical"
            value = value.__wrapped__
        if not isinstance(value, AsFactor):
            if not force and (isinstance(value, dict) or np.ndim(value) != 1):
                return None
            if not (force or col.holds_levels(self._column(expression.text, value))):
                return None
            value = AsFactor(value)
        if (direct := expression.factor_column) is not None:
            levels = self.source.levels(direct)
        else:
            levels = factorize(self._column(expression.text, value.data))
            kinds = [self.source.column(name).dtype.kind for name in expression.names("column")]
            if {"i", "u"} & set(kinds) and _are_whole(levels.labels):
                levels = levels._replace(labels=levels.labels.astype(np.int64))
        listed = None if value.levels is None else pd.Index(value.levels).tolist()
        return Groups(levels, value.contrasts, listed, bool(value.spans_intercept))

    def _numbers(self, text: str, value: Any) -> Numbers:
        notes = getattr(value, "__formulaic_metadata__", None)
        value = value.__wrapped__ if notes is not None else value
        if isinstance(value, dict | pd.DataFrame):
            columns = {f"{text}[{key}]": part for key, part in value.items()}
        elif np.ndim(value) == 2:
            keys = getattr(notes, "column_names", None) or range(np.shape(value)[1])
            columns = {f"{text}[{key}]": part for key, part in zip(keys, np.asanyarray(value).T)}
        else:
            columns = {text: value}
        if not columns:
            raise DataError(f"The formula term {text!r} gives no column.")
        floats = {
            name: col.as_floats(self._column(name, getattr(part, "__wrapped__", part)))
            for name, part in columns.items()
        }
        return Numbers(floats, getattr(notes, "spans_intercept", False))


def is_idle_flag(expression: Expression, learnt: Learnt) -> bool:
    """Whether it is `is_missing(x)`, and the fit had no gap to estimate an effect from.

    Such a term stays 0, so that a new row with a gap is predicted by the other terms.
    """
    if expression.function != "is_missing":
        return False
    return not learnt.state[ast.unparse(expression.core)].get("occurred")


def reader_of_fit(
    side: Side, source: Source, scope: Mapping[str, Any] | None, all_factors: bool = False
) -> Reader:
    """The reader of a fit's table. `scope` is None for a formula that may run no code."""
    if scope is None:
        side.check_safe()
    borrowed, learnt = side.borrow(scope, source.names), Learnt()
    computing = (x for x in side.expressions if not x.bare and x.coded_column is None)
    computed = {name for expression in computing for name in expression.names("column")}
    for name in side.columns:
        column = source.column(name)
        # The labels of a factor are needed anyway, and are far fewer than its cells.
        is_factor = name not in computed and col.holds_levels(column)
        if col.holds_text(source.levels(name).labels.to_series() if is_factor else column):
            learnt.text.append(name)
        if name in computed and getattr(column.dtype, "ordered", False):
            learnt.orders[name] = column.dtype.categories.tolist()
    return Reader(source, learnt, None if scope is None else borrowed, all_factors)


class Reading(NamedTuple):
    variable: Variable
    gaps: np.ndarray | None
    """The rows in which the value is missing, or None if there are none."""
    learns: bool = False


def _reading(variable: Variable) -> Reading:
    gaps = variable.gaps()
    return Reading(variable, gaps if gaps.any() else None)


def _holds_dates(column: pd.Series) -> bool:
    return any(DATE.fullmatch(cell) for cell in column.dropna().iloc[:1])


def _are_whole(labels: pd.Index) -> bool:
    if labels.dtype.kind != "f":
        return False
    return bool(((labels % 1 == 0) & (np.abs(labels) < 2**63)).all())
