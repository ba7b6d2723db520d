"""Converts the live encoders and response to their saved form, and back."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg.data.encoders import Columns, Encoder, Factor
from jaxreg.data.predictors import Member, Predictors
from jaxreg.data.response import ResponseEncoder
from jaxreg.errors import ConfigError
from jaxreg.io.saved_encoder import (
    SavedAbsorbed,
    SavedColumns,
    SavedEffect,
    SavedFactor,
    SavedFormula,
    SavedMember,
    SavedPredictors,
    SavedResponse,
    SavedSide,
)
from jaxreg.io.saved_values import require

if TYPE_CHECKING:
    from jaxreg.data.formula.absorbed import Absorber
    from jaxreg.data.formula.encoder import Formula
    from jaxreg.data.formula.sides import Side


def describe_design(encoder: Encoder) -> SavedColumns | SavedFormula | SavedPredictors:
    if not isinstance(encoder, Predictors):
        return describe_encoder(encoder)
    distinct = {id(member.encoder): member.encoder for member in encoder.members}
    members = [
        SavedMember(
            name=x.name,
            encoder=list(distinct).index(id(x.encoder)),
            prefix=x.prefix,
            constant=x.constant,
        )
        for x in encoder.members
    ]
    encoders = list(map(describe_encoder, distinct.values()))
    return SavedPredictors(kind="predictors", encoders=encoders, members=members)


def restore_design(saved: SavedColumns | SavedFormula | SavedPredictors) -> Encoder:
    if not isinstance(saved, SavedPredictors):
        return restore_encoder(saved)
    encoders = list(map(restore_encoder, saved.encoders))
    return Predictors(
        tuple(Member(x.name, encoders[x.encoder], x.prefix, x.constant) for x in saved.members)
    )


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
    absorber = formula.absorber
    if borrowed := formula.borrowed or (absorber and absorber.borrowed):
        raise ConfigError(
            f"The formula uses {next(iter(borrowed))!r} from the program that fitted it, "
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
        text=learnt.text,
        orders={name: [_level(x) for x in order] for name, order in learnt.orders.items()},
        rules=learnt.rules,  # type: ignore[arg-type]
        absorbed=None if absorber is None else _describe_absorber(absorber),
    )


def _describe_absorber(absorber: "Absorber") -> SavedAbsorbed:
    absorber.side.check_safe()
    effects, learnt = [], absorber.learnt
    for labels, n_fitted in absorber.effects:
        combined = isinstance(labels, pd.MultiIndex)
        parts = labels.levels if combined else [labels]
        effects.append(
            SavedEffect(
                levels=[[_level(x) for x in part.tolist()] for part in parts],
                combinations=[codes.tolist() for codes in labels.codes] if combined else None,
                n_fitted=n_fitted,
            )
        )
    return SavedAbsorbed(
        side=_describe_side(absorber.side),
        effects=effects,
        state=_without_numpy_scalars(learnt.state),
        text=learnt.text,
        orders={name: [_level(x) for x in order] for name, order in learnt.orders.items()},
    )


def _describe_side(side: "Side") -> SavedSide:
    terms = [
        [(repr(term.scale), False)] * (term.scale != 1) + [(x.text, x.bare) for x in term.parts]
        for term in side.terms
    ]
    names = {x.text: x.in_full for x in side.expressions if x.in_full is not None}
    return SavedSide(terms=terms, intercept=bool(side.intercept), short_names=names)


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

    absorber = _restore_absorber(saved.absorbed, saved.variables) if saved.absorbed else None
    effects = absorber.side if absorber else None
    side = replace(_restore_side(saved.side, saved.variables), absorbed=effects)
    require(not (absorber and side.intercept), "it has an intercept beside absorbed effects")
    agree = sorted(side.all_columns) == sorted(saved.variables)
    require(agree, "its formula and variables disagree")
    learnt = Learnt(
        levels=saved.levels,
        state={call: _state_of(call, saved.state, saved.rules) for call in _learning_calls(side)},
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
    return replace(formula, absorber=absorber)


def _restore_absorber(saved: SavedAbsorbed, columns: list[str]) -> "Absorber":
    from jaxreg.data.formula.absorbed import Absorber, Effect
    from jaxreg.data.formula.variables import Learnt

    side, effects = _restore_side(saved.side, columns), []
    for term, effect in zip(side.terms, saved.effects, strict=True):
        parts = [pd.Index(levels, tupleize_cols=False) for levels in effect.levels]
        labels = pd.MultiIndex(parts, effect.combinations or []) if parts[1:] else parts[0]
        require(
            len(parts) == len(term.parts) and labels.is_unique and effect.n_fitted <= len(labels),
            f"the levels of the absorbed factor {term.name!r} are not whole",
        )
        effects.append(Effect(labels.set_names([x.text for x in term.parts]), effect.n_fitted))
    state = {call: _state_of(call, saved.state, rules=2) for call in _learning_calls(side)}
    return Absorber(side, Learnt({}, state, saved.text, saved.orders), tuple(effects))


def _restore_side(saved: SavedSide, columns: list[str]) -> "Side":
    from jaxreg.data.formula import sides
    from jaxreg.data.formula.expression import bare_column, parse_expression

    terms, known = [], set(columns)
    for product in saved.terms:
        parts, scale = [], 1.0
        for text, bare in product:
            in_full = None if bare else saved.short_names.get(text)
            part = bare_column(text) if bare else parse_expression(in_full or text, known)
            part = part.named(text) if in_full else part
            if isinstance(part.tree, ast.Constant) and isinstance(part.tree.value, int | float):
                scale *= part.tree.value
            else:
                # The terms keep the file's spelling, whatever this Python's would be.
                parts.append(replace(part, text=text))
        require(parts, "a term has no column")
        terms.append(sides.Term(tuple(parts), scale))
    side = sides.Side(tuple(terms), saved.intercept)
    side.check_safe()
    side.borrow(None, columns)
    return side


def _learning_calls(side: "Side") -> Iterator[str]:
    from jaxreg.data.formula.transforms import LEARNERS

    for expression in side.expressions:
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and expression.bound(node.func, "library") in LEARNERS:
                yield ast.unparse(node)


def _state_of(call: str, states: dict[str, dict], rules: int) -> dict[Any, Any]:
    """The state of a call, whose key in version 1 has an identifier for each name in backticks.

    That identifier ends in ten random letters if the data had a column of its name.
    """
    keys = [call] if call in states else []
    if not keys and rules == 1:
        pieces = call.split("`")
        pattern = "".join(
            "_?" + re.sub(r"\W", "_", piece) + "(_[a-z]{10})?" if i % 2 else re.escape(piece)
            for i, piece in enumerate(pieces)
        )
        keys = [key for key in states if re.fullmatch(pattern, key)]
    require(keys, f"{call} has no state")
    return states[max(keys, key=len)]


def describe_response(response: ResponseEncoder) -> SavedResponse:
    return SavedResponse(
        columns=list(response.columns),
        classes=None if response.classes is None else _level(response.classes),
        codes=response.codes,
        event_by_spelling=response.event_by_spelling,
        encoder=None if response.encoder is None else describe_encoder(response.encoder),
    )


def restore_response(saved: SavedResponse) -> ResponseEncoder:
    return ResponseEncoder(
        columns=tuple(saved.columns),
        classes=saved.classes,
        codes=saved.codes,
        event_by_spelling=saved.event_by_spelling,
        encoder=None if saved.encoder is None else restore_encoder(saved.encoder),
    )
