"""An interior-point method for a loss of two lines that meet at `eta = y`, such as a quantile's.

Rows, lasso terms and constraints all become hinges `max(0, a @ coef - b)`. Each has a multiplier
`share` in [0, 1], and splits its argument into two positive parts. With `rest = 1 - share`, and
`tilt + H @ coef` the gradient of all that is not a hinge, the central path is

    tilt + H @ coef + sum(share * a) = 0
    a @ coef - b = above - below
    share * below = rest * above = mu,  for mu falling to 0.

Newton's method on these leaves normal equations in `coef`, in which a hinge has the weight
`1 / (above / rest + below / share)`. The steps are Mehrotra's predictor and corrector (Nocedal and
Wright, Numerical Optimization, section 14.2), as Portnoy and Koenker (1997) use them for quantiles.
"""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.relations import Relations
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.curvature import Curvature, eliminate
from jaxreg.linalg.matrices import row_products
from jaxreg.linalg.small import diagonal_scale, solve_positive
from jaxreg.runtime.backend import STATIC, Array, epsilon, namespace, pytree, while_loop

GAP = 1e-12
"""The duality gap to stop at, relative to the loss: a thousandth of what a fit promises."""
FEASIBLE = 1e-9
"""The share of the start's infeasibility that may be left."""
STEEPNESS = 1e4
"""A constraint is a hinge this many times steeper than the loss can be, so it holds exactly."""
STIFFEST = 1e7
"""The most that a relation may outweigh the rows, which it would drown in rounding error."""
REGULARIZATION = 45
"""In units of the last place, what is added to the unit diagonal of the normal equations."""
ETA_NOISE = 4.5
"""In the same units, the error in `eta` below which the objective cannot tell points apart."""
TO_BOUNDARY = 0.9995
"""The share of the way to the boundary that a step goes, as is usual for this method."""


class _Point(NamedTuple):
    coef: Array
    """The move from the start."""
    share: Array
    rest: Array
    """Kept apart from `share`, for its digits."""
    above: Array
    below: Array

    @property
    def gap(self) -> Array:
        return self.share @ self.below + self.rest @ self.above

    def moved(self, move: "_Point", length: Array) -> "_Point":
        return _Point(*(value + length * change for value, change in zip(self, move)))

    def longest(self, move: "_Point") -> Array:
        """The share of a move, up to all of it, that keeps everything positive."""
        xp = namespace(self)
        falls = [-change / value for change, value in zip(move[1:], self[1:])]
        return 1 / xp.max(functools.reduce(xp.maximum, falls), initial=1)


class _Progress(NamedTuple):
    point: _Point
    infeasible: Array
    iterations: Array


def soften(relations: Relations | None, gram: Curvature, slope: float) -> Relations | None:
    """The relations with finite boxes, for a loss whose slope is at most `slope`."""
    if relations is None:
        return None
    norms = np.sqrt(row_products(relations.A, gram.solve(relations.A.T).T))
    limit = np.where(relations.is_constraint, STEEPNESS * slope / norms, relations.high)
    return replace(relations, low=np.maximum(relations.low, -limit), high=limit)


