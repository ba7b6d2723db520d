"""Parses a formula into its two sides, and finds the columns and functions that each uses."""

import builtins
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS, basis_spline
from formulaic.utils.stateful_transforms import stateful_transform

from jaxreg.data import expressions
from jaxreg.data.columns import column_of
from jaxreg.errors import DataError, suggestion

MAX_COLUMNS = 5_000
MAX_LENGTH = 100_000
FROM_R = {
    "offset": "Pass offset= or exposure= instead.",
    "factor": "Write C(...).",
    "relevel": 'Write C(column, Treatment("baseline")).',
    "ns": 'Write cr(column, df=4, constraints="center").',
    "cbind": "For successes out of trials, give their share as the response and weights=trials.",
}


@stateful_transform
def _spline(
    x: Any, *settings: Any, _state: dict, extrapolation: str = "extend", **more: Any
) -> Any:
    """As in R, the end pieces go on beyond the fitted range, where held-out rows often lie."""
    return basis_spline(x, *settings, _state=_state, extrapolation=extrapolation, **more)


FUNCTIONS = {"bs": _spline} | {name: getattr(np, name) for name in expressions.NUMPY_FUNCTIONS}


class Side(NamedTuple):
    """One side of a formula: its terms, each a product of (expression, is a bare column)."""

    terms: tuple[tuple[tuple[str, bool], ...], ...]
    intercept: bool

    @property
    def factors(self) -> dict[str, bool]:
        return dict(factor for term in self.terms for factor in term)

    @property
    def is_bare(self) -> bool:
        """Whether each term is one column as it stands."""
        return all(len(term) == 1 and term[0][1] for term in self.terms)

    @property
    def coded(self) -> set[str]:
        """The columns that appear as C(column, ...), and so are codes and not amounts."""
        found = (expressions.factor_column(text) for text, bare in self.factors.items() if not bare)
        return set(filter(None, found))

    def names(self, frame: pd.DataFrame, scope: Mapping[str, Any]) -> tuple[list[str], dict]:
        """The columns that this side reads, and the values that it takes from `scope`."""
        columns: dict[str, None] = {}
        borrowed = {}
        for expression, bare in self.factors.items():
            for name, called in [(expression, False)] if bare else expressions.names_in(expression):
                if bare or (name in frame.columns and not called):
                    columns[name] = None
                elif name in TRANSFORMS or name in FUNCTIONS:
                    continue
                elif name in scope:
                    borrowed[name] = scope[name]
                elif not called:
                    columns[name] = None
                elif not hasattr(builtins, name):
                    hint = FROM_R.get(name) or suggestion(name, expressions.TRANSFORMS)
                    raise DataError(f"The formula has no function {name!r}. {hint}")
        for name in columns:
            if name not in frame.columns:
                column_of(frame, name, "The formula")
        return list(columns), borrowed

    def check_safe(self) -> None:
        for expression, bare in itertools.chain(*self.terms):
            if not bare:
                expressions.check_safe(expression)


@functools.lru_cache(maxsize=64)
def parse(formula: str, available: tuple[str, ...] = ()) -> tuple[Side, Side]:
    """The response and the predictors of a formula. A dot stands for the `available` columns."""
    if len(formula) > MAX_LENGTH:
        raise DataError(f"The formula is longer than the limit of {MAX_LENGTH:,} characters.")
    try:
        expressions.check_expansion(formula, len(available), MAX_COLUMNS)
        context = {"__formulaic_variables_available__": available}
        parsed: Any = formulaic.Formula.from_spec(formula, context=context)
    except (FormulaicError, SyntaxError, OverflowError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(f"The formula {formula!r} cannot be read: {reason}") from None
    sides = [getattr(parsed, name, None) for name in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or not sides[0]:
        raise DataError(f"The formula {formula!r} must have the form 'response ~ predictors'.")
    return _side(sides[0]), _side(sides[1])


def _side(formula: Any) -> Side:
    terms = tuple(
        tuple((f.expr, f.eval_method.value == "lookup") for f in term.factors)
        for term in formula
        if str(term) != "1"
    )
    return Side(terms, intercept=len(terms) < len(formula))
