"""Clustered sandwiches that are corrected for leverage, CR2 and CR3, with Satterthwaite's df.

In coordinates that make the Hessian the identity, let B be one cluster's part of it, and s its
score. The fit has shrunk the variance of s from B to `B @ (I - B)`, so CR2 takes
`(I - B)**-0.5 @ s` (Bell and McCaffrey, 2002). Along an eigenvalue of 1, as for a dummy within the
cluster, no residual is left: that variance is *hidden*, and the inverse is a pseudo-inverse.

A large problem is spared two things. Clusters of little leverage are not corrected. And levels
that cut across the clusters are corrected for apart from the border, which errs by the product
of the two leverages.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.inference.at_minimum import EXACT_FIT
from jaxreg.inference.sandwiches import (
    counted_scores,
    crossed,
    group_scores,
    has_nested_levels,
    mean_score,
)
from jaxreg.inference.satterthwaite import UNSEEN, Satterthwaite, ratio
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import main, own, trace, weighted
from jaxreg.linalg.columns import sum_by_code
from jaxreg.linalg.covariance import CHUNK_CELLS, CovarianceMatrix
from jaxreg.linalg.curvature import Curvature
from jaxreg.linalg.design import Design
from jaxreg.linalg.matrices import Runs, dense, has_entries, row_products, scale_columns
from jaxreg.linalg.small import square_root
from jaxreg.runtime.threads import in_parallel

SMALL_CELLS, SMALL_WIDTH = 1_000_000, 300
"""A design of no more cells and coefficients is corrected exactly, in a fraction of a second."""
LIGHT = 0.01
"""A cluster whose leverages add up to less would change a standard error by under 0.5%."""
BATCH_CELLS, HELD_BATCHES = 1 << 18, 32
"""The whitened rows of a batch of clusters stay in cache. The cores share so many at a time."""
EXACT_DF_CELLS = 2_000_000
"""Clusters times coefficients times terms, up to which the df count the clusters' dependence
exactly. Beyond it they are the first bound in `satterthwaite.py`."""


class Corrected(NamedTuple):
    matrix: CovarianceMatrix
    hidden: CovarianceMatrix
    """The part of the inverse Hessian that `matrix` leaves out."""
    satterthwaite: Satterthwaite


class _Spectra(NamedTuple):
    """For some clusters, `B = axes.T @ axes`. An axis' squared length is its eigenvalue."""

    clusters: np.ndarray
    values: np.ndarray
    """Shape (clusters, rank)."""
    axes: np.ndarray
    """Shape (clusters, rank, coefficients)."""


def _inflation(values: np.ndarray, power: float) -> np.ndarray:
    """`(1 - values)**-power`, and 0 at 1."""
    return np.maximum(1 - values, EXACT_FIT) ** -power * (values < 1 - EXACT_FIT)


def _gain(values: np.ndarray, power: float) -> np.ndarray:
    """The g for which `(I - B)**-power = I + axes.T @ diag(g) @ axes`."""
    large = np.maximum(values, EXACT_FIT)
    return (_inflation(large, power) - 1) / large


def corrected(solved: SolvedProblem, groups: np.ndarray, power: float = 0.5) -> Corrected:
    """CR2, or with a `power` of 1 CR3."""
    problem, curvature, design = solved.problem, solved.curvature, solved.problem.design
    weights = weighted(problem.shares, solved.row_curvature)
    weights = weights if design.predictor_shape else np.maximum(weights, 0)
    scores, n_groups = counted_scores(solved), int(groups.max()) + 1
    is_small = design.n_rows * design.n_coef <= SMALL_CELLS and design.n_coef <= SMALL_WIDTH
    has_level = has_entries(solved.basis[:, design.n_border :])
    nested = has_nested_levels(solved, groups)
    space = _Whitened(solved, with_levels=is_small and (bool(has_level.any()) or not nested))
    level_noise = level_hidden = np.zeros(design.n_levels)
    if not space.with_levels and nested:
        level_hidden = curvature.reciprocal
    elif not space.with_levels:
        scores, level_noise, level_hidden = _for_levels(solved, groups, weights, scores, power)

    border, levels = group_scores(solved, scores, groups, nested)
    sums = space.scores(border, levels)
    if (mean := mean_score(solved)) is not None:
        mean_of_unit = space.scores(*np.split(mean[None], [design.n_border], axis=1))
        sums -= np.bincount(groups, problem.counts)[:, None] * mean_of_unit

    heavy = np.arange(n_groups)
    if n_groups > 1 / LIGHT and design.n_rows * space.width > SMALL_CELLS:
        heavy = np.flatnonzero(_border_leverage(solved, weights, groups, nested) > LIGHT)
    terms = np.flatnonzero(~has_level | space.with_levels)
    moments = _Moments(dense(solved.basis[terms]) @ space.basis, n_groups, len(heavy) == n_groups)
    noise, hidden = np.zeros((2, space.width, space.width))
    for part in _spectra(design, space.basis, weights, groups, heavy):
        along = _gain(part.values, power) * (part.axes @ sums[part.clusters, :, None])[..., 0]
        sums[part.clusters] += (along[:, None] @ part.axes)[:, 0]
        values, axes = part.values.ravel(), part.axes.reshape(-1, space.width)
        noise += (axes.T * (values * _inflation(values, 1))) @ axes
        hidden += (whole := axes[values >= 1 - EXACT_FIT]).T @ whole
        moments.add(part)

    found = Satterthwaite.of(solved, space.covariance(noise, level_noise), clustered=True)
    found.by_term[terms] = moments.df()
    return Corrected(space.sandwich(sums, levels), space.covariance(hidden, level_hidden), found)


