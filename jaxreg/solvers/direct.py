"""Least squares in closed form."""

import numpy as np

from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.result import Solution


def least_squares(problem: Problem, y: np.ndarray) -> Solution:
    """The normal equations on the working columns, refined once on the residuals."""
    shares = problem.shares
    inverse = linear.inverse(derivatives.hessian(problem, 2.0))
    coef = inverse @ problem.combine(2 * shares * (y - problem.offset))
    gradient = problem.combine(2 * shares * (problem.eta(coef) - y))
    coef = coef - inverse @ (gradient + derivatives.ridge_gradient(problem, coef))
    multipliers = np.zeros(problem.n_relations)
    return Solution(coef, multipliers, np.isfinite(coef).all(), 1, problem.settings)
