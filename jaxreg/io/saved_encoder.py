"""The keys of a saved encoder and response."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from jaxreg.data.encoders import INTERCEPT
from jaxreg.io.saved_values import (
    FROM_LIST,
    Count,
    Finite,
    FiniteArray,
    Part,
    require,
    require_shape,
)

Scalar = str | bool | int | float | None
Level = Scalar | Annotated[tuple[Scalar, ...], FROM_LIST]
"""A factor's level or a response's label. A value of any other type is kept as its text."""
Term = Annotated[list[Annotated[tuple[str, bool], FROM_LIST]], Field(min_length=1)]
"""A product of (expression, whether it is a bare column). An expression may be a plain number."""


class ScaleState(Part):
    ddof: Finite
    center: Finite | FiniteArray | None
    scale: Finite | FiniteArray | None


class PolynomialState(Part):
    alpha: dict[int, Finite]
    norms2: dict[int, Finite]


class SplineState(Part):
    lower_bound: Finite
    upper_bound: Finite
    knots: Annotated[list[Finite], Field(min_length=2)]


class BSplineState(SplineState):
    monotone: bool = False


class CubicSplineState(SplineState):
    constraints: FiniteArray | None
    cyclic: bool


class CutState(Part):
    edges: list[Finite]
    missing: bool
    """Whether gaps have a band."""

    @model_validator(mode="after")
    def _increasing(self) -> Self:
        require(self.edges == sorted(set(self.edges)), "its edges are out of order")
        return self


class ImputeState(Part):
    value: str | bool | int | Finite
    factor: bool

    @model_validator(mode="after")
    def _fits(self) -> Self:
        require(self.factor or not isinstance(self.value, str), "it fills numbers with text")
        return self


class FlagState(Part):
    occurred: bool


class WinsorState(Part):
    lower: Finite
    upper: Finite

    @model_validator(mode="after")
    def _increasing(self) -> Self:
        require(self.lower <= self.upper, "its caps are out of order")
        return self


class LumpState(Part):
    kept: list[str | bool | int | float]
    rest: Count
    """The position of the level that any other counts as. The pool's is after those kept."""

    @model_validator(mode="after")
    def _has_rest(self) -> Self:
        require(self.rest <= len(self.kept), "its pool is not one of its levels")
        return self


class ShrunkState(Part):
    alpha: Annotated[Finite, Field(gt=0)] | None


class SmoothState(ShrunkState):
    knots: FiniteArray
    values: FiniteArray
    """Of each column at each knot."""
    roughness: FiniteArray

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        k = self.knots.size
        require(
            self.knots.ndim == 1 and (self.knots[1:] > self.knots[:-1]).all(),
            "its knots are out of order",
        )
        require_shape("values", self.values, k, k - 1)
        require_shape("roughness", self.roughness, k - 1)
        return self


STATES: dict[str, type[Part]] = {
    "center": ScaleState,
    "scale": ScaleState,
    "s": SmoothState,
    "shrunk": ShrunkState,
    "poly": PolynomialState,
    "bs": BSplineState,
    "cc": CubicSplineState,
    "cr": CubicSplineState,
    "cs": CubicSplineState,
    "cut": CutState,
    "impute": ImputeState,
    "is_missing": FlagState,
    "winsor": WinsorState,
    "lump": LumpState,
}
"""What each transform learns. One that found a key missing would learn it again from new rows."""
RAW = re.compile(r"raw=|,.*,")
"""Matches a call of `poly` that gives its third argument, `raw`. Raw powers learn nothing."""


def _check_state(call: str, state: dict[Any, Any]) -> None:
    kind = STATES.get(call.partition("(")[0])
    if kind is None or (kind is PolynomialState and not state and RAW.search(call)):
        return
    if state and all(isinstance(key, int) for key in state):
        # A transform of a spline has one state for each of the spline's columns.
        for column_state in state.values():
            kind.model_validate(column_state)
    else:
        kind.model_validate(state)


def _check_states(states: dict[str, dict]) -> dict[str, dict]:
    for call, state in states.items():
        _check_state(call, state)
    return states


