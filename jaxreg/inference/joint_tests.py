"""Joint tests that some linear functions of the coefficients are zero."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from jaxreg.core import derivatives
from jaxreg.inference.covariance import Covariance, Linear
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.covariance import CovarianceMatrix
from jaxreg.linalg.matrices import dense
from jaxreg.linalg.small import DEPENDENT_ROWS, diagonal_scale, exceeds, inverse_root
from jaxreg.linalg.subspaces import null_basis
from jaxreg.strategy.choice import minimum_near


class Test(NamedTuple):
    """A joint test. Its p-value is NaN if the data have too few clusters or rows to make it."""

    statistic: float
    """On the scale of a chi-squared variable."""
    df: float
    """A whole number, but for a smooth or shrunk term."""
    p_value: float
    df_denominator: float = np.inf
    """If it is finite, the p-value is from an F distribution."""


def _tail(statistic: float, df: float, df_denominator: float) -> float:
    if np.isinf(df_denominator):
        return float(chdtrc(df, statistic))
    return float(fdtrc(df, df_denominator, statistic / df)) if df_denominator > 0 else np.nan


def wald_test(covariance: Covariance, targets: Linear) -> Test:
    """The `targets` must be linearly independent.

    With Satterthwaite's degrees of freedom the statistic is taken as Hotelling's T squared, as in
    Tipton and Pustejovsky (2015).
    """
    q, spread = len(targets.estimate), covariance.matrix.between(*[targets.contrasts] * 2)
    scale, centre = diagonal_scale(spread), covariance.centre(targets)
    unit = spread / scale / scale[:, None]
    if not (np.isfinite(unit).all() and exceeds(unit, DEPENDENT_ROWS)):
        return Test(np.nan, q, np.nan)
    statistic = float(centre / scale @ np.linalg.solve(unit, centre / scale))
    df = _joint_df(covariance, targets)
    if covariance.satterthwaite is None:
        return Test(statistic, q, _tail(statistic, q, df), df)
    return Test(statistic, q, _tail(statistic * (df - q + 1) / df, q, df - q + 1), df - q + 1)


def penalized_test(covariance: Covariance, targets: Linear, has_line: bool) -> Test:
    """That a smooth or shrunk term is zero. The `targets` are all its coefficients.

    The statistic is Wald's, with the Bayesian covariance. If the term is zero the estimates have no
    bias, so it is a sum of squared normals, each weighted by the share w that sampling has of a
    direction's variance. With a free line beside the curve, that would reject 8% of true hypotheses
    at 5%, since the strength is chosen from the same data. The df are then `sum(2 * w - w**2)`.
    """
    q, spread = len(targets.estimate), covariance.matrix.between(*[targets.contrasts] * 2)
    if not (np.isfinite(spread).all() and spread.any()):
        return Test(np.nan, q, np.nan)
    root = inverse_root(spread, diagonal_scale(spread))
    weights = root.T @ covariance.of_sampling.between(*[targets.contrasts] * 2) @ root
    statistic = float(np.sum((covariance.centre(targets) @ root) ** 2))
    total, squares = np.trace(weights), np.sum(weights**2)
    scale, df = (1, 2 * total - squares) if has_line else (total / squares, total**2 / squares)
    below = _joint_df(covariance, targets)
    return Test(statistic * scale, df, _tail(statistic * scale, df, below), below)


def _joint_df(covariance: Covariance, targets: Linear) -> float:
    """Those of the Wishart matrix that varies as much as the targets' covariance does."""
    q, each = len(targets.estimate), covariance.df_of(targets)
    mean = q / np.sum(1 / each) if np.isfinite(each).any() else np.inf
    if covariance.satterthwaite is None or q == 1:
        return float(mean)
    return float(min(max(mean, covariance.satterthwaite.joint(targets.contrasts)), covariance.df))


def after(matrix: CovarianceMatrix, targets: Linear, others: Linear) -> Linear:
    """The part of the targets that is uncorrelated with the others, for a type II test."""
    if not len(others.estimate) or not matrix.is_finite:
        return targets
    spread = matrix.between(others.contrasts, others.contrasts)
    scale = diagonal_scale(spread)
    cross = matrix.between(targets.contrasts, others.contrasts) / scale
    slopes = cross @ np.linalg.pinv(spread / scale / scale[:, None], DEPENDENT_ROWS, True) / scale
    return Linear(*(dense(own) - slopes @ theirs for own, theirs in zip(targets[:3], others[:3])))


def restricted(solved: SolvedProblem, targets: Linear) -> SolvedProblem | None:
    """The minimum at which the targets are zero, or None if the solver does not reach it.

    Of the constraints it keeps the equalities, since a test needs the others to be slack.
    """
    problem, contrasts = solved.problem, dense(targets.contrasts)
    if (relations := problem.relations) is not None:
        problem = replace(
            problem, relations=relations.take(np.flatnonzero(relations.is_equality)) or None
        )
    toward = solved.curvature.solve(contrasts.T)
    origin = solved.coef - toward @ np.linalg.solve(contrasts @ toward, targets.estimate)
    involved = contrasts.any(axis=0)
    free = null_basis(contrasts[:, involved], involved, solved.column_norms[involved])
    inner = Coordinates(origin, free)
    coef, settings = origin, problem.settings
    if width := inner.basis.shape[1]:
        design, offset = problem.design.times(inner.basis), problem.eta(origin)
        smaller = replace(problem, design=design, offset=offset).with_penalties_of(problem, inner)
        found = minimum_near(smaller, solved.minimum, np.zeros(width)).solution
        if not found.converged:
            return None
        coef, settings = inner.outer_point(found.coef), found.settings
    solution = problem.start_at(coef)._replace(settings=settings)
    return solved.at(problem, solved.minimum._replace(solution=solution))


def likelihood_ratio_test(
    solved: SolvedProblem, covariance: Covariance, targets: Linear, rise: float
) -> Test:
    """`rise` is how much the targets' being zero adds to the objective.

    The statistic is over the model's dispersion. Under another covariance it is a weighted sum of
    squared normals, whose p-value is from the second-order correction of Rao and Scott (1981).
    """
    q, contrasts = len(targets.estimate), targets.contrasts
    if not (solved.dispersion > 0 and covariance.matrix.is_finite) or solved.is_constant:
        return Test(np.nan, q, np.nan)
    statistic = max(2 * solved.problem.total * rise / solved.dispersion, 0)
    model = solved.curvature.as_covariance() * (solved.dispersion / solved.problem.total)
    weights = np.linalg.solve(
        model.between(contrasts, contrasts), covariance.matrix.between(contrasts, contrasts)
    )
    total, df = np.trace(weights), _joint_df(covariance, targets)
    effective = total**2 / np.sum(weights * weights.T)
    return Test(float(statistic), q, _tail(statistic * effective / total, effective, df), df)


def objective(solved: SolvedProblem, at: SolvedProblem) -> float:
    """At another minimum, with the fit's own settings."""
    return float(derivatives.objective(solved.problem, at.coef))
