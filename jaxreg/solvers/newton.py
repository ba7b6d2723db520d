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
    convex: bool = False,
) -> Solution:
    """Minimise from a feasible `start`. Given an `inverse` Hessian, refine it by BFGS instead."""
    xp, invert = namespace(start), linear.convex_inverse if convex else linear.inverse

    def barely_moves(state: State) -> bool:
        """Whether the step is too short to change a smooth Hessian, and so should be the last."""
        smooth = problem.kernel.loss.exponential_family and state.length == 1
        return smooth and state.step.decrement * accuracy.errors**2 < 1e-3 * state.model.tolerance

    def expand(state: State | None, coef: Array) -> Model:
        value, gradient, eta, terms = derivatives.expand(problem, coef)
        if state is not None and (inverse is not None or (xp is np and barely_moves(state))):
            curvature = bfgs(state, coef, gradient)
        elif inverse is None:
            hessian = derivatives.hessian(problem, terms.curvature)
            curvature = invert(hessian, LASSO_FLAT if problem.lasso else linear.FLAT)
        else:
            curvature = inverse
        dispersion = xp.maximum(derivatives.dispersion(problem, terms), accuracy.least_dispersion)
        statistical = accuracy.errors**2 * dispersion / problem.counts.sum()
        rounding = problem.shares @ (xp.abs(terms.curvature) * (2e-15 * eta) ** 2)
        return Model(value, gradient, curvature, statistical + rounding)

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
    problem: Problem, start: Array, multipliers: Array, qp: QP, accuracy: Accuracy, one_pass: bool
) -> Solution:
    """Newton on a part of the rows, then passes over all of them with that curvature.

    With `one_pass`, one step from `start` will do: it locates the optimum to a few percent.
    """
    part = thinned(problem)
    if part is not None:
        # The part's minimum is off by a standard error in each direction anyway. But with no
        # passes to follow, it must get close enough to show any separation.
        errors = 0.1 if one_pass else np.sqrt(problem.n_coef)
        rough = newton(part, start, multipliers, qp, accuracy._replace(errors=errors), None, 12)
        curvature = part.terms(part.eta(rough.coef)).curvature
        inverse = linear.inverse(derivatives.hessian(part, curvature))
        # A direction that rests on a few of these rows says little about the others.
        reach = np.abs(curvature).mean() * part.shares * part.row_norms(inverse)
        if rough.converged and reach.max() < 0.25:
            if one_pass:
                loose = accuracy._replace(errors=1e100)
                return newton(problem, start, rough.multipliers, qp, loose, inverse)
            # The last step, which is still taken, leaves at most a fifth of the error.
            enough = accuracy._replace(errors=5 * accuracy.errors)
            solution = newton(problem, rough.coef, rough.multipliers, qp, enough, inverse, 25)
            if solution.converged:
                return solution._replace(iterations=rough.iterations + solution.iterations)
    return newton(problem, start, multipliers, qp, accuracy)
