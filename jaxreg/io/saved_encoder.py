"""Version 1 of the saved encoders and response, and their conversion to and from the live ones."""

import ast
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, field_validator, model_validator

from jaxreg.data.encoders import INTERCEPT, Columns, Encoder, Factor
from jaxreg.data.response import Outcome
from jaxreg.errors import ConfigError
from jaxreg.io.saved_values import FROM_LIST, Finite, FiniteArray, Part, require

if TYPE_CHECKING:
    from jaxreg.data.formula import Formula

Scalar = str | bool | int | float | None
Level = Scalar | Annotated[tuple[Scalar, ...], FROM_LIST]
"""A factor's level or a response's label. A value of any other type is kept as its text."""
Term = Annotated[list[Annotated[tuple[str, bool], FROM_LIST]], Field(min_length=1)]
"""A product of (expression, whether it is a bare column)."""


class ScaleState(Part):
    ddof: Finite
    center: Finite | FiniteArray | None
    scale: Finite | FiniteArray | None


class PolynomialState(Part):
    alpha: dict[int, Finite]
    norms2: dict[int, Finite]


class BSplineState(Part):
    lower_bound: Finite
    upper_bound: Finite
    knots: Annotated[list[Finite], Field(min_length=2)]


class CubicSplineState(BSplineState):
    constraints: FiniteArray | None
    cyclic: bool


STATES: dict[str, type[Part]] = {
    "center": ScaleState,
    "scale": ScaleState,
    "poly": PolynomialState,
    "bs": BSplineState,
    "cc": CubicSplineState,
    "cr": CubicSplineState,
    "cs": CubicSplineState,
}
"""What each transform learns. One that found a key missing would learn it again from new rows."""
RAW = re.compile(r"raw=|,.*,")
"""Matches a call of `poly` that gives its third argument, `raw`. Raw powers learn nothing."""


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


class SavedFactor(Part):
    name: str
    column: str
    levels: list[Level]
    terms: list[str | None]
    """The term of each level, with None for the baseline."""
    ordered: bool


class SavedFormula(Part):
    kind: Literal["formula"]
    side: SavedSide
    variables: list[str]
    levels: dict[str, Annotated[list[Level], Field(min_length=1)]]
    """By the factor's expression."""
    state: dict[str, dict[Any, Any]]
    """By the text of the transform's call."""
    names: list[str]
    factors: list[SavedFactor]
    text: list[str] = Field(default_factory=list)

    @property
    def terms(self) -> list[str]:
        return [INTERCEPT] * self.side.intercept + self.names

    @field_validator("state")
    @classmethod
    def _states_are_whole(cls, states: dict[str, dict]) -> dict[str, dict]:
        for call, state in states.items():
            _check_state(call, state)
        return states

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


SavedEncoder = Annotated[SavedColumns | SavedFormula, Field(discriminator="kind")]


class SavedResponse(Part):
    columns: Annotated[list[str], Field(min_length=1)]
    classes: Annotated[tuple[Level, Level], FROM_LIST] | None
    """The label of a non-event and that of the event."""
    codes: Annotated[tuple[Finite, Finite], FROM_LIST]
    encoder: SavedEncoder | None


def describe_encoder(encoder: Encoder) -> SavedColumns | SavedFormula:
    if isinstance(encoder, Columns):
        return SavedColumns(
            kind="columns",
            names=list(encoder.names),
            intercept=bool(encoder.intercept),
            named=encoder.named,
            factors=[],
        )
    return _describe_formula(encoder)  # type: ignore[arg-type]


def _describe_formula(formula: "Formula") -> SavedFormula:
    if formula.borrowed:
        raise ConfigError(
            f"The formula uses {next(iter(formula.borrowed))!r} from the program that fitted it, "
            "which a saved model cannot hold. Write its value into the formula, or compute a "
            "column first."
        )
    formula.side.check_safe()
    return SavedFormula(
        kind="formula",
        side=SavedSide(
            terms=[list(term) for term in formula.side.terms], intercept=bool(formula.intercept)
        ),
        variables=list(formula.variables),
        levels={name: [_level(x) for x in levels] for name, levels in formula.levels.items()},
        state=_without_numpy_scalars(formula.state),
        names=list(formula.names),
        factors=[
            SavedFactor(
                name=factor.name,
                column=factor.column,
                levels=[_level(x) for x in factor.levels],
                terms=factor.terms,
                ordered=factor.ordered,
            )
            for factor in formula.factors
        ],
        text=list(formula.text),
    )


def _level(value: Any) -> Any:
    value = _without_numpy_scalars(value)
    if isinstance(value, tuple):
        return tuple(_level(item) for item in value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _without_numpy_scalars(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_numpy_scalars(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def restore_encoder(saved: SavedColumns | SavedFormula) -> Encoder:
    if isinstance(saved, SavedColumns):
        return Columns(names=tuple(saved.names), intercept=saved.intercept, named=saved.named)
    # A model without a formula need not wait for formulaic to be imported.
    from jaxreg.data.formula import Formula
    from jaxreg.data.sides import Side

    side = Side(
        terms=tuple(tuple(term) for term in saved.side.terms), intercept=saved.side.intercept
    )
    side.check_safe()
    formula = Formula(
        side=side,
        variables=tuple(saved.variables),
        levels=saved.levels,
        state=saved.state,
        names=tuple(saved.names),
        factors=tuple(
            Factor(name=f.name, column=f.column, levels=f.levels, terms=f.terms, ordered=f.ordered)
            for f in saved.factors
        ),
        text=tuple(saved.text),
    )
    _check_expressions(formula)
    return formula


def _check_expressions(formula: "Formula") -> None:
    """See that each expression finds its columns, its levels and its transforms' states."""
    from jaxreg.data.expressions import parse

    columns, _ = formula.side.names(pd.DataFrame(columns=list(formula.variables)), {})
    require(sorted(columns) == sorted(formula.variables), "its formula and variables disagree")
    for expression in (text for text, bare in formula.side.factors.items() if not bare):
        tree = parse(expression).body
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Name(id="C")) if node is tree:
                    require(expression in formula.levels, f"{expression} has no levels")
                case ast.Call(func=ast.Name(id=name)) if name in STATES:
                    # In a state's key, a name in backticks is rewritten as an identifier.
                    start = f"{name}(" if "`" in expression else ast.unparse(node)
                    found = any(call.startswith(start) for call in formula.state)
                    require(found, f"{expression} has no state")


def describe_response(outcome: Outcome) -> SavedResponse:
    return SavedResponse(
        columns=list(outcome.columns),
        classes=None if outcome.classes is None else _level(outcome.classes),
        codes=outcome.codes,
        encoder=None if outcome.encoder is None else describe_encoder(outcome.encoder),
    )


def restore_response(saved: SavedResponse) -> Outcome:
    return Outcome(
        columns=tuple(saved.columns),
        classes=saved.classes,
        codes=saved.codes,
        encoder=None if saved.encoder is None else restore_encoder(saved.encoder),
    )
