"""Reads the formula of each linear predictor into its block of columns."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxreg.data.encoders import Encoder
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.predictors import CONSTANT, formulas_of, members_of, no_columns, predictors_of
from jaxreg.data.response import Coding, Response
from jaxreg.data.rows import Selection
from jaxreg.data.source import Source
from jaxreg.errors import OptionError

if TYPE_CHECKING:
    from jaxreg.data.formula.learning import Learner
    from jaxreg.data.formula.sides import Side, Sides


class Block(NamedTuple):
    """The columns of one linear predictor, or of each of those that share them."""

    encoder: Encoder
    X: ModelMatrix
    rounding: np.ndarray
    """The relative precision in which each column of X was given."""

    @property
    def baselines(self) -> list[int]:
        """The terms of stated baselines, counting any intercept. They are dropped first."""
        stated = (j for formula in formulas_of(self.encoder) for j in formula.layout.baselines)
        return [self.encoder.intercept + j for j in stated]


def further_sides(
    further: Mapping[str, str], columns: Any, reserved: Collection[str]
) -> dict[str, "Side"]:
    """Of those predictors that are not a constant. A dot leaves out the `reserved` columns."""
    sides = {}
    for name, text in further.items():
        left, tilde, right = text.partition("~")
        if tilde and left.strip() not in ("", name):
            raise OptionError(f'The formula of {name} has no response, as in "~ x": {text!r}.')
        if (right := right if tilde else left).strip() != "1":
            sides[name] = sides_of(f"I(1) ~ {right.strip()}", columns, True, reserved).predictors
            if sides[name].absorbed or not (sides[name].terms or sides[name].intercept):
                raise OptionError(
                    f"The formula of {name}, {text!r}, needs a term, and can absorb no effects."
                )
    return sides


def learners_of(
    sides: Mapping[str, "Side"], source: Source, scope: Any, selection: Selection
) -> dict[str, "Learner"]:
    """It leaves out the rows in which they have gaps."""
    if not sides:
        return {}
    from jaxreg.data.formula.learning import Learner

    learners = {}
    for name, side in sides.items():
        learners[name] = Learner(side, source, scope, selection.used)
        selection.leave_out(learners[name].gaps)
    return learners


def block_of(learner: "Learner", used: np.ndarray) -> Block:
    encoder, X = learner.finish(used)
    rounding, columns = np.full(X.width, precision_of(np.dtype(float))), set(learner.side.columns)
    for j in X.positions:
        if encoder.names[j] in columns:
            rounding[j] = precision_of(learner.source.column(encoder.names[j]).dtype)
    return Block(encoder, X, rounding)


def with_further(
    main: Block,
    further: Collection[str],
    learners: Mapping[str, "Learner"],
    used: np.ndarray,
    coding: Coding,
    response: Response,
) -> tuple[tuple[Block, ...], Encoder]:
    """The block of each predictor, and the encoder of them all."""
    if not further and coding.kind not in ("ordered", "unordered"):
        return (main,), main.encoder
    constant = Block(CONSTANT, no_columns(len(main.X)), np.zeros(0))
    own = {
        name: block_of(learners[name], used) if name in learners else constant for name in further
    }
    encoders = {name: block.encoder for name, block in own.items()}
    encoder = predictors_of(main.encoder, coding.kind, response.encoder.classes or (), encoders)
    by_encoder = {id(block.encoder): block for block in (main, constant, *own.values())}
    return tuple(by_encoder[id(member.encoder)] for member in members_of(encoder)), encoder


def sides_of(formula: str, columns: Any, intercept: bool, reserved: Collection[str]) -> "Sides":
    from jaxreg.data.formula.parsing import parse_formula  # formulaic is slow to import.

    reserved = frozenset(reserved) | getattr(formula, "reserved", frozenset())
    return parse_formula(str(formula), tuple(columns), reserved, intercept)


def precision_of(dtype: Any) -> float:
    size = getattr(dtype, "itemsize", 8) if dtype.kind == "f" else 8
    return float(np.finfo(f"f{min(size, 8)}").eps)