States = Annotated[dict[str, dict[Any, Any]], AfterValidator(_check_states)]


class SavedColumns(Part):
    kind: Literal["columns"]
    names: list[str]
    intercept: bool
    named: bool
    """Whether a frame's columns are found by name, and not by position."""
    factors: Annotated[list[None], Field(max_length=0)]

    @property
    def terms(self) -> list[str]:
        return [INTERCEPT] * self.intercept + self.names


class SavedSide(Part):
    terms: list[Term]
    intercept: bool
    short_names: dict[str, str] = Field(default_factory=dict)
    """The expression that each stands for in `terms`."""


class SavedFactor(Part):
    name: str
    column: str
    levels: list[Level]
    terms: list[str | None]
    """The term of each level, with None for the baseline."""
    ordered: bool


class SavedEffect(Part):
    """The levels of one absorbed term: those of the fit in order, and then those left out of it."""

    levels: Annotated[list[list[Level]], Field(min_length=1)]
    """For each of the term's factors."""
    combinations: list[list[Count]] | None
    """For several factors: each one's position among its levels, in each combined level."""
    n_fitted: Annotated[int, Field(ge=1)]


class SavedAbsorbed(Part):
    side: SavedSide
    effects: list[SavedEffect]
    state: States
    text: list[str]
    orders: dict[str, list[Level]]


class SavedFormula(Part):
    kind: Literal["formula"]
    side: SavedSide
    variables: list[str]
    levels: dict[str, Annotated[list[Level], Field(min_length=1)]]
    """By the factor's expression."""
    state: States
    """By the text of the transform's call."""
    names: list[str]
    factors: list[SavedFactor]
    text: list[str] = Field(default_factory=list)
    orders: dict[str, list[Level]] = Field(default_factory=dict)
    """The categories of each ordered column that an expression computes with."""
    rules: Literal[1, 2] = 1
    """The version by whose rules it was fitted. A file of version 1 lacks this, and `orders`."""
    absorbed: SavedAbsorbed | None = None

    @property
    def terms(self) -> list[str]:
        return [INTERCEPT] * self.side.intercept + self.names

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        expressions = {expression for term in self.side.terms for expression, _ in term}
        require(self.levels.keys() <= expressions, "it has levels for a factor that it lacks")
        require(set(self.text) <= set(self.variables), "its text columns are not its variables")
        names = set(self.names)
        for factor in self.factors:
            terms = [term for term in factor.terms if term is not None]
            require(
                factor.levels == self.levels.get(factor.name)
                and len(factor.levels) - 1 <= len(terms)
                and len(factor.levels) == len(factor.terms)
                and names.issuperset(terms),
                f"the levels and the terms of the factor {factor.name!r} disagree",
            )
        return self


SavedEncoder = Annotated[SavedColumns | SavedFormula, Field(discriminator="kind")]


class SavedMember(Part):
    """One of several linear predictors."""

    name: str
    encoder: Count
    """Its position among the encoders."""
    prefix: str
    constant: str | None


class SavedPredictors(Part):
    kind: Literal["predictors"]
    encoders: Annotated[list[SavedEncoder], Field(min_length=1)]
    members: Annotated[list[SavedMember], Field(min_length=1)]

    @property
    def terms(self) -> list[str]:
        found = []
        for member in self.members:
            require(member.encoder < len(self.encoders), f"{member.name} has no encoder")
            found += [] if member.constant is None else [member.constant]
            found += [member.prefix + name for name in self.encoders[member.encoder].names]
        return found


SavedDesign = Annotated[SavedColumns | SavedFormula | SavedPredictors, Field(discriminator="kind")]


class SavedResponse(Part):
    columns: Annotated[list[str], Field(min_length=1)]
    classes: Annotated[tuple[Level, ...], FROM_LIST, Field(min_length=2)] | None
    """The labels in order. Of two, the second is the event."""
    codes: Annotated[tuple[Finite, ...], FROM_LIST]
    encoder: SavedEncoder | None
    event_by_spelling: bool = False

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        require(
            len(self.codes) == (len(self.classes) if self.classes else 2),
            "its classes and codes disagree",
        )
        return self
