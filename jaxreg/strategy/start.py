"""A sensible point to start from, for a loss that gives none."""

from dataclasses import replace

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.constants import starting_constants
from jaxreg.core.direct import LeastSquares
from jaxreg.core.interior import InteriorPoint
from jaxreg.core.problem import Problem
from jaxreg.errors import LossError
from jaxreg.linalg.blocks import evenly
from jaxreg.runtime.backend import first_column
from jaxreg.strategy.probing import LossShape


def starting_point(problem: Problem, shape: LossShape, constant: np.ndarray | None) -> np.ndarray:
    """The best constant under the usual links, or a regression of y itself if that is better.

    `constant` holds the coefficients that make `X @ coef` equal 1, if the model has an intercept.
    """
    y, loss = first_column(problem.y), problem.kernel.loss
    if loss.has_several:
        return _with_constants(problem, constant)
    plain = replace(problem, relations=None, penalties=problem.quadratics)
    zero, ones = plain.start_at(np.zeros(problem.n_coef)), np.ones(len(y))
    if constant is None:
        constant = LeastSquares().minimize(replace(plain, y=ones, offset=0 * y), zero).coef
        ones = plain.design.matvec(constant)
    candidates = [best_level(plain, ones) * constant]
    if loss.exponential_family:
        return _with_level_rates(plain, candidates[0])
    regression = LeastSquares().minimize(replace(plain, y=y), zero)
    if loss.estimate is not None:
        return regression.coef
    candidates.append(regression.coef)
    if not shape.convex:
        # Outliers pull least squares into the wrong valley, but not the median regression.
        candidates.append(InteriorPoint((-1.0, 1.0)).minimize(replace(plain, y=y), regression).coef)
    values = [derivatives.objective(plain, coef) for coef in candidates]
    return candidates[int(np.argmin(np.nan_to_num(values, nan=np.inf, posinf=np.inf)))]


def _with_constants(problem: Problem, constant: np.ndarray | None) -> np.ndarray:
    """For several predictors. `constant` has a row for each."""
    coef = starting_constants(problem) @ constant
    some = problem.take(evenly(problem.n_rows))
    if (bad := ~np.isfinite(some.terms(some.eta(coef)).value)).any():
        raise _no_start(some, int(np.argmax(bad)))
    return coef


def _no_start(problem: Problem, row: int) -> LossError:
    return LossError(
        f"The loss {problem.kernel.loss.name!r} is not finite at any usual starting point, for "
        f"instance where y = {problem.y[row]}. Check that y is in its range, or give start=."
    )


def _with_level_rates(problem: Problem, coef: np.ndarray) -> np.ndarray:
    """For a log link, each level of the design at its own rate, which Newton would overshoot."""
    design, y, shares = problem.design, problem.y, problem.shares
    if not design.n_levels or problem.kernel.loss.link != "log" or problem.quadratics or y.ndim > 1:
        return coef
    weighted = shares * y
    half_an_event = weighted @ y / weighted.sum() / (2 * problem.total)
    seen, expected = (
        design.level_sums(values)[:-1] + half_an_event
        for values in (weighted, shares * np.exp(problem.eta(coef)))
    )
    return coef + np.r_[np.zeros(design.n_border), np.nan_to_num(np.log(seen / expected))]


def best_level(problem: Problem, ones: np.ndarray) -> float:
    """The multiple of `ones` that gives the least loss, among those that a usual link suggests."""
    shares, offset, loss = problem.shares, problem.offset, problem.kernel.loss
    mean, shift, top = shares @ first_column(problem.y), shares @ offset, offset.max()
    log_rate = np.log(mean) - (top + np.log(shares @ np.exp(offset - top)) if offset.any() else 0)
    logit = np.log(mean / (1 - mean))
    by_link = {"identity": mean - shift, "log": log_rate, "logit": logit - shift}
    level = by_link.get(str(loss.link), np.nan) if loss.exponential_family else np.nan
    if np.isfinite(level):
        return float(level)
    levels = np.array([0, log_rate, *(x - shift for x in (mean, logit, 1 / mean, 1, -1 / mean))])
    levels = levels[np.isfinite(levels)]
    totals = np.array([shares @ problem.terms(offset + level * ones).value for level in levels])
    if not np.isfinite(totals).any():
        raise _no_start(problem, int(np.argmax(~np.isfinite(problem.terms(offset + ones).value))))
    return float(levels[np.argmin(np.where(np.isfinite(totals), totals, np.inf))])
