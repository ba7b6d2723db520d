"""The effect along a factor or a spline, in each cell of the variables that it interacts with."""

import ast
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxreg.data.encoders import Encoder
from jaxreg.data.formula.assembly import assemble
from jaxreg.data.formula.bands import MISSING
from jaxreg.data.formula.curves import Curve, is_curve
from jaxreg.data.formula.encoder import Formula
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.layout import Layout
from jaxreg.data.formula.safety import library_name
from jaxreg.data.formula.tracing import is_row_wise
from jaxreg.data.formula.variables import Numbers, Reader
from jaxreg.data.levels import codes_in
from jaxreg.data.source import Source
from jaxreg.errors import DataError

RISING = (
    *("I", "center", "clip", "exp", "floor", "impute", "log", "log10", "log1p", "log2"),
    *("maximum", "minimum", "scale", "sqrt", "tanh", "winsor"),
)
"""The functions that never fall as their first argument rises."""


@dataclass(frozen=True)
class Crossing:
    """A factor of a formula that has just been fitted.

    A cell has one level of each factor that it interacts with, and one end of the range of each
    such number. Effects are linear in each number, so what holds at the ends holds between them.
    """

    formula: Formula
    factor: Expression

    @property
    def name(self) -> str:
        return self.factor.text

    @property
    def column(self) -> str:
        return _short_name(self.factor)

    @property
    def levels(self) -> list[Any]:
        return self.formula.learnt.levels[self.name]

    @property
    def ordered(self) -> bool:
        return self.name in self.formula.extent.ordered

    @property
    def is_continuous(self) -> bool:
        """Whether it runs along a number, as bands and splines do."""
        return self.factor.function == "cut"

    @property
    def in_order(self) -> list[int]:
        """The positions of the levels, but for a band of gaps, which has no place among them."""
        has_gaps = self.is_continuous and self.levels[-1] == MISSING
        return list(range(len(self.levels) - has_gaps))

    @property
    def rises_with(self) -> str | None:
        """The column that it follows the order of, as `cut(log(x), 5)` does that of x."""
        core: Any = self.factor.core
        return _rises_with(core.args[0] if self.is_continuous else core, self.factor)

    def others_with(self, column: str) -> list[str]:
        """The other expressions whose effect changes with the value of a column."""
        expressions = self.formula.side.expressions
        others = (x for x in expressions if x != self.factor and x.function != "is_missing")
        return [x.text for x in others if column in x.names("column")]

    @property
    def partners(self) -> list[str]:
        """The variables that it interacts with."""
        return [_short_name(x) for x in self._partners]

    @property
    def stands_alone(self) -> bool:
        """Whether its main effect is the only term that changes with it."""
        return [term.parts for term in self._layout.pieces] == [(self.factor,)]

    @property
    def n_cells(self) -> int:
        return math.prod(map(len, self._axes()))

    def keep_order_in_new_rows(self) -> None:
        """Only a spline has values beyond those that the relations hold."""

    def cells(self) -> list[str]:
        """A label for each, such as "zone = north, age = 18". Without partners there is one."""
        axes = zip(self.partners, self._axes())
        labels = ([f"{name} = {_shown(value)}" for value in axis] for name, axis in axes)
        return [", ".join(cell) for cell in itertools.product(*labels)]

    def effects(self, chosen: Sequence[int]) -> csr_array:
        """The factor's part of the design for the levels at these positions, in each cell in turn.

        Shape (cells * len(chosen), terms without the intercept).
        """
        formula, axes = self.formula, self._axes()
        *places, level = np.indices([*map(len, axes), len(chosen)]).reshape(len(axes) + 1, -1)
        numbers, codes = self._own_values(np.asarray(chosen)[level])
        for partner, axis, place in zip(self._partners, axes, places):
            if partner.text in formula.learnt.levels:
                codes[partner.text] = place
            else:
                [column] = formula.extent.ranges[partner.text]
                numbers[column] = np.array(axis)[place]
        X = assemble(self._layout, numbers, codes, formula.learnt.levels, len(level), _no_check)
        return X.sparse()

    @property
    def _own(self) -> list[Expression]:
        """The expressions that change with the level, as `I(grade > 2)` does with `C(grade)`."""
        if not self.factor.bare and self.factor.factor_column is None:
            return [self.factor]
        return [x for x in self.formula.side.expressions if self.column in x.names("column")]

    @property
    def _layout(self) -> Layout:
        layout, own = self.formula.layout, set(self._own)
        pieces = {term: found for term, found in layout.pieces.items() if own & set(term.parts)}
        return replace(layout, pieces=pieces)

    @property
    def _partners(self) -> list[Expression]:
        parts = {part for term in self._layout.pieces for part in term.parts}
        return sorted(parts.difference(self._own), key=_short_name)

    def _axes(self) -> list[list[Any]]:
        """The values that each partner takes in the cells."""
        axes, sources = [], set(self.factor.names("column"))
        for partner in self._partners:
            ranges = self.formula.extent.ranges.get(partner.text, {})
            if len(ranges) > 1 or sources.intersection(partner.names("column")):
                raise DataError(
                    f"it interacts with a curve, in {partner.text!r}, so an order at the ends of "
                    "the range says nothing of the values between. Cut that variable into bands, "
                    "or let the factor interact with one straight line in it."
                )
            sources.update(partner.names("column"))
            ends = sorted({end for both in ranges.values() for end in both})
            axes.append(ends or self.formula.learnt.levels[partner.text])
        return axes

    def _own_values(self, level: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The numeric columns and the codes that go with each of these levels."""
        learnt, borrowed = self.formula.learnt, self.formula.borrowed
        numbers: dict[str, np.ndarray] = {}
        codes = {self.name: level}
        for other in (x for x in self._own if x != self.factor):
            if other.names("column") != [self.column] or not is_row_wise(other, borrowed or {}):
                raise DataError(
                    f"the term {other.text!r} depends on it and on other values, so its order "
                    "cannot be held. Write an interaction with a colon."
                )
            source = Source(pd.DataFrame({self.column: self.levels}))
            variable = Reader(source, learnt, borrowed).read(other).variable
            if isinstance(variable, Numbers):
                numbers |= {name: values[level] for name, values in variable.columns.items()}
            else:
                codes[other.text] = codes_in(variable.levels, learnt.levels[other.text])[level]
        return numbers, codes


class CurveCrossing(Crossing):
    """A spline, with its control points for levels."""

    ordered = is_continuous = True

    @property
    def _curve(self) -> Curve:
        return Curve(self.factor, self.formula.learnt, self.formula.borrowed)

    @functools.cached_property
    def _control_points(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if self._curve.is_cyclic:
            raise DataError("a cyclic spline ends where it starts, so it cannot be monotone.")
        return self._curve.control_points()

    def keep_order_in_new_rows(self) -> None:
        if not self._curve.is_natural:
            self._curve.state["monotone"] = True

    @property
    def levels(self) -> list[Any]:
        return [f"near {place:.6g}" for place in self._control_points[0]]

    def _own_values(self, level: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return {name: heights[level] for name, heights in self._control_points[1].items()}, {}


def crossings(encoder: Encoder | None) -> list[Crossing]:
    """One for each factor before the bar, and for each spline."""
    if not isinstance(encoder, Formula):
        return []
    factors = (x for x in encoder.side.expressions if x.text in encoder.learnt.levels)
    curves = (x for x in encoder.side.expressions if is_curve(x, encoder.learnt))
    return [Crossing(encoder, x) for x in factors] + [CurveCrossing(encoder, x) for x in curves]


def _rises_with(node: ast.AST, expression: Expression) -> str | None:
    if len(expression.names("column")) != 1:
        return None
    match node:
        case ast.Call(func=function, args=[first, *rest], keywords=keywords) if (
            library_name(function, expression) or ""
        ).removeprefix("np.") in RISING:
            others = (part for other in (*rest, *keywords) for part in ast.walk(other))
            is_alone = not any(expression.bound(part, "column") for part in others)
            return _rises_with(first, expression) if is_alone else None
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), ast.Constant()):
            return _rises_with(left, expression)  # A constant in the tree has no minus sign.
    return expression.bound(node, "column")


def _short_name(expression: Expression) -> str:
    """Without `C(...)`, so that no label depends on the coding."""
    return expression.factor_column or expression.text


def _shown(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _no_check(name: str, values: np.ndarray) -> None:
    """The values are those of the fit, which were checked then."""
