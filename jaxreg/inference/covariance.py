"""Covariances of the working coefficients: classical, HC0 to HC3, and clustered.

Each is the sandwich `inv(H) @ meat @ inv(H)` of `Curvature`, with a meat of its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.columns import sum_by_code
from jaxreg.linalg.covariance import CHUNK_CELLS, CovarianceMatrix
from jaxreg.linalg.matrices import Matrix, dense, indicators

ROBUST_TYPES = ("HC0", "HC1", "HC2", "HC3")
COV_TYPES = ("classical", *ROBUST_TYPES, "CR1")
EXACT_FIT = 1e-8
"""A row whose leverage is within this of 1 is fitted exactly: its residual is rounding error."""


class Covariance(NamedTuple):
    matrix: CovarianceMatrix
    df: float
    """Of the t distribution for tests and intervals; infinite for z."""
    method: str


class Clusters(NamedTuple):
    codes: Sequence[np.ndarray] = ()
    """One or two ways to group the rows."""
    n_nested: int = 0
    """The absorbed effects that lie within clusters, and so cost no degree of freedom."""


def covariance(solved: SolvedProblem, kind: str, clusters: Clusters) -> Covariance:
    """The covariance of one of `COV_TYPES`."""
    band, unknown = solved.band, None
    if solved.problem.has_lasso:
        unknown = "none, since a lasso selects its terms"
    elif band is not None and not band.enough:
        unknown = "none, since too few rows lie near the kinks of the loss: use the bootstrap"
    if unknown is not None:
        return Covariance(solved.free_curvature.as_covariance() * np.nan, np.inf, unknown)
    df = solved.df_resid if solved.loss.free_dispersion else np.inf
    if kind == "classical":
        matrix = classical(solved)
        method = "classical" + (", with a Pearson dispersion" if df < np.inf else "")
    elif kind in ROBUST_TYPES:
        matrix, method = robust(solved, kind), f"{kind} sandwich"
    else:
        sizes = [int(codes.max()) + 1 for codes in clusters.codes]
        matrix, df = clustered(solved, clusters), min(sizes) - 1
        method = f"clustered sandwich, {' by '.join(f'{size:,}' for size in sizes)} clusters"
    if band is not None:
        method += f", with the curvature averaged over eta +/- {band.width:.3g}"
    return Covariance(matrix, df, method)


def classical(solved: SolvedProblem) -> CovarianceMatrix:
    """The meat is the information, which without a ridge cancels one slice of the bread."""
    curvature, problem = solved.curvature, solved.problem
    unit = curvature.sandwich(solved.information) if problem.shrinks else curvature.as_covariance()
    return unit * (solved.dispersion / problem.total)


def row_scores(solved: SolvedProblem) -> np.ndarray:
    """What multiplies each row of X to give its part of the gradient, for one occurrence."""
    scores = solved.problem.weights * solved.terms.slope
    return np.divide(scores, solved.problem.total, out=scores)


def _mean_score(solved: SolvedProblem) -> np.ndarray | None:
    """Of one occurrence of a row. At a minimum with no penalty and no relation it is zero."""
    problem = solved.problem
    if not (problem.has_penalty or problem.relations or solved.kinked or solved.minimum.sgd):
        return None
    return problem.design.rmatvec(problem.counts * row_scores(solved)) / solved.n


def _less_mean(
    solved: SolvedProblem, mean: np.ndarray, total: np.ndarray, squares: float
) -> CovarianceMatrix:
    """What to add to the sandwich of scores s for that of `s - size * mean`.

    A mean is no part of a variance. `total` is the sum of `size * s`, and `squares` of `size**2`.
    The change in the meat is `squares * outer(mean - u, mean - u) - squares * outer(u, u)`, with
    `u = total / squares`.
    """
    u, curvature = total / squares, solved.curvature
    added, taken = (curvature.sandwich_of_scores(row[None]) for row in (mean - u, u))
    return (added - taken) * squares


def robust(solved: SolvedProblem, kind: str) -> CovarianceMatrix:
    problem, scores = solved.problem, row_scores(solved)
    inflation: np.ndarray | float = 1.0
    if kind == "HC1":
        inflation = solved.n / np.float64(solved.df_resid)
    elif kind != "HC0":
        # A row that is fitted exactly has no residual to estimate its variance from, so it gets
        # the variance that the model gives it.
        exact = solved.leverage > 1 - EXACT_FIT
        modelled = np.sqrt(solved.dispersion * problem.weights * solved.row_curvature)
        scores = np.where(exact, modelled / problem.total, scores)
        inflation = np.where(exact, 1, (1 - solved.leverage) ** (-1 if kind == "HC2" else -2))
    counts = problem.counts * inflation
    matrix = solved.curvature.sandwich(problem.design.gram(counts * scores**2))
    if (problem.has_penalty or problem.relations) and (mean := _mean_score(solved)) is not None:
        matrix += _less_mean(solved, mean, problem.design.rmatvec(counts * scores), counts.sum())
    return matrix


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups of rows that share both codes."""
    return np.unique(
        first.astype(np.int64) * (int(second.max()) + 1) + second, return_inverse=True
    )[1]


