"""An interior-point method for a loss of two lines that meet at `eta = y`, such as a quantile's.

Rows, lasso terms and constraints all become hinges `max(0, a @ coef - b)`, whose multipliers lie
in [0, 1]. The method is Mehrotra's predictor and corrector.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxreg.backend import Array, namespace, while_loop
from jaxreg.objective import derivatives, products
from jaxreg.objective.problem import Problem, Relations
from jaxreg.solvers.linear import diagonal_scale, solve_positive
from jaxreg.solvers.result import Solution

GAP = 1e-12
STEEPNESS = 1e4
"""A constraint is a hinge this many times steeper than the loss can be, so it holds exactly."""
STIFFEST = 1e7


class _Point(NamedTuple):
    coef: Array
    share: Array
    """Each hinge's multiplier; `rest` is 1 less that, kept apart for its digits."""
    rest: Array
    above: Array
    below: Array


def soften(relations: Relations | None, inverse_gram: Array, slope: float) -> Relations | None:
    """The relations with finite boxes, for a loss whose slope is at most `slope`."""
    if relations is None:
        return None
    reach = np.sqrt(np.einsum("ij,jk,ik->i", relations.A, inverse_gram, relations.A))
    limit = np.where(np.isfinite(relations.high), relations.high, STEEPNESS * slope / reach)
    return relations._replace(low=np.maximum(relations.low, -limit), high=limit)


def interior(
    problem: Problem, slopes: Array, start: Array, tilt: Array = 0.0, max_iterations: int = 200
) -> Solution:
    """Minimise the objective plus `tilt @ coef`. The relations must have finite boxes."""
    xp = namespace(problem.X, start)
    n, p = problem.X.shape
    rows, b = problem.X, problem.y - problem.eta(start)
    low, high = problem.shares * slopes[0], problem.shares * slopes[1]
    typical = (high - low) @ xp.abs(b) / n + 1e-300
    # Below this, differences in the objective are rounding error in eta.
    noise = 1e-15 * (high - low) @ xp.abs(problem.y - problem.offset)
    if (relations := problem.relations) is not None:
        rows = xp.concatenate([rows, relations.A])
        b = xp.concatenate([b, relations.b - relations.A @ start])
        low, high = xp.concatenate([low, relations.low]), xp.concatenate([high, relations.high])
    span = high - low
    tilt, b = tilt + low @ rows + derivatives.ridge_gradient(problem, start), b * span
    bowl = xp.zeros((p, p)) + derivatives.ridge_hessian(problem)

    def gap(point: _Point) -> Array:
        return point.share @ point.below + point.rest @ point.above

    def step(carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, infeasible, iterations = carry
        coef, share, rest, above, below = point
        ease, excess = 1 / (above / rest + below / share), above - below
        normal = products.gram(problem.X, (ease * span**2)[:n]) + bowl
        if relations is not None:
            # A binding relation would drown the rows in rounding error, so its stiffness is
            # capped. It then gives way a little, and the next step makes that good.
            A = rows[n:] * span[n:, None]
            stiffness = xp.sum((A / diagonal_scale(normal)) ** 2, axis=1)
            ease = xp.concatenate([ease[:n], 1 / (1 / ease[n:] + stiffness / STIFFEST)])
            excess = xp.concatenate([excess[:n], A @ coef - b[n:]])
            normal = normal + products.gram(A, ease[n:])
        scale = diagonal_scale(normal)
        normal = normal / scale / scale[:, None] + 1e-14 * xp.eye(p)
        gradient = tilt + bowl @ coef + (span * share) @ rows

        def direction(want_below: Array, want_above: Array) -> _Point:
            push = want_below / share - want_above / rest + excess
            right = -(gradient + (span * ease * push) @ rows) / scale
            move = solve_positive(normal, right[:, None])[:, 0] / scale
            change = ease * (span * (rows @ move) + push)
            up = (want_above + above * change) / rest - above
            down = (want_below - below * change) / share - below
            return _Point(move, change, -change, up, down)

        def longest(move: _Point) -> Array:
            falls = [-change / value for change, value in zip(move[1:], point[1:])]
            return 1 / xp.max(functools.reduce(xp.maximum, falls), initial=1)

        def moved(move: _Point, length: Array) -> _Point:
            return _Point(*(value + length * change for value, change in zip(point, move)))

        guess = direction(0.0, 0.0)
        target = (gap(moved(guess, longest(guess))) / gap(point)) ** 3 * gap(point) / (2 * len(b))
        move = direction(target - guess.share * guess.below, target - guess.rest * guess.above)
        length = 0.9995 * longest(move)
        return moved(move, length), infeasible * (1 - length), iterations + 1

    def finished(carry: tuple[_Point, Array, Array]) -> Array:
        return (gap(carry[0]) <= GAP * n * typical + noise) & (carry[1] <= 1e-9)

    # A well-centred start: both products of every hinge equal `typical`.
    # A relation starts as if it held, since from its steep side the steps would be tiny.
    slack = xp.where(low[n:] < 0, 0, xp.maximum(b[n:], STEEPNESS * n**0.5 * typical))
    slack = xp.concatenate([b[:n], slack])
    wide = xp.sqrt(slack**2 + 4 * typical**2) + xp.abs(slack)
    larger, smaller = typical + wide / 2, typical + 2 * typical**2 / wide
    above, below = xp.where(slack < 0, larger, smaller), xp.where(slack < 0, smaller, larger)
    first = _Point(xp.zeros(p), typical / below, typical / above, above, below)
    last = while_loop(
        lambda carry: ~finished(carry) & (carry[2] < max_iterations) & xp.isfinite(carry[1]),
        step,
        (first, 1.0, 0),
    )
    point = last[0]
    multipliers = (low + span * point.share)[n:]
    return Solution(start + point.coef, multipliers, finished(last), last[2], problem.settings)


def to_vertex(problem: Problem, solution: Solution) -> Solution:
    """Move to where the rows that are nearly fitted are fitted exactly, if that is no worse."""
    residuals = problem.y - problem.eta(solution.coef)
    near = np.abs(residuals) <= 1e-7 * np.abs(residuals).mean()
    if problem.relations is not None or not near.any():
        return solution
    rows = problem.X[near]
    scale = diagonal_scale(rows.T @ rows)
    coef = solution.coef + np.linalg.lstsq(rows / scale, residuals[near])[0] / scale
    better = derivatives.objective(problem, coef) <= derivatives.objective(problem, solution.coef)
    return solution._replace(coef=coef) if better else solution
