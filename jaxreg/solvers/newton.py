"""Newton's method with a line search, which under relations is sequential quadratic programming."""

from dataclasses import replace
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
) -> Solution:
    """Minimise from a feasible `start`. Given an `inverse` Hessian, refine it by BFGS instead."""
    xp = namespace(start)

    def expand(state: State | None, coef: Array) -> Model:
        value, gradient, eta, terms = derivatives.expand(problem, coef)
        if inverse is None:
            hessian = derivatives.hessian(problem, terms.curvature)
            curvature = linear.inverse(hessian, LASSO_FLAT if problem.lasso else linear.FLAT)
        else:
            curvature = inverse if state is None else bfgs(state, coef, gradient)
        dispersion = xp.maximum(derivatives.dispersion(problem, terms), accuracy.least_dispersion)
        statistical = accuracy.errors**2 * dispersion / problem.counts.sum()
        rounding = problem.shares @ (xp.abs(terms.curvature) * (2e-15 * eta) ** 2)
        return Model(value, gradient, curvature, statistical + rounding)

    def going(state: State) -> Array:
        far = state.step.decrement > state.model.tolerance
        return far & (state.length > 1e-30) & (state.iterations < max_iterations)

    model = expand(None, start)
    first = State(start, model, plan(model, start, problem.relations, qp, multipliers), 1.0, 0)
    last = while_loop(going, lambda state: advance(state, expand, problem.relations, qp), first)
    tolerance = last.model.tolerance
    converged = (last.step.decrement <= tolerance) & xp.isfinite(tolerance + last.model.value)
    coef = xp.where(converged, last.coef + last.step.direction, last.coef)
    return Solution(coef, last.step.multipliers, converged, last.iterations + 1, problem.settings)


def thinned(problem: Problem) -> Problem | None:
    """Evenly spaced rows that give nearly the same Hessian, if there are many more than needed."""
    n, p = problem.X.shape
    stride = min(16, n // (100 * p))
    if stride < 3 or n * p * p < 5e7 or problem.firth is not None:
        return None
    part = problem.subset(slice(None, None, stride))
    return replace(part, X=np.ascontiguousarray(part.X), total=part.counts @ part.weights)


def large_newton(
    problem: Problem, start: Array, multipliers: Array, qp: QP, accuracy: Accuracy
) -> Solution:
    """Newton on a part of the rows, then passes over all of them with that curvature."""
    part = thinned(problem)
    if part is not None:
        rough = newton(part, start, multipliers, qp, accuracy._replace(errors=0.1), None, 12)
        curvature = part.terms(part.eta(rough.coef)).curvature
        inverse = linear.inverse(derivatives.hessian(part, curvature))
        # A direction that rests on a few of these rows says little about the others.
        reach = np.abs(curvature).mean() * part.shares * part.row_norms(inverse)
        if rough.converged and reach.max() < 0.25:
            strict = accuracy._replace(errors=accuracy.errors / 2)
            solution = newton(problem, rough.coef, rough.multipliers, qp, strict, inverse, 25)
            if solution.converged:
                return solution._replace(iterations=rough.iterations + solution.iterations)
    return newton(problem, start, multipliers, qp, accuracy)
