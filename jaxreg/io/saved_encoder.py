"""The saved encoders and response, and their conversion to and from the live ones."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from jaxreg.data.encoders import INTERCEPT, Columns, Encoder, Factor
from jaxreg.data.response import Outcome
from jaxreg.errors import ConfigError
from jaxreg.io.saved_values import FROM_LIST, Finite, FiniteArray, Part, require

if TYPE_CHECKING:
    from jaxreg.data.formula.encoder import Formula
    from jaxreg.data.formula.sides import Side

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
    orders: dict[str, list[Level]] = Field(default_factory=dict)
    """The categories of each ordered column that an expression computes with."""
    rules: Literal[1, 2] = 1
    """The version by whose rules it was fitted. A file of version 1 lacks this, and `orders`."""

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
    learnt = formula.learnt
    return SavedFormula(
        kind="formula",
        side=_describe_side(formula.side),
        variables=list(formula.variables),
        levels={name: [_level(x) for x in levels] for name, levels in learnt.levels.items()},
        state=_without_numpy_scalars(learnt.state),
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
        orders={name: [_level(x) for x in order] for name, order in learnt.orders.items()},
        rules=learnt.rules,  # type: ignore[arg-type]
    )


def _describe_side(side: "Side") -> SavedSide:
    terms = [
        [(repr(term.scale), False)] * (term.scale != 1) + [(x.text, x.bare) for x in term.parts]
        for term in side.terms
    ]
    return SavedSide(terms=terms, intercept=bool(side.intercept))


def _level(value: Any) -> Any:
    value = _without_numpy_scalars(value)
    if isinstance(value, tuple):
        return tuple(_level(item) for item in value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _without_numpy_scalars(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_numpy_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_numpy_scalars(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def restore_encoder(saved: SavedColumns | SavedFormula) -> Encoder:
    if isinstance(saved, SavedColumns):
        return Columns(names=tuple(saved.names), intercept=saved.intercept, named=saved.named)
    # A model without a formula need not wait for formulaic to be imported.
    from jaxreg.data.formula.encoder import restore
    from jaxreg.data.formula.variables import Learnt

    side = _restore_side(saved.side, saved.variables)
    side.check_safe()
    side.borrow(None, saved.variables)
    require(sorted(side.columns) == sorted(saved.variables), "its formula and variables disagree")
    learnt = Learnt(
        levels=saved.levels,
        state={call: _state_of(call, saved) for call in _learning_calls(side)},
        text=saved.text,
        orders=saved.orders,
        rules=saved.rules,
    )
    factors = tuple(
        Factor(name=f.name, column=f.column, levels=f.levels, terms=f.terms, ordered=f.ordered)
        for f in saved.factors
    )
    formula = restore(side, learnt, factors)
    require(list(formula.names) == saved.names, "its formula does not give its terms")
    return formula


def _restore_side(saved: SavedSide, columns: list[str]) -> "Side":
    from jaxreg.data.formula import sides
    from jaxreg.data.formula.expression import bare_column, parse_expression

    terms, known = [], set(columns)
    for product in saved.terms:
        parts, scale = [], 1.0
        for text, bare in product:
            part = bare_column(text) if bare else parse_expression(text, known)
            if isinstance(part.tree, ast.Constant) and isinstance(part.tree.value, int | float):
                scale *= part.tree.value
            else:
                # The terms keep the file's spelling, whatever this Python's would be.
                parts.append(replace(part, text=text))
        require(parts, "a term has no column")
        terms.append(sides.Term(tuple(parts), scale))
    return sides.Side(tuple(terms), saved.intercept)


def _learning_calls(side: "Side") -> Iterator[str]:
    from jaxreg.data.formula.transforms import LEARNERS

    for expression in side.expressions:
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and expression.bound(node.func, "library") in LEARNERS:
                yield ast.unparse(node)


def _state_of(call: str, saved: SavedFormula) -> dict[Any, Any]:
    """The state of a call, whose key in version 1 has an identifier for each name in backticks.

    That identifier ends in ten random letters if the data had a column of its name.
    """
    keys = [call] if call in saved.state else []
    if not keys and saved.rules == 1:
        pieces = call.split("`")
        pattern = "".join(
            "_?" + re.sub(r"\W", "_", piece) + "(_[a-z]{10})?" if i % 2 else re.escape(piece)
            for i, piece in enumerate(pieces)
        )
        keys = [key for key in saved.state if re.fullmatch(pattern, key)]
    require(keys, f"{call} has no state")
    return saved.state[max(keys, key=len)]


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
