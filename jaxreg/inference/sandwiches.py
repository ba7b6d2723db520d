"""Covariance matrices of the working coefficients, each `inv(H) @ meat @ inv(H)` with its own meat.

Those that correct for the leverage of clusters are in `cluster_leverage.py`.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.core.derivatives import penalty_hessian
from jaxreg.inference.at_minimum import EXACT_FIT
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.by_predictor import squared, weighted
from jaxreg.linalg.columns import is_nested
from jaxreg.linalg.covariance import CHUNK_CELLS, CovarianceMatrix
from jaxreg.linalg.matrices import Runs, has_entries, row_products
from jaxreg.runtime.backend import by_row

MOST_SQUARE = 1000
"""The eigenvalues of a matrix of this size take a tenth of a second."""


def modelled(solved: SolvedProblem, dispersion: float) -> CovarianceMatrix:
    """The meat is the information, which without a ridge cancels one slice of the bread."""
    curvature, problem = solved.curvature, solved.problem
    unit = curvature.sandwich(solved.information) if problem.shrinks else curvature.as_covariance()
    return unit * (dispersion / problem.total)


def of_prior(solved: SolvedProblem) -> CovarianceMatrix | None:
    """The mean square of the bias that quadratic penalties cause, if they are the right prior.

    With the model's own covariance it makes the Bayesian one, `inv(H)` times the dispersion. Its
    intervals hold on average over a curve or over the levels (Nychka, 1988).
    """
    problem = solved.problem
    if not (problem.quadratics and solved.has_intervals):
        return None
    unit = solved.curvature.sandwich(penalty_hessian(problem))
    return unit * (solved.prior_dispersion / problem.total)


def row_scores(solved: SolvedProblem) -> np.ndarray:
    """What multiplies each row of X to give its part of the gradient, for one occurrence."""
    scores = weighted(solved.problem.weights, solved.terms.slope)
    return np.divide(scores, solved.problem.total, out=scores)


def _has_no_gradient(solved: SolvedProblem) -> bool:
    """Whether the scores add up to zero, as at a smooth minimum with no penalty and no relation."""
    problem = solved.problem
    return not (problem.has_penalty or problem.relations or solved.kinked or solved.minimum.sgd)


def mean_score(solved: SolvedProblem) -> np.ndarray | None:
    """Of one occurrence of a row, unless it is zero."""
    if _has_no_gradient(solved):
        return None
    return solved.problem.design.rmatvec(counted_scores(solved)) / solved.n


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


def of_rows(
    solved: SolvedProblem, power: float = 0, factor: np.ndarray | float = 1.0
) -> CovarianceMatrix:
    """White's sandwich, with each score inflated by this `power` of 1 less its leverage.

    Each squared score is also multiplied by its `factor`.
    """
    problem, raw = solved.problem, row_scores(solved)
    scores = solved.inflated(raw, power) if power else raw
    if power and (exact := solved.leverage > 1 - EXACT_FIT).any():
        # A row that is fitted exactly has no residual to estimate its variance from, so it gets
        # the variance that the model gives it.
        variance = solved.safe_dispersion * problem.weights * solved.row_curvature
        scores = np.where(exact, np.sqrt(variance) / problem.total, scores)
        factor = np.where(exact, 1, factor)
    counts = problem.counts * factor
    matrix = solved.curvature.sandwich(problem.design.gram(weighted(counts, squared(scores))))
    if (problem.has_penalty or problem.relations) and (mean := mean_score(solved)) is not None:
        sizes = np.ones(len(counts))
        if power:
            sizes = np.where(exact, 1, np.maximum(1 - solved.leverage, EXACT_FIT) ** -power)
        total = problem.design.rmatvec(weighted(counts * sizes, scores))
        matrix += _less_mean(solved, mean, total, counts @ sizes**2)
    return matrix


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups of rows that share both codes."""
    return np.unique(
        first.astype(np.int64) * (int(second.max()) + 1) + second, return_inverse=True
    )[1]


def counted_scores(solved: SolvedProblem) -> np.ndarray:
    """As `row_scores`, for all the occurrences of each row."""
    scores = row_scores(solved)
    return np.multiply(scores, by_row(solved.problem.counts, scores), out=scores)


def group_scores(
    solved: SolvedProblem, scores: np.ndarray, groups: np.ndarray, nested: bool = False
) -> Runs:
    """Each group's sum of the rows times their `scores`. `nested` says that no level is split."""
    design, n_groups = solved.problem.design, int(groups.max()) + 1
    if not (nested and design.n_border and _has_no_gradient(solved)):
        return design.group_sums(scores, groups, n_groups)
    # A whole level's sum is its part of the gradient.
    border = design.border.group_sums(scores, groups, n_groups).border
    return Runs(border, csr_array((n_groups, design.n_levels)))


def has_nested_levels(solved: SolvedProblem, groups: np.ndarray) -> bool:
    """Whether each of the design's levels lies in one group."""
    design = solved.problem.design
    return not design.n_levels or is_nested(design.level_codes(), groups)


def of_clusters(solved: SolvedProblem, groups: np.ndarray) -> CovarianceMatrix:
    """CR0: each cluster's scores are added up first."""
    sums = group_scores(solved, counted_scores(solved), groups, has_nested_levels(solved, groups))
    matrix = solved.curvature.sandwich_of_scores(sums)
    if (mean := mean_score(solved)) is not None:
        sizes = np.bincount(groups, solved.problem.counts)
        total = np.concatenate([sizes @ run for run in sums])
        matrix += _less_mean(solved, mean, total, float(sizes @ sizes))
    return matrix