def clustered(solved: SolvedProblem, clusters: Clusters) -> CovarianceMatrix:
    """With Stata's factor G/(G-1) * (n-1)/(n-p). Two-way is V(a) + V(b) - V(a and b)."""
    problem, mean = solved.problem, _mean_score(solved)
    scores = row_scores(solved)
    scores *= problem.counts
    correction = (solved.n - 1) / np.float64(solved.df_resid + clusters.n_nested)

    def one_way(groups: np.ndarray) -> CovarianceMatrix:
        n_groups = int(groups.max()) + 1
        sums = problem.design.group_sums(scores, groups, n_groups)
        factor = correction * n_groups / (n_groups - 1)
        matrix = solved.curvature.sandwich_of_scores(sums, factor)
        if mean is not None:
            sizes = np.bincount(groups, problem.counts)
            total = np.concatenate([sizes @ run for run in sums])
            matrix += _less_mean(solved, mean, total, float(sizes @ sizes)) * factor
        return matrix

    matrix = one_way(clusters.codes[0])
    if len(clusters.codes) == 2:
        matrix = matrix + one_way(clusters.codes[1]) - one_way(crossed(*clusters.codes))
        if (matrix.variances(solved.basis) < 0).any():
            matrix = _without_negative_part(matrix, solved)
    return matrix


def _without_negative_part(matrix: CovarianceMatrix, solved: SolvedProblem) -> CovarianceMatrix:
    """Negative eigenvalues of the border, relative to the inverse Hessian, set to 0."""
    root = np.linalg.cholesky(solved.free_curvature.inverse)
    whitened = np.linalg.solve(root, np.linalg.solve(root, matrix.inner.corner).T)
    values, vectors = np.linalg.eigh(whitened)
    corner = (root @ vectors * np.maximum(values, 0)) @ (root @ vectors).T
    return replace(matrix, inner=replace(matrix.inner, corner=corner))


def with_model_floor(
    solved: SolvedProblem, matrix: CovarianceMatrix, directions: csr_array
) -> CovarianceMatrix:
    """Raise the variance along each direction to the classical one, where it is less.

    A sandwich needs residuals to go on, and along these directions there are only a handful.
    """
    if not directions.shape[0]:
        return matrix
    model, n_border = classical(solved), solved.problem.design.n_border
    first = directions.indices[directions.indptr[:-1]]
    is_level = (np.diff(directions.indptr) == 1) & (first >= n_border)
    # The levels do not affect each other, so they are raised all at once.
    levels = first[is_level] - n_border
    own = indicators(levels, solved.problem.design.n_levels)
    readings = scipy.sparse.hstack([csr_array(matrix.means[levels]), own], "csr")
    shortfall = np.zeros(solved.problem.design.n_levels)
    shortfall[levels] = np.fmax((model - matrix).variances(readings), 0)
    inner = replace(matrix.inner, diagonal=matrix.inner.diagonal + shortfall)
    matrix = replace(matrix, inner=inner)
    for k in np.flatnonzero(~is_level):
        direction = directions[[k]].toarray()[0]
        reading = solved.hessian @ direction
        reading = reading[None] / (direction @ reading)
        if (lack := (model - matrix).variances(reading)[0]) > 0:
            matrix = matrix.plus_outer(direction, lack)
    return matrix


def acceleration(solved: SolvedProblem, contrasts: Matrix, groups: np.ndarray | None) -> np.ndarray:
    """BCa's acceleration for each contrast, from the skewness of the influence values.

    A row's influence is divided by 1 less its leverage, which is the jackknife to one Newton step.
    """
    problem, scores = solved.problem, row_scores(solved)

    def of_chunk(chunk: Matrix) -> np.ndarray:
        influence = -scores[:, None] * problem.design.matvec(solved.curvature.solve(dense(chunk).T))
        counts = problem.counts
        influence -= counts @ influence / solved.n
        if groups is None:
            influence /= np.maximum(1 - solved.leverage, EXACT_FIT)[:, None]
        else:
            influence = sum_by_code(counts[:, None] * influence, groups, int(groups.max()) + 1)
            counts = np.ones(len(influence))
        influence -= counts @ influence / counts.sum()
        squares = influence**2
        return np.nan_to_num(counts @ (squares * influence) / (6 * (counts @ squares) ** 1.5))

    chunks = blocks(contrasts.shape[0], max(4, 8 * CHUNK_CELLS // problem.n_rows))
    return np.concatenate([of_chunk(contrasts[chunk]) for chunk in chunks])
