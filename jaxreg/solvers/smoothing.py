"""Minimises a loss with kinks or no curvature: Newton on its average over a shrinking width."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.backend import Array, first_column, namespace, while_loop
from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.result import Solution
from jaxreg.solvers.step import QP, Model, plan

SHRINK = 4.0
NARROWEST = 1e-10
"""The last width over the first. The objective's relative error is of this order."""
REACH = 1e5
"""In a direction without curvature, a step goes about this many widths."""
MAX_TRIES = 20


class _State(NamedTuple):
    coef: Array
    multipliers: Array
    width: Array
    settled: Array
    """The last step was negligible at this width."""
    tries: Array
    """The steps at this width."""
    iterations: Array


def first_width(problem: Problem, eta: np.ndarray) -> float:
    """A width over which the slope changes by about its own size."""
    y = first_column(problem.y)
    width = float(problem.shares @ np.abs(y - eta)) or 1.0
    slope = problem.shares @ np.abs(problem.terms(eta + 1e-3 * width / (1 + width)).slope)
    for _ in range(60):
        change = problem.shares @ np.abs(derivatives.smooth(problem, eta, width).curvature) * width
        if change <= 10 * slope or slope == 0:
            break
        width /= 2
    return width


def smoothing(
    problem: Problem, start: Array, multipliers: Array, qp: QP, width: Array, convex: bool
) -> Solution:
    """Minimise from a feasible `start` and a first `width`."""
    xp = namespace(start)
    shares, n = problem.shares, xp.sum(problem.counts > 0)
    eta = problem.eta(start)
    narrowest = xp.maximum(NARROWEST * width, 1e-13 * (shares @ xp.abs(eta)))
    first = derivatives.smooth(problem, eta, width)
    steepness = shares @ (xp.abs(first.slope) + width * xp.abs(first.curvature))

    def step(state: _State) -> _State:
        coef, eta = state.coef, problem.eta(state.coef)
        smoothed = derivatives.smooth(problem, eta, state.width)
        # Aim at the next width while the rows near a kink are still in view.
        width = xp.where(state.settled, state.width / SHRINK, state.width)
        slope = smoothed.slope + (1 - width / state.width) * smoothed.sharpening
        gradient = problem.combine(shares * slope) + derivatives.ridge_gradient(problem, coef)
        curvature = xp.abs(smoothed.curvature) + steepness / (n * state.width * REACH)
        model = Model(0.0, gradient, linear.inverse(derivatives.hessian(problem, curvature)))
        move = plan(model, coef, problem.relations, qp, state.multipliers)
        along = problem.times(move.direction)
        pressure = 0 if problem.relations is None else move.multipliers @ problem.relations.A

        def rate(length: Array) -> Array:
            slope = derivatives.smooth(problem, eta + length * along, width).slope
            others = derivatives.ridge_gradient(problem, coef + length * move.direction) + pressure
            return (shares * slope) @ along + others @ move.direction

        def value(length: Array) -> Array:
            penalty = derivatives.penalty(problem, coef + length * move.direction)
            return shares @ problem.terms(eta + length * along).value + penalty

        length = _line_search(rate, 0.1 * move.decrement)
        settled = ~state.settled & (move.decrement <= 1e-2 * steepness * width / n)
        tries = xp.where(state.settled, 0, state.tries + 1)
        if not convex:
            # The slope can also vanish on a ridge or a plateau, and the steps can go round.
            length = _cut_back(value, length, value(0.0) + steepness * width)
            settled |= tries >= MAX_TRIES
        coef = coef + length * move.direction
        return _State(coef, move.multipliers, width, settled, tries, state.iterations + 1)

    def finished(state: _State) -> Array:
        return state.settled & (state.width <= narrowest)

    def going(state: _State) -> Array:
        more = state.iterations < 400 + 40 * problem.n_coef
        return ~finished(state) & more & xp.all(xp.isfinite(state.coef))

    last = while_loop(going, step, _State(start, multipliers, width, xp.asarray(False), 0, 0))
    return Solution(last.coef, last.multipliers, finished(last), last.iterations, problem.settings)


def _cut_back(value: Callable[[Array], Array], length: Array, most: Array) -> Array:
    """The length, shortened until the value is at most `most`."""
    return while_loop(lambda x: ~(value(x) <= most) & (x > 1e-30), lambda x: x / 4, length)


def _line_search(rate: Callable[[Array], Array], tolerance: Array) -> Array:
    """A length in (0, 1] at which the objective's rate of change is near zero, by bisection."""
    xp = namespace(tolerance)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, length, _, tries = carry
        found = rate(length)
        low, high = xp.where(found < 0, length, low), xp.where(found < 0, high, length)
        done = (xp.abs(found) <= tolerance) | (low == 1)
        middle = xp.where(low > 0, (low + high) / 2, high / 8)
        return low, high, xp.where(done, length, middle), done, tries + 1

    first = (0.0, 1.0, 1.0, xp.asarray(False), 0)
    return while_loop(lambda carry: ~carry[3] & (carry[4] < 50), step, first)[2]
