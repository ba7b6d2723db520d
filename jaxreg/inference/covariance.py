"""Covariances of the working coefficients: classical, HC0 to HC3, and clustered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.inference.estimate import Estimate

COV_TYPES = ("classical", "HC0", "HC1", "HC2", "HC3")


class Covariance(NamedTuple):
    matrix: np.ndarray
    df: float
    """Of the t distribution for tests and intervals; infinite for z."""
    method: str


def covariance(estimate: Estimate, kind: str, clusters: Sequence[np.ndarray] = ()) -> Covariance:
    """The covariance of one of `COV_TYPES`, or else the clustered one."""
    band, p = estimate.band, estimate.problem.n_coef
    if estimate.problem.lasso:
        return Covariance(np.full((p, p), np.nan), np.inf, "none, since a lasso selects its terms")
    if band is not None and not band.enough:
        reason = "none, since too few rows lie near the kinks of the loss: use the bootstrap"
        return Covariance(np.full((p, p), np.nan), np.inf, reason)
    df = estimate.df_resid if estimate.loss.free_dispersion else np.inf
    if kind == "classical":
        matrix = classical(estimate)
        method = "classical" + (", with a Pearson dispersion" if df < np.inf else "")
    elif kind in COV_TYPES:
        matrix, method = robust(estimate, kind), f"{kind} sandwich"
    else:
        sizes = [int(codes.max()) + 1 for codes in clusters]
        matrix, df = clustered(estimate, clusters), min(sizes) - 1
        method = f"clustered sandwich, {' by '.join(f'{size:,}' for size in sizes)} clusters"
    if band is not None:
        method += f", with the curvature averaged over eta +/- {band.width:.3g}"
    return Covariance(matrix, df, method)


def classical(estimate: Estimate) -> np.ndarray:
    problem, inverse = estimate.problem, estimate.inverse
    if problem.ridge is not None:
        inverse = inverse @ problem.gram(problem.shares * estimate.curvature) @ inverse
    return inverse * estimate.dispersion / problem.total


def _pulls(estimate: Estimate) -> np.ndarray:
    """What multiplies each row of X to give its part of the gradient, for one occurrence."""
    return estimate.problem.weights * estimate.terms.slope / estimate.problem.total


def robust(estimate: Estimate, kind: str) -> np.ndarray:
    problem, pulls = estimate.problem, _pulls(estimate)
    inflation = np.ones(len(pulls))
    if kind == "HC1":
        inflation *= estimate.n / np.float64(estimate.df_resid)
    elif kind != "HC0":
        # A row that is fitted exactly has no residual to speak for it, so the model speaks.
        exact = estimate.leverage > 1 - 1e-8
        modelled = np.sqrt(estimate.dispersion * problem.weights * estimate.curvature)
        pulls = np.where(exact, modelled / problem.total, pulls)
        inflation = np.where(exact, 1, (1 - estimate.leverage) ** (-1 if kind == "HC2" else -2))
    counts = problem.counts * inflation
    meat = problem.gram(counts * pulls**2)
    if problem.penalized or problem.relations is not None:
        # The scores then have a mean, which is no part of their variance.
        mean = problem.combine(problem.counts * _pulls(estimate)) / estimate.n
        cross = np.outer(problem.combine(counts * pulls) - counts.sum() / 2 * mean, mean)
        meat = meat - cross - cross.T
    return estimate.inverse @ meat @ estimate.inverse


def scores(estimate: Estimate, groups: np.ndarray | None = None) -> np.ndarray:
    """Each row's part of the gradient for one occurrence, centred; or each group's sum of them."""
    problem = estimate.problem
    rows = problem.scaled_rows(_pulls(estimate))
    rows -= problem.counts @ rows / estimate.n
    if groups is None:
        return rows
    from scipy.sparse import csc_array

    return csc_array((problem.counts, groups, np.arange(len(groups) + 1))) @ rows


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups of rows that share both codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def clustered(estimate: Estimate, clusters: Sequence[np.ndarray]) -> np.ndarray:
    """With Stata's factor G/(G-1) * (n-1)/(n-p). Two-way is V(a) + V(b) - V(a and b)."""

    def one_way(groups: np.ndarray) -> np.ndarray:
        influence = scores(estimate, groups) @ estimate.inverse
        return influence.T @ influence * len(influence) / (len(influence) - 1)

    matrix = one_way(clusters[0])
    if len(clusters) == 2:
        matrix = matrix + one_way(clusters[1]) - one_way(crossed(*clusters))
        basis, root = estimate.design.basis, estimate.root
        if (variances(basis, matrix) < 0).any():
            values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
            matrix = (root @ vectors * np.maximum(values, 0)) @ (root @ vectors).T
    return matrix * (estimate.n - 1) / np.float64(estimate.df_resid)


def with_model_floor(estimate: Estimate, matrix: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Raise the variance along each direction to the classical one, where it is less.

    A sandwich needs residuals to go on, and along these directions there are only a handful.
    """
    for direction in directions[directions.any(axis=1)]:
        reading = estimate.hessian @ direction / (direction @ estimate.hessian @ direction)
        shortfall = reading @ (classical(estimate) - matrix) @ reading
        matrix = matrix + np.fmax(shortfall, 0) * np.outer(direction, direction)
    return matrix


def variances(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The variance of each of `rows @ coef`."""
    return np.sum(rows @ matrix * rows, axis=1)


def standard_errors(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(variances(rows, matrix), 0))


def acceleration(estimate: Estimate, rows: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """BCa's acceleration for each of `rows @ coef`, from the skewness of the influence values.

    A row's influence is divided by 1 less its leverage, which is the jackknife to one Newton step.
    """
    influence, counts = -scores(estimate, groups) @ (estimate.inverse @ rows.T), None
    if groups is None:
        influence /= np.maximum(1 - estimate.leverage, 1e-8)[:, None]
        counts = estimate.problem.counts
    counts = np.ones(len(influence)) if counts is None else counts
    influence -= counts @ influence / counts.sum()
    squares = influence**2
    return np.nan_to_num(counts @ (squares * influence) / (6 * (counts @ squares) ** 1.5))
