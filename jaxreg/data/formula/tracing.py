"""Decides whether an expression gives each row a value from that row alone.

No data are used. The expression, and any function that it calls, is run on a stand-in for a column
that allows only operations on single rows. What needs more, such as a mean or an array of the
caller's, fails on it.
"""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from jaxreg.data.formula.evaluation import ACCESSORS, Evaluation
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.safety import is_safe
from jaxreg.data.formula.transforms import hashed

ELEMENTWISE = (
    *(np.where, np.select, np.clip, np.round, np.around, np.nan_to_num, np.sinc, np.copy),
    *(np.column_stack, np.ones_like, np.zeros_like, np.full_like, np.isclose),
    *(pd.isna, pd.notna, pd.to_numeric, pd.to_datetime, hashed),
)
LOOKUPS = {np.digitize: 0, np.interp: 0, np.isin: 0, np.polyval: 1, np.searchsorted: 1, pd.cut: 0}
"""Functions of one column, at this position, and of tables."""
ELEMENTWISE_METHODS = (
    *("abs", "add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "round", "clip"),
    *("eq", "ne", "lt", "le", "gt", "ge", "between", "where", "mask", "fillna", "combine_first"),
    *("isna", "notna", "isnull", "notnull", "astype", "copy", "to_numpy"),
)
LOOKUP_METHODS = ("isin", "map", "apply", "replace")
ACROSS_ROWS = ("cat", "get_dummies", "method", "limit", "freq")
"""The methods of accessors, and the keywords, that look at other rows."""


class AcrossRows(Exception):
    """An operation needs more than the row itself."""


class Cell(NDArrayOperatorsMixin):
    """Stands for the value of a column in any one row."""

    __pandas_priority__ = 10_000  # So that `series + cell` comes here.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> "Cell":
        if method != "__call__" or ufunc.signature is not None:
            raise AcrossRows
        return _elementwise(*args, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> "Cell":
        return _call(function, args, keywords)

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        raise AcrossRows

    def __bool__(self) -> bool:
        raise AcrossRows

    def __round__(self, digits: int = 0) -> "Cell":
        return self

    def __getitem__(self, key: Any) -> "Cell":
        """Only a choice among columns, such as `basis[:, 0]`."""
        if not (isinstance(key, tuple) and key[0] == slice(None)):
            raise AcrossRows
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ACCESSORS:
            return _Accessor()
        if name in ELEMENTWISE_METHODS:
            return _elementwise
        if name in LOOKUP_METHODS:
            return _lookup
        if name == "values":
            return self
        raise AttributeError(name)


class _Part(Cell):
    """What an accessor gives: a value such as `dt.year`, or a method such as `str.upper`."""

    def __call__(self, *args: Any, **keywords: Any) -> Cell:
        return _lookup(*args, **keywords)


class _Accessor:
    def __getattr__(self, name: str) -> Cell:
        if name in ACROSS_ROWS:
            raise AcrossRows
        return _Part()

    def __getitem__(self, key: Any) -> Cell:
        return Cell()


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _has_cell(*values: Any) -> bool:
    return any(isinstance(leaf, Cell) for leaf in _leaves(values))


def _elementwise(*args: Any, **keywords: Any) -> Cell:
    """An array beside a column is paired with it by position, so it belongs to the fitted rows."""
    for value in (*args, *keywords.values()):
        if not _has_cell(value) and np.ndim(value):
            raise AcrossRows
        if any(not isinstance(leaf, Cell) and np.ndim(leaf) for leaf in _leaves(value)):
            raise AcrossRows
    return _lookup(**dict.fromkeys(keywords))


def _lookup(*tables: Any, **keywords: Any) -> Cell:
    if _has_cell(tables, keywords) or any(key in ACROSS_ROWS for key in keywords):
        raise AcrossRows
    return Cell()


def _call(function: Any, args: Any, keywords: dict[str, Any]) -> Cell:
    if function is pd.cut and not np.ndim(args[1] if args[1:] else keywords["bins"]):
        raise AcrossRows  # A number of bins is spread over the range of the rows.
    if function in LOOKUPS:
        at = LOOKUPS[function]
        return _lookup(*args[:at], *args[at + 1 :], **keywords)
    if function is np.select:  # Its lists hold one item for each case.
        return _elementwise(*_leaves(args), **keywords)
    if function in ELEMENTWISE or isinstance(function, np.vectorize):
        return _elementwise(*args, **keywords)
    raise AcrossRows


class _Trace(Evaluation):
    def operate(self, op: ast.AST, *operands: Any) -> Any:
        return _elementwise(*operands) if _has_cell(operands) else super().operate(op, *operands)

    def transform(self, function: Any, call: ast.Call) -> Any:
        return self.operand(call.args[0])

    def apply(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        known = any(function is other for other in (*ELEMENTWISE, *LOOKUPS))
        if _has_cell(args, keywords) and (known or isinstance(function, np.vectorize)):
            return _call(function, args, keywords)
        return function(*args, **keywords)

    def run_python(self, node: ast.expr) -> Any:
        # A lambda that holds a whole column may never be called on the stand-in.
        for inner in ast.walk(node):
            if isinstance(inner, ast.Lambda) and any(
                self.expression.bound(part, "column") is not None for part in ast.walk(inner)
            ):
                raise AcrossRows
        return super().run_python(node)


def is_row_wise(expression: Expression, borrowed: Mapping[str, Any]) -> bool:
    if is_safe(expression) and not expression.names("value"):
        return True
    trace = _Trace(expression, lambda name: Cell(), pd.RangeIndex(0), {}, borrowed)
    try:
        return all(isinstance(leaf, Cell) for leaf in _leaves(trace.value(expression.tree)))
    except Exception:  # The caller's code may fail on the stand-in in any way.
        return False
