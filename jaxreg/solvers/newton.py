"""Newton's method with a line search, which under relations is sequential quadratic programming."""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import Array, namespace, while_loop
from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.result import Solution
from jaxreg.solvers.step import QP, Model, State, advance, bfgs, plan

MAX_ITERATIONS = 200
LASSO_FLAT = 1e-7
"""A lasso's Hessian may be singular, and its QP needs an inverse that rounding has not ruined."""


class Accuracy(NamedTuple):
    """Stop at a step of `errors` standard errors. That step is still taken."""

    errors: Array
    least_dispersion: Array
    """Stands in when the fit is nearly perfect, and standard errors vanish."""


def newton(
    problem: Problem,
    start: Array,
    multipliers: Array,
    qp: QP,
    accuracy: Accuracy,
    inverse: Array | None = None,
    max_iterations: int = MAX_ITERATIONS,
    convex: bool = False,
) -> tuple[Solution, Array]:
    """Minimise from a feasible `start`, and give the last inverse Hessian too.

    Given an `inverse`, it refines that by BFGS and computes no Hessian.
    """
    xp, invert = namespace(start), linear.convex_inverse if convex else linear.inverse
    n = problem.counts.sum()

    def barely_moves(state: State) -> bool:
        """Whether the step is too short to change a smooth Hessian, and so should be the last."""
        smooth = problem.kernel.loss.exponential_family and state.length == 1
        return smooth and state.step.decrement * accuracy.errors**2 < 1e-3 * state.model.tolerance

    def expand(state: State | None, coef: Array) -> Model:
        here = derivatives.expand(problem, coef)
        if state is not None and (inverse is not None or (xp is np and barely_moves(state))):
            curvature = bfgs(state, coef, here.gradient)
        elif inverse is None:
            hessian = derivatives.hessian(problem, here.curvature)
            curvature = invert(hessian, LASSO_FLAT if problem.lasso else linear.FLAT)
        else:
            curvature = inverse
        statistical = (
            accuracy.errors**2 * xp.maximum(here.dispersion, accuracy.least_dispersion) / n
        )
        return Model(here.value, here.gradient, curvature, statistical + here.rounding)

    def going(state: State) -> Array:
        far = state.step.decrement > state.model.tolerance
        return far & (state.length > 1e-30) & (state.iterations < max_iterations)

    def step(state: State) -> State:
        new = advance(state, expand, problem.relations, qp)
        # Down an exponential tail, as under separation, each step gains only a factor of e.
        creeping = abs(np.e * new.step.decrement / state.step.decrement - 1) < 0.1
        return new._replace(length=xp.where(creeping & (inverse is None), 4.0, new.length))

    model = expand(None, start)
    first = State(start, model, plan(model, start, problem.relations, qp, multipliers), 1.0, 0)
    last = while_loop(going, step, first)
    tolerance = last.model.tolerance
    converged = (last.step.decrement <= tolerance) & xp.isfinite(tolerance + last.model.value)
    coef = xp.where(converged, last.coef + last.step.direction, last.coef)
    found = Solution(coef, last.step.multipliers, converged, last.iterations + 1, problem.settings)
    return found, last.model.inverse
