"""A sensible point to start from, for a loss about which nothing is declared."""

from dataclasses import replace

import numpy as np

from jaxreg.backend import first_column
from jaxreg.errors import LossError
from jaxreg.objective import derivatives
from jaxreg.objective.probing import Shape
from jaxreg.objective.problem import Problem
from jaxreg.solvers.direct import least_squares
from jaxreg.solvers.interior import interior


def starting_point(problem: Problem, shape: Shape, constant: np.ndarray | None) -> np.ndarray:
    """The best constant under the usual links, or a regression of y itself if that is better.

    `constant` holds the coefficients that make `X @ coef` equal 1, if the model has an intercept.
    """
    y = first_column(problem.y)
    plain = replace(problem, relations=None, lasso=False, firth=None)
    ones = np.ones(len(y))
    if constant is None:
        constant = least_squares(replace(plain, offset=0 * y), ones).coef
        ones = plain.times(constant)
    level = best_level(plain, y, ones)
    candidates = [level * constant]
    loss = problem.kernel.loss
    if not loss.exponential_family:
        candidates.append(least_squares(plain, y).coef)
        if loss.update is not None:
            return candidates[-1]
        if not shape.convex:
            # Outliers pull least squares into the wrong valley, but not the median regression.
            candidates.append(interior(replace(plain, y=y), (-1.0, 1.0), candidates[-1]).coef)
        values = [derivatives.objective(plain, coef) for coef in candidates]
        return candidates[int(np.argmin(np.nan_to_num(values, nan=np.inf, posinf=np.inf)))]
    return candidates[0]


def best_level(problem: Problem, y: np.ndarray, ones: np.ndarray) -> float:
    """The multiple of `ones` that gives the least loss, among those that a usual link suggests."""
    shares, offset = problem.shares, problem.offset
    mean, shift, top = shares @ y, shares @ offset, offset.max()
    log_rate = np.log(mean) - (top + np.log(shares @ np.exp(offset - top)) if offset.any() else 0)
    logit = np.log(mean / (1 - mean))
    loss, by_link = problem.kernel.loss, {"log": log_rate, "logit": logit - shift}
    level = mean - shift if loss.is_squared else by_link.get(str(loss.link), np.nan)
    if np.isfinite(level):
        return float(level)
    levels = np.array([0, log_rate, *(x - shift for x in (mean, logit, 1 / mean, 1, -1 / mean))])
    levels = levels[np.isfinite(levels)]
    totals = np.array([shares @ problem.terms(offset + level * ones).value for level in levels])
    if not np.isfinite(totals).any():
        bad = np.argmax(~np.isfinite(problem.terms(offset + ones).value))
        raise LossError(
            f"The loss {loss.name!r} is not finite at any usual starting point, for "
            f"instance where y = {problem.y[bad]}. Check that y is in its range, or give start=."
        )
    return float(levels[np.argmin(np.where(np.isfinite(totals), totals, np.inf))])