def newey_west(solved: SolvedProblem, lags: int) -> CovarianceMatrix:
    """Lag j has the weight `1 - j / (lags + 1)`.

    That is the share of the windows of `lags + 1` rows holding one row that also hold another j
    later. So the windows serve as overlapping clusters.
    """
    problem, width, n = solved.problem, lags + 1, solved.problem.n_rows
    scores, mean = counted_scores(solved), mean_score(solved)

    def ending_in(ends: slice) -> CovarianceMatrix:
        rows = slice(max(0, ends.start - lags), min(n, ends.stop))
        shape = ends.stop - ends.start, rows.stop - rows.start
        offsets = ends.start - rows.start - np.arange(width)
        offsets = offsets[(-shape[0] < offsets) & (offsets < shape[1])]
        windows = scipy.sparse.diags_array(np.ones(len(offsets)), offsets=offsets, shape=shape)
        own = problem.design.take(rows).group_sums(scores[rows], np.arange(shape[1]), shape[1])
        sums = windows.tocsr() @ own.matrix()
        matrix = solved.curvature.sandwich_of_scores(sums)
        if mean is not None:
            sizes = windows @ problem.counts[rows]
            matrix += _less_mean(solved, mean, sizes @ sums, float(sizes @ sizes))
        return matrix

    first, *others = blocks(n + lags, max(width, CHUNK_CELLS // (problem.design.n_border + width)))
    return sum(map(ending_in, others), ending_in(first)) * (1 / width)


def within_strata(
    solved: SolvedProblem, strata: np.ndarray, clusters: np.ndarray | None
) -> tuple[CovarianceMatrix, CovarianceMatrix]:
    """The unbiased covariance of a stratified sample, and the part that resampling it misses.

    Drawing the m units of a stratum with replacement gives `(m - 1) / m` of its variance. A
    stratum of one unit shows none, so that unit's whole score counts, which errs on the safe side.
    """
    problem, curvature, scores = solved.problem, solved.curvature, row_scores(solved)
    if clusters is None:
        sizes = np.bincount(strata, problem.counts)
    else:
        sizes = np.bincount(strata, 1 / np.bincount(clusters)[clusters]).round()

    def scatter(weights: np.ndarray) -> CovarianceMatrix:
        """The sum over the strata of their weights times the scatter of their units."""
        scaled = weighted(np.sqrt(weights)[strata], scores)

        def of_sums(values: np.ndarray, groups: np.ndarray) -> CovarianceMatrix:
            sums = group_scores(solved, weighted(problem.counts, values), groups)
            return curvature.sandwich_of_scores(sums)

        if clusters is None:
            whole = curvature.sandwich(
                problem.design.gram(weighted(problem.counts, squared(scaled)))
            )
        else:
            whole = of_sums(scaled, clusters)
        return whole - of_sums(weighted(np.sqrt((sizes > 1) / sizes)[strata], scaled), strata)

    freedom = np.maximum(sizes - 1, 1)
    return scatter(sizes / freedom), scatter(1 / freedom)


def without_negative_part(matrix: CovarianceMatrix, solved: SolvedProblem) -> CovarianceMatrix:
    """Negative eigenvalues, relative to the inverse Hessian, set to 0.

    Levels that are absorbed, or too many for a square matrix, are left as they are.
    """
    if not matrix.is_finite:
        return matrix
    n_border, model = matrix.inner.n_border, solved.free_curvature.as_covariance()
    with_levels = matrix.n_coef <= MOST_SQUARE and has_entries(solved.basis[:, n_border:]).any()
    chosen = scipy.sparse.eye_array(
        matrix.n_coef if with_levels else n_border, matrix.n_coef
    ).tocsr()
    root = np.linalg.cholesky(model.between(chosen, chosen))
    whitened = np.linalg.solve(root, np.linalg.solve(root, matrix.between(chosen, chosen)).T)
    values, vectors = np.linalg.eigh(whitened)
    moves = (root @ vectors[:, values < 0] * np.sqrt(-values[values < 0])).T
    if with_levels:
        return matrix.plus_products(moves)
    return replace(
        matrix, inner=replace(matrix.inner, corner=matrix.inner.corner + moves.T @ moves)
    )


def with_model_floor(
    solved: SolvedProblem, matrix: CovarianceMatrix, directions: csr_array
) -> CovarianceMatrix:
    """Raise the variance along each direction to the model's, where it is less.

    A sandwich needs residuals to go on, and along these directions there are only a handful.
    """
    if not directions.shape[0]:
        return matrix
    gap, design = modelled(solved, solved.safe_dispersion) - matrix, solved.problem.design
    first = directions.indices[directions.indptr[:-1]]
    is_level = (np.diff(directions.indptr) == 1) & (first >= design.n_border)
    # There may be a million levels, so they are never made dense rows.
    levels = first[is_level] - design.n_border
    shortfall = np.zeros(design.n_levels)
    shortfall[levels] = np.fmax(gap.level_variances()[levels], 0)
    matrix = replace(
        matrix, inner=replace(matrix.inner, diagonal=matrix.inner.diagonal + shortfall)
    )
    others = directions[~is_level]
    for chunk in blocks(others.shape[0], max(1, 8 * CHUNK_CELLS // design.n_coef)):
        moves = others[chunk].toarray()
        readings = (solved.hessian @ moves.T).T
        readings /= row_products(readings, moves)[:, None]
        lack = gap.variances(readings)
        matrix = matrix.plus_products(moves[lack > 0] * np.sqrt(lack[lack > 0, None]))
    return matrix
