"""One damped Newton step under linear relations, for any curvature update and any QP function.

Fits drive it from Python and replicates from `lax.while_loop`. Each call evaluates the objective
once, so lanes that are searching along a line do not hold up those that are not.
"""

from collections.abc import Callable
from typing import NamedTuple

from jaxreg.backend import Array, choose, namespace
from jaxreg.objective.problem import Relations
from jaxreg.solvers.box_qp import Answer, BoxQP

QP = Callable[[BoxQP, Array], Answer]


class Model(NamedTuple):
    """A quadratic model of the objective around a point."""

    value: Array
    gradient: Array
    inverse: Array
    """Of the Hessian."""
    tolerance: Array = 0.0
    """A decrement that is too small to matter."""


class Step(NamedTuple):
    direction: Array
    multipliers: Array
    decrement: Array
    """`direction @ H @ direction`; infinite if the QP was not solved."""


class State(NamedTuple):
    coef: Array
    model: Model
    step: Step
    length: Array
    iterations: Array


def plan(model: Model, coef: Array, relations: Relations | None, qp: QP, start: Array) -> Step:
    """The step to the model's minimum under the relations, from the multipliers `start`."""
    free = model.inverse @ -model.gradient
    if relations is None:
        return Step(free, start, -model.gradient @ free)
    A, b, low, high = relations
    across = model.inverse @ A.T
    multipliers, solved = qp(BoxQP(A @ across, A @ (coef + free) - b, low, high), start)
    residual = model.gradient + multipliers @ A
    direction = model.inverse @ -residual
    xp = namespace(direction)
    return Step(direction, multipliers, xp.where(solved, -residual @ direction, xp.inf))


def project(coef: Array, inverse: Array, relations: Relations | None, qp: QP) -> Array:
    """The feasible point nearest to `coef`, in the metric of a Hessian."""
    if relations is None:
        return coef
    xp = namespace(coef, relations)
    low, high = (xp.where(xp.isfinite(relations.high), 0, x) for x in relations[2:])
    hard = relations._replace(low=low, high=high)
    model = Model(0.0, xp.zeros_like(coef), inverse)
    return coef + plan(model, coef, hard, qp, xp.zeros_like(relations.b)).direction


def advance(
    state: State, expand: Callable[[State, Array], Model], relations: Relations | None, qp: QP
) -> State:
    """Try the planned step from a feasible point. Plan the next one there, or else shorten it."""
    old, step = state.model, state.step
    trial = state.coef + state.length * step.direction
    new = expand(state, trial)
    # Near the minimum a fall in value is lost in rounding, so judge it by the slopes at both ends.
    flattened = (new.gradient - old.gradient) @ step.direction <= 1.9 * step.decrement
    level = new.value <= old.value + 1e-7 * abs(old.value)
    fell = new.value < old.value - 1e-4 * state.length * step.decrement
    xp = namespace(trial)
    accepted = ((flattened & level) | fell) & xp.isfinite(new.value + xp.sum(new.inverse))
    done = state.iterations + 1
    return choose(
        accepted,
        lambda: State(trial, new, plan(new, trial, relations, qp, step.multipliers), 1.0, done),
        lambda: State(state.coef, old, step, state.length / 4, done),
    )


def bfgs(state: State, trial: Array, gradient: Array) -> Array:
    """The inverse Hessian, corrected by the change in gradient along the last step."""
    xp = namespace(trial)
    moved, turned = trial - state.coef, gradient - state.model.gradient
    bend = moved @ turned
    weight = xp.where(bend > 0, 1 / bend, 0)
    image = state.model.inverse @ turned
    half = weight * ((1 + weight * (turned @ image)) / 2 * moved - image)
    return state.model.inverse + xp.outer(half, moved) + xp.outer(moved, half)
