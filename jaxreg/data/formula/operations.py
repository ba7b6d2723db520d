"""Arithmetic, comparisons and logic on columns, where a gap gives a gap and booleans are 0 and 1.

NumPy says that NaN > 0 is False, which would make a value out of a gap. So an operation runs on
the complete rows, and gives the others a gap in one of pandas' nullable types.
"""

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues

from jaxreg.data.columns import holds_text

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
LOGIC: dict[type, Callable[..., Any]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Invert: operator.invert,
}
OPERATORS = ARITHMETIC | COMPARISONS | LOGIC
NULLABLE = (pd.BooleanDtype, pd.Int64Dtype)
LARGEST_WHOLE = 2**53
"""Floats hold every whole number up to this."""


def kind_of(value: Any) -> str:
    """NumPy's letter for the type of a column or a constant, or "O"."""
    if isinstance(value, bool | int | float):
        return "b" if isinstance(value, bool) else "f"
    return getattr(getattr(value, "dtype", None), "kind", "O")


def is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, pd.Series) and holds_text(value))


def as_counts(value: Any) -> Any:
    """Booleans as 0 and 1."""
    if kind_of(value) != "b" or isinstance(value, bool):
        return value
    return value.astype("Int64" if isinstance(value.dtype, NULLABLE) else np.int64)


def has_rows(value: Any, n_rows: int) -> bool:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return any(has_rows(part, n_rows) for part in parts)
    return isinstance(value, pd.Series | np.ndarray) and value.shape[:1] == (n_rows,)


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each array in a value, keeping formulaic's notes on its columns."""
    if isinstance(value, list):
        return [_each(function, part) for part in value]
    if isinstance(value, FactorValues):
        metadata = value.__formulaic_metadata__
        return FactorValues(_each(function, value.__wrapped__), metadata=metadata)
    if isinstance(value, dict):
        return {key: _each(function, part) for key, part in value.items()}
    return function(value) if np.ndim(value) else value


def complete_rows(values: Sequence[Any], n_rows: int, finite: bool = False) -> np.ndarray:
    """The rows in which none of the values has a gap or, if `finite`, an infinity."""
    complete = np.ones(n_rows, bool)

    def mark(array: Any) -> None:
        floats = finite and kind_of(array) == "f"
        good = np.asarray(np.isfinite(array) if floats else pd.notna(array))
        complete[:] &= good if good.ndim == 1 else good.all(axis=1)

    _each(mark, [value for value in values if has_rows(value, n_rows)])
    return complete


def on_rows(
    function: Callable[..., Any], values: Sequence[Any], rows: np.ndarray, index: pd.Index
) -> Any:
    """`function(*values)` on the rows of a mask, with gaps in the others."""
    everywhere = rows.all()

    def select(array: Any) -> Any:
        array = array if everywhere else array[rows]
        if isinstance(array.dtype, NULLABLE):
            return array.astype(float if array.hasnans else array.dtype.numpy_dtype)
        return array

    def spread(array: Any) -> Any:
        positions = np.where(rows, np.cumsum(rows) - 1, -1)
        if np.ndim(array) > 1:
            return np.vstack([array, np.full(np.shape(array)[1], np.nan)])[positions]
        column = pd.Series(array)
        column = column.astype({"b": "boolean", "i": "Int64"}.get(kind_of(column), column.dtype))
        return pd.Series(column.array.take(positions, allow_fill=True), index)

    result = function(*(_each(select, x) if has_rows(x, len(rows)) else x for x in values))
    if isinstance(result, tuple):  # A factor, with its values first.
        return result if everywhere else result._replace(data=spread(result[0]))  # type: ignore[attr-defined]
    if not everywhere:
        return _each(spread, result)
    is_column = isinstance(result, np.ndarray) and result.shape == rows.shape
    return pd.Series(result, index, copy=False) if is_column else result


def on_complete_rows(function: Callable[..., Any], values: Sequence[Any], index: pd.Index) -> Any:
    if not any(has_rows(value, len(index)) for value in values):
        return function(*values)
    return on_rows(function, values, complete_rows(values, len(index)), index)


def arithmetic(function: Callable[..., Any], operands: Sequence[Any], index: pd.Index) -> Any:
    """Python would repeat text and lists, and raise whole numbers to any power, to no limit."""
    if function is not operator.add and any(
        is_text(x) or isinstance(x, list | tuple) for x in operands
    ):
        raise TypeError("it does arithmetic on text or on a list")
    if function is operator.pow:
        function = _power
    if any(isinstance(getattr(x, "dtype", None), NULLABLE) for x in operands):
        return on_complete_rows(function, operands, index)
    return function(*operands)


def _power(base: Any, exponent: Any) -> Any:
    result = (base * 1.0) ** exponent
    whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
    return int(result) if whole and abs(result) < LARGEST_WHOLE else result


def compare(function: Callable[..., Any], operands: Sequence[Any], index: pd.Index) -> Any:
    if not len(index):  # The columns of an empty table have no telling types.
        return pd.Series(False, index)

    def checked(*present: Any) -> Any:
        if any(np.ndim(x) and not len(x) for x in present):
            return np.zeros(0, bool)
        if any(map(is_text, present)) and any(kind_of(x) in "biuf" for x in present):
            raise TypeError("it compares text with a number")
        return function(*present)

    return on_complete_rows(checked, operands, index)


def logic(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """As in R and SQL, `False & gap` is False and `True | gap` is True."""
    return function(*map(_as_boolean, operands))


def _as_boolean(value: Any) -> Any:
    if not isinstance(value, pd.Series) or kind_of(value) == "b":
        return value
    if not value.dropna().isin([0, 1]).all():
        raise TypeError("&, | and ~ take comparisons or booleans. Put each comparison in brackets")
    return value.astype("boolean")


def where(condition: Any, if_true: Any, if_false: Any, index: pd.Index) -> Any:
    """Only a gap in the condition, or in the value that it picks, gives a gap."""

    def pick(chosen: Any, *branches: Any) -> Any:
        textual = any(x is None or is_text(x) for x in branches)
        picked = np.where(chosen, *(np.asarray(x, object if textual else None) for x in branches))
        return picked[()]

    known = complete_rows([condition], len(index))
    return on_rows(pick, [condition, if_true, if_false], known, index)