def _border_leverage(
    solved: SolvedProblem, weights: np.ndarray, groups: np.ndarray, nested: bool
) -> np.ndarray:
    """Of each cluster, in the columns of the border less their level means."""
    design, curvature = solved.problem.design, solved.curvature
    if design.predictor_shape or not (nested and design.n_levels):
        demeaned = design.leverage(replace(curvature, reciprocal=0 * curvature.reciprocal))
        return np.bincount(groups, np.abs(trace(weights, demeaned)))
    # Over whole levels, a sum of squares about the means is the plain one less that of the means.
    of_means, codes = np.append(curvature.shared_variances(), 0), design.level_codes()
    plain, n_groups = Curvature.of(curvature.inverse), int(groups.max()) + 1

    def of_rows(rows: slice) -> np.ndarray:
        own = design.border.take(rows).leverage(plain) - of_means.take(codes[rows])
        return sum_by_code(weights[rows] * own, groups[rows], n_groups)

    return design.over_blocks(of_rows)


class _Whitened:
    """Coordinates in which the Hessian is the identity: of the border, or of the levels too."""

    def __init__(self, solved: SolvedProblem, with_levels: bool) -> None:
        self.curvature, self.with_levels = solved.curvature, with_levels
        self.root = square_root(self.curvature.inverse)
        self.level_roots = np.sqrt(self.curvature.reciprocal)
        self.basis = np.vstack([self.root, self.curvature.means @ -self.root])
        if with_levels:
            own = np.vstack([np.zeros(self.curvature.means.shape[::-1]), np.diag(self.level_roots)])
            self.basis = np.hstack([self.basis, own])
        self.width = self.basis.shape[1]

    def scores(self, border: np.ndarray, levels: np.ndarray) -> np.ndarray:
        found = Runs(border, levels).less_means(self.curvature.means) @ self.root
        return np.hstack([found, dense(levels) * self.level_roots]) if self.with_levels else found

    def sandwich(self, scores: np.ndarray, level_sums: np.ndarray) -> CovarianceMatrix:
        """`level_sums` serve where the whitened scores have no levels."""
        border, levels = np.split(scores, [len(self.root)], axis=1)
        if self.with_levels:
            levels = levels * self.level_roots
        else:
            levels = scale_columns(level_sums, self.curvature.reciprocal)
        return CovarianceMatrix.of_products(border @ self.root.T, levels, self.curvature.means)

    def covariance(self, matrix: np.ndarray, by_level: np.ndarray) -> CovarianceMatrix:
        """From a whitened one, and the variances of the levels where it has none."""
        if self.with_levels:
            return self.sandwich(square_root(matrix).T, by_level)
        inner = Bordered.of(self.root @ matrix @ self.root.T, by_level)
        return CovarianceMatrix(inner, self.curvature.means)


