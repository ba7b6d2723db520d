"""Minimises a loss with kinks or no curvature: Newton on its average over a shrinking width."""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

from jaxreg.core import derivatives
from jaxreg.core.box_qp import active_set
from jaxreg.core.newton import SHORTEST
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.core.step import BACKTRACK, QP, QuadraticModel, newton_step
from jaxreg.linalg.curvature import factorize
from jaxreg.runtime.backend import STATIC, Array, first_column, namespace, pytree, while_loop

SHRINK = 4.0
"""From one width to the next. With more, the rows near a kink at one are not those at the next."""
NARROWEST = 1e-10
"""The last width over the first. The objective's relative error is of this order."""
ETA_RESOLUTION = 1e-13
"""No width is less than this share of `eta`, where a difference of values has three digits."""
LONGEST_STEP = 1e5
"""In a direction without curvature, a step goes about this many widths."""
SETTLED = 1e-2
"""A step is negligible if it gains less than this share of what one row's kink is worth."""
LEVEL_SLOPE = 0.1
"""A line search ends where the slope is this share of that at its start."""
MAX_TRIES = 20
"""For a loss that is not convex, the steps at one width, since they can go round."""
MAX_HALVINGS = 60
"""Of a width or of a line search's bracket, by which float64 has no digits left."""
BASE_ITERATIONS, ITERATIONS_A_TERM = 400, 40
"""There are 17 widths, and at each a row may have to be brought onto a kink for each term."""
OFF_KINK = 1e-3
"""The first width is measured from a point this share of it away, so that no row is on a kink."""


class _State(NamedTuple):
    coef: Array
    multipliers: Array
    width: Array
    settled: Array
    """The last step was negligible at this width."""
    tries: Array
    """The steps at this width."""
    iterations: Array


def first_width(problem: Problem, eta: Array) -> float:
    """On the host, a width over which the slope changes by at most ten times its own size."""
    shares = problem.shares
    width = float(shares @ abs(first_column(problem.y) - eta)) or 1.0
    slope = shares @ abs(problem.terms(eta + OFF_KINK * width / (1 + width)).slope)
    for _ in range(MAX_HALVINGS):
        change = shares @ abs(derivatives.smooth(problem, eta, width).curvature) * width
        if change <= 10 * slope or slope == 0:
            break
        width /= 2
    return width


@pytree
class Smoothing:
    """Minimises from a feasible start."""

    width: Array
    """The first one."""
    convex: bool = field(metadata=STATIC)
    qp: QP = field(default=active_set, metadata=STATIC)

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        xp, relations = namespace(start.coef), problem.relations
        shares, n = problem.shares, xp.sum(problem.counts > 0)
        eta = problem.eta(start.coef)
        narrowest = xp.maximum(NARROWEST * self.width, ETA_RESOLUTION * (shares @ xp.abs(eta)))
        first = derivatives.smooth(problem, eta, self.width)
        steepness = shares @ (xp.abs(first.slope) + self.width * xp.abs(first.curvature))

        def step(state: _State) -> _State:
            coef, eta = state.coef, problem.eta(state.coef)
            smoothed = derivatives.smooth(problem, eta, state.width)
            # Aim at the next width while the rows near a kink are still in view.
            width = xp.where(state.settled, state.width / SHRINK, state.width)
            slope = smoothed.slope + (1 - width / state.width) * smoothed.sharpening
            curvature = xp.abs(smoothed.curvature) + steepness / (n * state.width * LONGEST_STEP)
            gradient = derivatives.gradient(problem, coef, slope)
            model = QuadraticModel(
                0.0, gradient, factorize(derivatives.hessian(problem, curvature))
            )
            move = newton_step(model, coef, relations, self.qp, state.multipliers)
            along = problem.design.matvec(move.direction)
            pressure = 0 if relations is None else move.multipliers @ relations.A

            def rate(length: Array) -> Array:
                slope = derivatives.smooth(problem, eta + length * along, width).slope
                penalty = derivatives.penalty_terms(problem, coef + length * move.direction)
                others = xp.sum((penalty.gradient + pressure) * move.direction)
                return (shares * slope) @ along + others

            def value(length: Array) -> Array:
                values = problem.terms(eta + length * along).value
                return derivatives.objective(problem, coef + length * move.direction, values)

            length = _line_search(rate, LEVEL_SLOPE * move.decrement)
            settled = ~state.settled & (move.decrement <= SETTLED * steepness * width / n)
            tries = xp.where(state.settled, 0, state.tries + 1)
            if not self.convex:
                # The slope can also vanish on a ridge or a plateau.
                length = _cut_back(value, length, value(0.0) + steepness * width)
                settled |= tries >= MAX_TRIES
            coef = coef + length * move.direction
            return _State(coef, move.multipliers, width, settled, tries, state.iterations + 1)

        def finished(state: _State) -> Array:
            return state.settled & (state.width <= narrowest)

        def going(state: _State) -> Array:
            more = state.iterations < BASE_ITERATIONS + ITERATIONS_A_TERM * problem.n_coef
            return ~finished(state) & more & xp.all(xp.isfinite(state.coef))

        state = _State(start.coef, start.multipliers, self.width, xp.asarray(False), 0, 0)
        last = while_loop(going, step, state)
        status = status_of(finished(last), (~xp.all(xp.isfinite(last.coef)), Status.NOT_FINITE))
        return Solution(last.coef, last.multipliers, problem.settings, status, last.iterations)


def _cut_back(value: Callable[[Array], Array], length: Array, most: Array) -> Array:
    """The length, shortened until the value is at most `most`."""
    return while_loop(
        lambda length: ~(value(length) <= most) & (length > SHORTEST),
        lambda length: length / BACKTRACK,
        length,
    )


class _Bracket(NamedTuple):
    low: Array
    high: Array
    length: Array
    done: Array
    tries: Array


def _line_search(rate: Callable[[Array], Array], tolerance: Array) -> Array:
    """A length in (0, 1] at which the objective's rate of change is near zero, by bisection."""
    xp = namespace(tolerance)

    def step(bracket: _Bracket) -> _Bracket:
        low, high, length, _, tries = bracket
        found = rate(length)
        low, high = xp.where(found < 0, length, low), xp.where(found < 0, high, length)
        done = (xp.abs(found) <= tolerance) | (low == 1)
        # Until some length goes downhill, the right one may be many times shorter.
        middle = xp.where(low > 0, (low + high) / 2, high / 8)
        return _Bracket(low, high, xp.where(done, length, middle), done, tries + 1)

    first = _Bracket(0.0, 1.0, 1.0, xp.asarray(False), 0)
    return while_loop(lambda b: ~b.done & (b.tries < MAX_HALVINGS), step, first).length
