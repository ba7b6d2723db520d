"""Finishes an interior-point solution of a quantile-like loss, on the host."""

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution
from jaxreg.linalg.curvature import factorize
from jaxreg.linalg.small import diagonal_scale

FITTED = 1e-7
"""A residual below this share of the mean one is what the method leaves of a zero."""


def to_vertex(problem: Problem, solution: Solution) -> Solution:
    """Move to where the rows that are nearly fitted are fitted exactly, if that is no worse."""
    residuals = problem.y - problem.eta(solution.coef)
    near = np.abs(residuals) <= FITTED * np.abs(residuals).mean()
    if problem.relations is not None or not near.any():
        return solution
    fitted = problem.design.take(near)
    gram = fitted.gram(np.ones(fitted.n_rows))
    if fitted.is_dense:
        scale = diagonal_scale(gram.corner)
        move = np.linalg.lstsq(fitted.matrix() / scale, residuals[near])[0] / scale
    else:
        move = factorize(gram).solve(fitted.rmatvec(residuals[near]))
    coef = solution.coef + move
    better = derivatives.objective(problem, coef) <= derivatives.objective(problem, solution.coef)
    return solution._replace(coef=coef) if better else solution