def _for_levels(
    solved: SolvedProblem, groups: np.ndarray, weights: np.ndarray, scores: np.ndarray, power: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' scores corrected for the levels alone; and each level's noise and hidden variance.

    The rows that a level has in a cluster have one eigenvalue: their share of its weight.
    """
    codes, reciprocal = solved.problem.design.level_codes(), np.r_[solved.curvature.reciprocal, 0]
    cells, pushes = crossed(groups, codes), weights if weights.ndim == 1 else weights[:, 0]
    level = np.zeros(cells.max() + 1, int)
    level[cells] = codes
    shares = np.maximum(np.bincount(cells, main(own(weights))), 0) * reciprocal[level]
    shifts = _gain(shares, power) * np.bincount(cells, main(scores)) * reciprocal[level]
    noise, hidden = (
        (np.bincount(level, part, len(reciprocal)) * reciprocal)[:-1]
        for part in (shares**2 * _inflation(shares, 1), shares >= 1 - EXACT_FIT)
    )
    return scores + weighted(shifts[cells], pushes), noise, hidden


def _spectra(
    design: Design, basis: np.ndarray, weights: np.ndarray, groups: np.ndarray, chosen: np.ndarray
) -> Iterator[_Spectra]:
    """Of the `chosen` clusters, in batches whose sizes are within a factor of 2."""
    if not len(chosen):
        return
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts, tables, width = np.cumsum(sizes) - sizes, design.tables(basis), basis.shape[1]
    k = math.prod(design.predictor_shape)

    def whitened(clusters: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """The rows at these places in each cluster, and their weights: 0 past its end."""
        is_real = places < sizes[clusters, None]
        rows = order[starts[clusters, None] + places * is_real]
        found = design.take(rows.ravel()).gather(tables).reshape(*rows.shape, k, width)
        return found, weighted(is_real, weights[rows].reshape(*rows.shape, k, k))

    def hessians(clusters: np.ndarray, places: np.ndarray) -> np.ndarray:
        Z, W = whitened(clusters, places)
        pushed = Z * W if k == 1 else W @ Z
        return Z.reshape(len(Z), -1, width).mT @ pushed.reshape(len(Z), -1, width)

    def of_batch(clusters: np.ndarray) -> _Spectra:
        places = np.arange(sizes[clusters].max())
        # The curvature of several predictors need not be positive, and so has no root.
        if len(places) <= width and k == 1:
            Z, W = whitened(clusters, places)
            Z = (Z * np.sqrt(W))[:, :, 0]
            values, vectors = np.linalg.eigh(Z @ Z.mT)
            return _Spectra(clusters, values.clip(0), vectors.mT @ Z)
        runs = blocks(len(places), CHUNK_CELLS // (k * width))
        values, vectors = np.linalg.eigh(sum(hessians(clusters, places[x]) for x in runs))
        values = values.clip(0)
        return _Spectra(clusters, values, np.sqrt(values)[..., None] * vectors.mT)

    batches, octaves = [], np.ceil(np.log2(sizes[chosen]))
    for octave in np.unique(octaves):
        alike = chosen[octaves == octave]
        cells = max(sizes[alike].max(), (k > 1) * width) * k * width
        batches += [alike[x] for x in blocks(len(alike), max(1, BATCH_CELLS // cells))]
    each = in_parallel if sizes[chosen].sum() * width > BATCH_CELLS else map
    for run in blocks(len(batches), HELD_BATCHES):
        yield from each(of_batch, batches[run])


class _Moments:
    """Adds up the mean and the variance of CR2 under the model, for some whitened contrasts."""

    def __init__(self, contrasts: np.ndarray, n_groups: int, sees_all: bool) -> None:
        self.contrasts, self.total = contrasts, row_products(contrasts, contrasts)
        self.is_exact = sees_all and n_groups * contrasts.size <= EXACT_DF_CELLS
        self.hidden, self.variance = np.zeros((2, len(contrasts)))
        self.shared: list[np.ndarray] = []
        """Shape (contrasts, clusters, coefficients). Their products are the covariances of two
        clusters' corrected scores, which the fit has made dependent."""

    def add(self, part: _Spectra) -> None:
        parts, roots = part.axes @ self.contrasts.T, _inflation(part.values, 0.5)[..., None]
        visible = (parts**2 * (roots > 0)).sum(axis=1)
        self.hidden += (parts**2 * (roots == 0)).sum(axis=(0, 1))
        if not self.is_exact:
            self.variance += (visible * ((parts * roots) ** 2).sum(axis=1)).sum(axis=0)
            return
        shared = ((parts * roots).mT @ part.axes).swapaxes(0, 1)
        self.variance += (visible**2).sum(axis=0) - ((shared**2).sum(axis=2) ** 2).sum(axis=1)
        self.shared.append(shared)

    def df(self) -> np.ndarray:
        variance, visible = self.variance, self.total - self.hidden
        if self.shared:
            T = np.concatenate(self.shared, axis=1)
            products = T @ T.mT if T.shape[1] < T.shape[2] else T.mT @ T
            variance = variance + (products**2).sum(axis=(1, 2))
        return ratio(visible**2, variance * (visible > UNSEEN * self.total))
