"""Evaluates the tree of an expression on the columns of a table."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data.formula import operations
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.transforms import (
    LEARNERS_OF_COUNTS,
    LEARNERS_OF_GAPS,
    LIBRARY,
    AsFactor,
    identity,
)

ACCESSORS = ("str", "dt")
BLIND_METHODS = ("astype", "between", "isin", "eq", "ne", "lt", "le", "gt", "ge")
"""Methods of a Series that would make a value out of a gap, as those of the accessors would."""
BLIND_LOOKUPS = (np.digitize, np.isin)
GAP_READERS = (np.isnan, np.isnat, np.isfinite, np.fmax, np.fmin)
"""The ufuncs that mean something for a gap."""
KEEP_BOOLEANS = ("absolute", "bitwise", "invert", "logical", "maximum", "minimum")
"""How the names of the ufuncs start that give booleans for booleans."""


@dataclass
class Evaluation:
    """One expression on one table. A column is a Series throughout."""

    expression: Expression
    column: Callable[[str], Any]
    index: pd.Index
    state: dict[str, dict]
    """What each call has learnt, by its text."""
    borrowed: Mapping[str, Any] | None
    """The names from the caller's scope. None, for a config or a saved model, rules out code."""
    used: np.ndarray | None = None
    """The rows to learn from, or None once all is learnt."""
    counts: np.ndarray | None = None
    """Each row's frequency in the fit, if it has any."""
    booleans_count: bool = True
    learns: bool = False
    """Set once a call has needed the state."""
    runs_code: bool = False
    """Set once the expression has done something that may give a gap on purpose."""

    def value(self, node: ast.expr) -> Any:
        if (binding := self.expression.bindings.get(node)) is not None:
            if binding.kind == "column":
                return self.column(binding.name)
            if binding.kind == "library":
                return LIBRARY[binding.name]
            return self._from_scope(binding.name)
        match node:
            case ast.Constant():
                return node.value
            case ast.List():
                return [self.operand(item) for item in node.elts]
            case ast.Tuple():
                return tuple(self.operand(item) for item in node.elts)
            case ast.BinOp() if type(node.op) in operations.OPERATORS:
                return self.operate(node.op, self.operand(node.left), self.operand(node.right))
            case ast.UnaryOp() if type(node.op) in operations.OPERATORS:
                return self.operate(node.op, self.operand(node.operand))
            case ast.Compare() if all(type(op) in operations.OPERATORS for op in node.ops):
                pairs = itertools.pairwise([node.left, *node.comparators])
                found = [self._compare(op, *pair) for op, pair in zip(node.ops, pairs)]
                return functools.reduce(functools.partial(self.operate, ast.BitAnd()), found)
            case ast.Attribute():
                return self._member(node, None)
            case ast.Call() if not _unpacks(node):
                return self._call(node)
            case ast.Subscript():
                return self.operand(node.value)[self.value(node.slice)]
        return self.run_python(node)

    def _from_scope(self, name: str) -> Any:
        value = (self.borrowed or {})[name]
        self.runs_code |= operations.has_rows(value, len(self.index))  # It may have gaps.
        return np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else value

    def operand(self, node: ast.expr) -> Any:
        value = self.value(node)
        return value.data if isinstance(value, AsFactor) else value

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        function = operations.OPERATORS[type(op)]
        if type(op) in operations.LOGIC:
            return operations.logic(function, operands)
        if type(op) in operations.COMPARISONS:
            return operations.compare(function, operands, self.index)
        return operations.arithmetic(function, self._as_counts(operands), self.index)

    def _as_counts(self, operands: Any) -> list[Any]:
        return [operations.as_counts(x) if self.booleans_count else x for x in operands]

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        if isinstance(op, ast.Eq | ast.NotEq) and ast.dump(left) == ast.dump(right):
            # `x == x` is the way to ask whether x is there, so it is never a gap itself.
            test = pd.notna if isinstance(op, ast.Eq) else pd.isna
            return self.apply(test, [self.operand(left)], {})
        return self.operate(op, self.operand(left), self.operand(right))

    def _arguments(self, call: ast.Call, skip: int = 0) -> tuple[list[Any], dict[str, Any]]:
        keywords = {str(given.arg): self.operand(given.value) for given in call.keywords}
        return [self.operand(argument) for argument in call.args[skip:]], keywords

    def _member(self, node: ast.Attribute, call: ast.Call | None) -> Any:
        """An attribute, or the result of calling it."""
        owner, path = node.value, node.attr
        if isinstance(owner, ast.Attribute) and owner.attr in ACCESSORS:
            path, owner = f"{owner.attr}.{path}", owner.value
        receiver, find = self.operand(owner), operator.attrgetter(path)
        if call is None:
            self.runs_code |= receiver is not np or path == "nan"
        elif not isinstance(receiver, pd.Series):
            return self._call_function(find(receiver), call)
        if not isinstance(receiver, pd.Series):
            return find(receiver)
        self.runs_code = True
        args, keywords = ([], {}) if call is None else self._arguments(call)

        def use(series: pd.Series) -> Any:
            return find(series) if call is None else find(series)(*args, **keywords)

        blind = "." in path or path in BLIND_METHODS
        if blind and "na" not in keywords:
            return operations.on_complete_rows(use, [receiver], self.index)
        return use(receiver)

    def _call(self, call: ast.Call) -> Any:
        if isinstance(call.func, ast.Attribute):
            return self._member(call.func, call)
        return self._call_function(self.value(call.func), call)

    def _call_function(self, function: Any, call: ast.Call) -> Any:
        if function is identity and len(call.args) == 1 and not call.keywords:
            return self.value(call.args[0])
        is_learner = getattr(function, "__is_stateful_transform__", False)
        if call.args and (is_learner or function is AsFactor):
            return self.transform(function, call)
        return self.apply(function, *self._arguments(call))

    def transform(self, function: Any, call: ast.Call) -> Any:
        """A call whose settings count in the fit alone: `C`, or a transform that learns."""
        data, (settings, keywords) = self.operand(call.args[0]), self._arguments(call, skip=1)
        if function is AsFactor:
            return AsFactor(data, *settings, **keywords)
        self.learns, n_rows = True, len(self.index)
        if not operations.has_rows(data, n_rows):
            raise TypeError("the first argument of a transform must have a value for each row")
        key = ast.unparse(call)
        state = self.state[key] if self.used is None else self.state.setdefault(key, {})
        rows = np.ones(n_rows, bool) if self.used is None else self.used
        if function not in LEARNERS_OF_GAPS:
            rows = rows & operations.complete_rows([data], n_rows, finite=True)
        if self.used is not None and not rows.any():
            return pd.Series(np.nan, self.index)
        if self.counts is not None and function in LEARNERS_OF_COUNTS:
            keywords["_counts"] = self.counts[rows]

        def learn(values: Any) -> Any:
            return function(values, *settings, _state=state, **keywords)

        return operations.on_rows(learn, [operations.as_counts(data)], rows, self.index)

    def apply(self, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Call a function. NumPy's keep gaps as gaps, and the caller's own see them."""
        if function is np.where and len(args) == 3 and not keywords:
            return operations.where(args[0], args[1], args[2], self.index)
        if function is np.clip:  # A limit may be a column, whose rows must go with the others'.
            unnamed = ("a", "a_min", "a_max")[len(args) :]
            named = [keywords.pop(x, keywords.pop(x.removeprefix("a_"), None)) for x in unnamed]
            args = [*args, *named]
        is_ufunc = isinstance(function, np.ufunc)
        if is_ufunc or function is np.clip:
            # NumPy would take one more argument as the place to write its result.
            if len(args) > (most := function.nin if is_ufunc else 3):
                raise TypeError(f"{function.__name__} takes {most} argument(s), not {len(args)}")
            if not function.__name__.startswith(KEEP_BOOLEANS):
                args = self._as_counts(args)
            if any(map(operations.is_text, args)):
                raise TypeError(f"{function.__name__} takes numbers, not text")
        elif function is not pd.isna and function is not pd.notna:
            self.runs_code = True
        if any(function is blind for blind in (*BLIND_LOOKUPS, LIBRARY["hashed"])) and args:
            per_row, tables = args[:1], args[1:]
        elif function is np.select or function is np.clip or is_ufunc:
            per_row, tables = args, []
        else:
            per_row, tables = [], args
        if not per_row or any(function is reader for reader in GAP_READERS):
            return function(*args, **keywords)
        return operations.on_complete_rows(
            lambda *present: function(*present, *tables, **keywords), per_row, self.index
        )

    def run_python(self, node: ast.expr) -> Any:
        """Any other syntax, such as a lambda or a dict, in a formula that a program wrote."""
        if self.borrowed is None:
            raise TypeError("it is not allowed in a config or a saved model")
        self.runs_code, bindings = True, self.expression.bindings
        names = [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]
        scope = {name.id: self.value(name) for name in names if name in bindings}
        if isinstance(node, ast.Slice):
            parts = (node.lower, node.upper, node.step)
            return slice(*(None if part is None else self.value(part) for part in parts))
        return eval(compile(ast.Expression(node), "<formula>", "eval"), scope)


def _unpacks(call: ast.Call) -> bool:
    starred = any(isinstance(argument, ast.Starred) for argument in call.args)
    return starred or any(given.arg is None for given in call.keywords)
