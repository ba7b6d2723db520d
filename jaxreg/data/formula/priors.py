"""Finds the penalty that `s(...)` or `shrunk(...)` puts on the columns of its term."""

import ast
import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxreg.data.encoders import Prior
from jaxreg.data.formula.assembly import combine
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.layout import Piece, names_of
from jaxreg.data.formula.sides import Side, Term
from jaxreg.data.matrix import Coded, ModelMatrix, NewLevels
from jaxreg.errors import DataError

PENALIZED = ("s", "shrunk")


def kind_of(expression: Expression) -> str | None:
    """Which of `PENALIZED` the whole expression is a call of."""
    name = expression.called(expression.tree)
    return name if name in PENALIZED else None


def is_shrunk(expression: Expression) -> bool:
    return kind_of(expression) == "shrunk"


def check_priors(response: Side, side: Side) -> None:
    """Refuse a call whose penalty would be lost."""
    elsewhere = (*response.expressions, *(side.absorbed.expressions if side.absorbed else ()))
    for expression in (x for x in (*side.expressions, *elsewhere) if not x.bare):
        calls = [x for kind, x in expression.bindings.values() if kind == "library"]
        is_whole = expression not in elsewhere and kind_of(expression) is not None
        if sum(map(calls.count, PENALIZED)) > is_whole:
            raise DataError(
                f"In {expression.text!r}, s(...) or shrunk(...) would lose its penalty. It cannot "
                "be inside another expression, in the response, or after a bar."
            )
    for term in side.terms:
        kinds = [kind for part in term.parts if (kind := kind_of(part))]
        if "s" in kinds and len(kinds) > 1:
            raise DataError(
                f"The term {term.name!r} would need two penalties. A smooth may be multiplied by "
                "plain factors and numbers only."
            )


def prior_of(term: Term, pieces: list[Piece], states: Mapping[str, dict]) -> Prior | None:
    """A product has one strength for all its columns."""
    own = {part.text: states[ast.unparse(part.tree)] for part in term.parts if kind_of(part)}
    if not own or not pieces:
        return None

    def of_piece(piece: Piece) -> np.ndarray:
        each = [
            own.get(text, {}).get("roughness", np.ones(len(names_of(part))))
            for text, part in piece.parts.items()
        ]
        return functools.reduce(np.kron, reversed(each))

    given = (state["alpha"] for state in own.values() if state["alpha"] is not None)
    is_smooth = any(kind_of(part) == "s" for part in term.parts)
    return Prior(np.concatenate([of_piece(x) for x in pieces]), next(given, None), is_smooth)


def without_unseen(X: ModelMatrix, side: Side, unseen: Mapping[str, np.ndarray]) -> ModelMatrix:
    """With no effect in the rows where a shrunk factor has a new level.

    `unseen` has, by the text of each such factor, a number from 1 for each new level, and else 0.
    """
    unseen = {text: numbers for text, numbers in unseen.items() if numbers.any()}
    if not unseen:
        return X
    by_term = {
        term.name: [unseen[x.text] for x in term.parts if x.text in unseen] for term in side.terms
    }

    def masked(part: Coded) -> Coded:
        if not (numbers := by_term[part.term]):
            return part
        is_new, values = np.any(numbers, axis=0), 1.0 if part.values is None else part.values
        codes = combine(numbers, [x.max() + 1 for x in numbers]).codes.astype(np.int64)
        return part._replace(values=~is_new * values, new_levels=NewLevels(is_new * values, codes))

    return replace(X, coded=tuple(map(masked, X.coded)))
