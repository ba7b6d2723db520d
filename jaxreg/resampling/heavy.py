"""The units whose counts change a replicate's Hessian noticeably, and that change."""

from dataclasses import replace

import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import trace, weighted
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.design import Design
from jaxreg.linalg.matrices import row_products
from jaxreg.resampling.preparation import PreparedScheme
from jaxreg.runtime.backend import Array, pad_rows, padded_size, pytree

HEAVY = 1 / 40
"""A direction can vanish from a replicate only if its units have more leverage than this."""
MILD = 0.1
"""Heavy units that hold less than this of every direction are left to BFGS, where the design has
levels: a Hessian for each replicate would then cost more than all its passes."""
MAX_TABLE_CELLS = 32_000_000
"""Past this, the units' Hessians are not kept, and each replicate makes its own from the rows."""
FEW_ROWS = 4096
"""A Gram matrix of up to this many rows is cheaper from dense columns than from codes."""


@pytree
class HeavyUnits:
    """With each unit's part of the Hessian, so that all the lanes take one matrix product."""

    rows: Array
    """One row of each unit."""
    counts: Array
    hessians: Array
    """Shape (units, border, border), with any levels eliminated."""

    def recounted(self, hessian: Bordered, counts: Array) -> Bordered:
        gains = counts[self.rows].astype(self.counts.dtype) / self.counts - 1
        flat = gains @ self.hessians.reshape(len(gains), -1)
        return replace(hessian, corner=hessian.corner + flat.reshape(hessian.corner.shape))


@pytree
class HeavyRows:
    rows: Array
    counts: Array
    design: Design
    weights: Array
    """Each row's weight in the Hessian, at its count in the fit."""

    def recounted(self, hessian: Bordered, counts: Array) -> Bordered:
        gains = counts[self.rows] / self.counts - 1
        return hessian + self.design.gram(weighted(gains, self.weights))


def unit_leverage(solved: SolvedProblem, prepared: PreparedScheme, norms: np.ndarray) -> np.ndarray:
    """Of what is left out with each row, given `x @ inv(H) @ x` for each."""
    problem, curvature = solved.problem, solved.row_curvature
    average = np.tensordot(problem.shares, np.abs(curvature) if norms.ndim == 1 else curvature, 1)
    # A row that is flat at the fit may not be so in a replicate, so it counts as average.
    leverage = problem.shares * np.maximum(
        np.abs(trace(curvature, norms)), trace(np.broadcast_to(average, norms.shape), norms)
    )
    for groups in prepared.together:
        leverage = np.maximum(leverage, np.bincount(groups, leverage)[groups])
    return leverage if prepared.together else leverage / problem.counts


def find_heavy(
    solved: SolvedProblem, prepared: PreparedScheme, local: Problem, coordinates: Coordinates
) -> HeavyUnits | HeavyRows | None:
    """`local` is the problem in these coordinates, which for a dense design are whitened."""
    problem, design, alike = solved.problem, solved.problem.design, prepared.alike
    if design.is_dense:
        whitened = local.design.matrix()  # It may lie on a card.
        norms = np.asarray(row_products(whitened, whitened), float)[: problem.n_rows]
    else:
        # The solver gives each level its own curvature, so only the border's leverage counts.
        curvature = solved.free_curvature
        norms = design.leverage(replace(curvature, reciprocal=0 * curvature.reciprocal))
    heavy = unit_leverage(solved, prepared, norms) > HEAVY
    if not heavy.any() or (design.n_levels and _greatest_share(solved, heavy) < MILD):
        return None
    if design.n_levels:
        # A heavy row may be so only against the few others in its level.
        levels = design.level_codes()
        within = np.zeros(norms.shape)
        within.reshape(len(levels), -1)[:, 0] = np.append(curvature.reciprocal, 0)[levels]
        thin = unit_leverage(solved, prepared, within) > HEAVY
        heavy |= thin & np.isin(levels, levels[heavy])
    rows, weights = np.flatnonzero(heavy), weighted(problem.shares, solved.row_curvature)
    _, firsts, units = np.unique(rows if alike is None else alike[rows], True, True)
    size, p = padded_size(len(firsts)), design.n_border
    if size * p * p <= MAX_TABLE_CELLS and (design.is_dense or _keeps_means(problem, prepared)):
        if design.is_dense:
            columns = np.asarray(whitened[rows])
        else:
            columns = design.take(rows).matvec(np.vstack([np.eye(p), -curvature.means]))
        hessians = _unit_hessians(columns, weights[rows], units, size)
        rows = pad_rows(rows[firsts], size)
        return HeavyUnits(rows, problem.counts[rows].astype(hessians.dtype), hessians)
    size, own = padded_size(len(rows)), design.take(rows)
    own = own.with_dense_border() if len(rows) <= FEW_ROWS else own
    own, weights = (
        own.for_device(coordinates, size, np.float64)[1],
        pad_rows(weights[rows], size, 0),
    )
    rows = pad_rows(rows, size)
    return HeavyRows(rows, problem.counts[rows], own, weights)


def _keeps_means(problem: Problem, prepared: PreparedScheme) -> bool:
    """Whether every replicate has the fit's level means, so that only the border's part changes."""
    design = problem.design
    is_plain = design.n_levels and not design.predictor_shape and not problem.penalties
    return bool(is_plain) and prepared.draws_whole(design.level_codes())


def _greatest_share(solved: SolvedProblem, rows: np.ndarray) -> float:
    """The most that these rows hold of the border's curvature, in any direction."""
    problem, curvature = solved.problem, solved.free_curvature
    own = problem.design.take(rows).gram(weighted(problem.shares, solved.row_curvature)[rows])
    shares = np.linalg.solve(curvature.inverse, curvature.sandwich(own).inner.corner)
    return np.abs(np.linalg.eigvals(shares)).max()


def _unit_hessians(X: np.ndarray, weights: np.ndarray, units: np.ndarray, size: int) -> np.ndarray:
    weighted = X * weights[:, None].astype(X.dtype)
    hessians = np.zeros((size, X.shape[1], X.shape[1]), X.dtype)
    if units.max() + 1 == len(X):
        hessians[units] = weighted[:, :, None] * X[:, None, :]
    else:
        members = np.split(np.argsort(units), np.cumsum(np.bincount(units))[:-1])
        hessians[: len(members)] = [weighted[inside].T @ X[inside] for inside in members]
    return hessians