@pytree
class InteriorPoint:
    """Minimises the objective plus `tilt @ coef`. The relations must have been softened."""

    slopes: Array
    """Of the loss, below y and above it."""
    tilt: Array = 0.0
    max_iterations: int = field(default=200, metadata=STATIC)

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        xp, design, origin = namespace(problem.design, start.coef), problem.design, start.coef
        n, n_border, eps = problem.n_rows, design.n_border, epsilon(origin)
        low, high = problem.shares * self.slopes[0], problem.shares * self.slopes[1]
        A, b = xp.zeros((0, problem.n_coef)), problem.y - problem.eta(origin)
        noise = ETA_NOISE * eps * (high - low) @ xp.abs(problem.y - problem.offset)
        # A start that fits every row still needs a gap whose square does not underflow.
        typical = ((high - low) @ xp.abs(b) + noise) / n + np.finfo(
            origin.dtype
        ).tiny ** 0.5 / eps**0.5
        if (relations := problem.relations) is not None:
            A, b = relations.A, xp.concatenate([b, relations.b - relations.A @ origin])
            low, high = xp.concatenate([low, relations.low]), xp.concatenate([high, relations.high])

        def matvec(coef: Array) -> Array:
            return xp.concatenate([design.matvec(coef), A @ coef])

        def rmatvec(values: Array) -> Array:
            return design.rmatvec(values[:n]) + values[n:] @ A

        # Scaled by its span, each row's multiplier runs from 0 to 1.
        span, H = high - low, derivatives.penalty_hessian(problem)
        b, scaled_A = b * span, A * span[n:, None]
        tilt = self.tilt + rmatvec(low) + derivatives.penalty_terms(problem, origin).gradient

        def step(progress: _Progress) -> _Progress:
            point = progress.point
            coef, share, rest, above, below = point
            weights, excess = 1 / (above / rest + below / share), above - below
            normal = design.gram((weights * span**2)[:n]) + H
            if relations is not None:
                # A relation whose weight is capped gives way a little, which the next step mends.
                border = scaled_A[:, :n_border]
                stiffness = xp.sum((border / diagonal_scale(normal.corner)[None, :]) ** 2, axis=1)
                capped = 1 / (1 / weights[n:] + stiffness / STIFFEST)
                weights = xp.concatenate([weights[:n], capped])
                excess = xp.concatenate([excess[:n], scaled_A @ coef - b[n:]])
                normal = replace(
                    normal, corner=normal.corner + border.T @ (capped[:, None] * border)
                )
            solve = _solver(normal)
            gradient = tilt + H @ coef + rmatvec(span * share)

            def direction(want_below: Array, want_above: Array) -> _Point:
                """Newton's step toward these values of `share * below` and `rest * above`."""
                push = want_below / share - want_above / rest + excess
                move = -solve(gradient + rmatvec(span * weights * push))
                change = weights * (span * matvec(move) + push)
                up = (want_above + above * change) / rest - above
                down = (want_below - below * change) / share - below
                return _Point(move, change, -change, up, down)

            guess = direction(0.0, 0.0)
            centring = (point.moved(guess, point.longest(guess)).gap / point.gap) ** 3
            mu = centring * point.gap / (2 * len(b))
            move = direction(mu - guess.share * guess.below, mu - guess.rest * guess.above)
            length = TO_BOUNDARY * point.longest(move)
            infeasible = progress.infeasible * (1 - length)
            return _Progress(point.moved(move, length), infeasible, progress.iterations + 1)

        def finished(progress: _Progress) -> Array:
            closed = progress.point.gap <= GAP * n * typical + noise
            return closed & (progress.infeasible <= FEASIBLE)

        def going(progress: _Progress) -> Array:
            more = (progress.iterations < self.max_iterations) & xp.isfinite(progress.infeasible)
            return ~finished(progress) & more

        # A relation starts as if it held, since from its steep side the steps would be tiny.
        held = xp.where(low[n:] < 0, 0, xp.maximum(b[n:], STEEPNESS * n**0.5 * typical))
        first = _centred(xp.zeros_like(origin), xp.concatenate([b[:n], held]), typical)
        last = while_loop(going, step, _Progress(first, xp.ones((), origin.dtype), 0))
        multipliers = (low + span * last.point.share)[n:]
        status = status_of(finished(last), (~xp.isfinite(last.infeasible), Status.NOT_FINITE))
        coef = origin + last.point.coef
        return Solution(coef, multipliers, problem.settings, status, last.iterations)


def _centred(coef: Array, slack: Array, mu: Array) -> _Point:
    """The point on the central path at `mu` whose hinges have `below - above = slack`."""
    xp = namespace(slack)
    wide = xp.sqrt(slack**2 + 4 * mu**2) + xp.abs(slack)
    larger, smaller = mu + wide / 2, mu + 2 * mu**2 / wide
    above, below = xp.where(slack < 0, larger, smaller), xp.where(slack < 0, smaller, larger)
    return _Point(coef, mu / below, mu / above, above, below)


def _solver(normal: Bordered) -> Callable[[Array], Array]:
    """Solves the normal equations. They are too ill-conditioned for an explicit inverse."""
    schur, means, reciprocal = eliminate(normal)
    xp, scale = namespace(schur), diagonal_scale(normal.corner)
    unit = schur / xp.outer(scale, scale) + REGULARIZATION * epsilon(schur) * xp.eye(len(scale))

    def solve(right: Array) -> Array:
        border, levels = right[: len(scale)], right[len(scale) :]
        border = solve_positive(unit, ((border - levels @ means) / scale)[:, None])[:, 0] / scale
        return xp.concatenate([border, reciprocal * levels - means @ border])

    return solve
