"""Least squares in closed form."""

import numpy as np

from jaxreg.objective import derivatives
from jaxreg.objective.conditioning import Moments
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.result import Solution


def least_squares(problem: Problem, y: np.ndarray, moments: Moments | None = None) -> Solution:
    """The normal equations on the working columns, refined on the residuals if need be."""
    if moments is None:
        pulls = 2 * problem.shares * (target := y - problem.offset)
        moments = Moments(problem.gram(2 * problem.shares), problem.combine(pulls), pulls @ target)
    hessian, total = moments.hessian + derivatives.ridge_hessian(problem), moments.total
    inverse = linear.inverse(hessian)
    coef = inverse @ moments.cross
    # In standard errors. Refining costs two more passes, which large data seldom need.
    conditioning = np.diag(hessian) @ np.diag(inverse)
    rounding = (
        1e-15 * conditioning * np.sqrt(problem.total * total / (total - coef @ moments.cross))
    )
    if len(y) < 10_000 or not rounding < 1e-8:
        gradient = problem.combine(2 * problem.shares * (problem.eta(coef) - y))
        coef = coef - inverse @ (gradient + derivatives.ridge_gradient(problem, coef))
    multipliers = np.zeros(problem.n_relations)
    return Solution(coef, multipliers, np.isfinite(coef).all(), 1, problem.settings)
