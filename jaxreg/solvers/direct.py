"""Least squares in closed form."""

import numpy as np

from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.result import Solution


def least_squares(problem: Problem, y: np.ndarray) -> Solution:
    """The normal equations on the working columns, refined on the residuals if need be."""
    shares, target = problem.shares, y - problem.offset
    hessian, pulls = derivatives.hessian(problem, 2.0), 2 * shares * target
    inverse, moments = linear.inverse(hessian), problem.combine(pulls)
    coef, total = inverse @ moments, pulls @ target
    # In standard errors. Refining costs two more passes, which large data seldom need.
    conditioning = np.diag(hessian) @ np.diag(inverse)
    rounding = 1e-15 * conditioning * np.sqrt(problem.total * total / (total - coef @ moments))
    if len(y) < 10_000 or not rounding < 1e-8:
        gradient = problem.combine(2 * shares * (problem.eta(coef) - y))
        coef = coef - inverse @ (gradient + derivatives.ridge_gradient(problem, coef))
    multipliers = np.zeros(problem.n_relations)
    return Solution(coef, multipliers, np.isfinite(coef).all(), 1, problem.settings)
