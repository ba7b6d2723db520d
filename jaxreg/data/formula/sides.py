"""The sides of a formula as terms, and the names that they take from the caller's scope."""

import builtins
import copy
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.safety import LISTED, check_safe
from jaxreg.errors import DataError, suggestion

FROM_R = {
    "offset": "Pass offset= or exposure= instead.",
    "c": "Write a list, as in [0, 1].",
    "factor": "Write C(...).",
    "relevel": 'Write C(column, Treatment("baseline")).',
    "ns": 'Write cr(column, df=4, constraints="center").',
    "cbind": "For successes out of trials, give their share as the response and weights=trials.",
}
TYPES = {"bool": bool, "float": float, "int": int, "str": str}
"""The builtins that are used without a call. Others, such as `id`, are more likely columns."""


class Term(NamedTuple):
    """A product of expressions, times a number as in `2:x`."""

    parts: tuple[Expression, ...]
    scale: float = 1.0

    @property
    def name(self) -> str:
        return ":".join(part.text for part in self.parts)


@dataclass(frozen=True)
class Side:
    """One side of a formula."""

    terms: tuple[Term, ...]
    intercept: bool
    absorbed: "Side | None" = None
    """The factors after a bar. They stand in for the intercept."""

    @functools.cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(part for term in self.terms for part in term.parts))

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for x in self.expressions for name in x.names("column")))

    @property
    def all_columns(self) -> tuple[str, ...]:
        """With those of the absorbed factors."""
        return tuple(dict.fromkeys(self.columns + (self.absorbed.columns if self.absorbed else ())))

    @property
    def is_bare(self) -> bool:
        """Whether each term is one column as it stands."""
        return all(len(t.parts) == 1 and t.parts[0].bare and t.scale == 1 for t in self.terms)

    @property
    def coded(self) -> set[str]:
        """The columns that appear as C(column) or lump(column), and so are codes, not amounts."""
        return {x.coded_column for x in self.expressions if x.coded_column is not None}

    def check_safe(self) -> None:
        for expression in self.expressions:
            check_safe(expression)

    def borrow(self, scope: Mapping[str, Any] | None, columns: Collection[str]) -> dict[str, Any]:
        """What this side takes from the caller's scope. Any other name must be a column."""
        borrowed = {}
        for binding in (b for x in self.expressions for b in x.bindings.values()):
            kind, name = binding
            if kind == "library" or (kind == "column" and name in columns):
                continue
            fallback = vars(builtins) if kind == "function" else TYPES
            if kind != "column" and scope is not None and (name in scope or name in fallback):
                value = scope[name] if name in scope else fallback[name]
                # The caller may change a list of knots or a table after the fit.
                mutable = isinstance(value, list | dict | set | np.ndarray)
                borrowed[name] = copy.copy(value) if mutable else value
            elif kind == "function":
                hint = FROM_R.get(name) or suggestion(name, LISTED)
                raise DataError(f"The formula has no function {name!r}. {hint}")
            else:
                hint = suggestion(name, columns)
                raise DataError(f"The formula: there is no column {name!r}. {hint}")
        return borrowed


class Sides(NamedTuple):
    response: Side
    predictors: Side
