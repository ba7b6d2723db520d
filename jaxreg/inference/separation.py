"""Finds the directions in which the data do not pin the coefficients down."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.inference.cells import Partition, find_cells, is_free
from jaxreg.inference.directions import Directions
from jaxreg.inference.plateaus import is_firm, on_plateau
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.by_predictor import diagonal, main, weighted
from jaxreg.linalg.dense import CACHE_CELLS
from jaxreg.linalg.matrices import (
    Matrix,
    dense,
    has_entries,
    indicators,
    row_norms,
    scale_columns,
    scale_rows,
)
from jaxreg.strategy.choice import PERFECT_FIT
from jaxreg.strategy.conditioning import sparing_stride
from jaxreg.strategy.rank import null_space

FAR = 40
"""So far along `eta`, an exponential tail has less left than float64 can tell from nothing."""
LEVELLED_OFF = 1e-6
"""A row with less than this share of the dispersion left to gain is saturated."""
MAYBE_SATURATED = 1e-4
"""A saturated row's curvature is about what it has left to gain, so it is below this share."""
LEAST_STRIDE = 8
"""A Gram matrix of more than one row in so many costs as much as a pass over them all."""
NO_SLOPE = 1e-9
"""A slope that has fallen to this share of what it was has levelled off."""
NOISE_COLUMN = 1e-10
"""A column with less than this share of its norm on some rows is rounding error there."""
MAX_ROWS = 5_000
"""The linear program takes the rows nearest to the boundary, which are those that block it."""
REAL_GAIN = 1e-6
"""Of the linear program on unit rows: above the solver's own tolerance."""


def _far(eta: np.ndarray, side: int) -> np.ndarray:
    """Of several predictors, only the first moves."""
    moves = np.eye(1, eta.shape[1]) if eta.ndim > 1 else 1
    return eta + side * moves * (FAR + 2 * np.abs(eta))


def saturation(problem: Problem, eta: np.ndarray, dispersion: float) -> np.ndarray:
    """+1 or -1 for a row whose loss has all but levelled off in that direction for good, else 0."""
    here, sides = problem.terms(eta).value, np.zeros(len(eta))
    for side in (1, -1):
        gain = here - problem.terms(_far(eta, side)).value
        sides[(gain >= 0) & (gain * problem.weights < LEVELLED_OFF * dispersion)] = side
    return sides * (problem.counts > 0)


def escapes(solved: SolvedProblem) -> np.ndarray:
    """+1 or -1 for a row whose loss falls for ever in that direction, as a non-event's does."""
    problem, here, sides = solved.problem, solved.terms, np.zeros(len(solved.eta), np.int8)
    if solved.kinked or solved.loss.squared or problem.penalty_reads_rows:
        return sides
    if solved.loss.classes == "unordered":
        return sides
    level = NO_SLOPE * np.abs(main(here.slope))
    for side in (1, -1):
        far = problem.terms(_far(solved.eta, side))
        sides += np.int8(side) * ((far.value <= here.value) & (np.abs(main(far.slope)) <= level))
    return sides


def unpinned(
    problem: Problem, scale: np.ndarray, present: np.ndarray, pinned: np.ndarray | None = None
) -> Directions:
    """The directions that change no `present` row, no penalty and no `pinned` relation.

    `present` has the shape of `eta`.
    They are orthogonal. `scale` has the norm of each column over all the rows.
    """
    gram, n_border = problem.design.gram(diagonal(present.astype(float))), problem.design.n_border
    sizes = np.maximum(np.sqrt(gram.main_diagonal()), NOISE_COLUMN * scale)
    held = [quadratic.held() for quadratic in problem.quadratics]
    if (relations := problem.relations) is not None:
        always = relations.is_two_sided
        held.append(csr_array(relations.A[always if pinned is None else always | pinned]))
    if held:
        rows = scipy.sparse.vstack(held, "csr")
        rows = scale_rows(rows, 1 / np.maximum(row_norms(scale_columns(rows, 1 / sizes)), 1e-300))
        products = rows.T @ rows
        corner = gram.corner + dense(products[:n_border, :n_border])
        gram = replace(gram, corner=corner, diagonal=gram.diagonal + products.diagonal()[n_border:])
    null = null_space(gram, sizes[:n_border])
    vectors = csr_array(np.linalg.qr(null.vectors * scale[:, None])[0].T / scale)
    levels = indicators(n_border + null.empty_levels, problem.n_coef)
    return Directions.of(scipy.sparse.vstack([vectors, levels]), scale)


class SeparatedLevel(NamedTuple):
    """A level of a factor whose rows all lie at one limit of the response."""

    partition: Partition
    level: int
    n_rows: float
    side: int


class Separation(NamedTuple):
    directions: Directions
    levels: list[SeparatedLevel]
    """If there are any, the directions are theirs."""


def find_separation(
    optimum: SolvedProblem, partitions: Callable[[], Sequence[Partition]]
) -> Separation | None:
    """From where the exact solver stopped, the directions in which the loss falls for ever."""
    problem, minimum = optimum.problem, optimum.minimum
    exempt = problem.penalty_reads_rows or optimum.loss.squared or minimum.pilot is not None
    if minimum.method != "newton" or exempt:
        return None
    if optimum.loss.has_several:
        return _of_several(optimum, partitions)
    at_start = minimum.least_dispersion / PERFECT_FIT
    if _some_rows_pin_all(optimum, at_start):
        return None
    terms = optimum.terms
    dispersion = float(np.fmax(derivatives.dispersion(problem, terms), at_start))
    pieces = blocks(problem.n_rows, CACHE_CELLS)
    least = min(np.fmin.reduce(np.abs(terms.curvature[x]) * problem.weights[x]) for x in pieces)
    if not least < MAYBE_SATURATED * dispersion:
        return None
    sides = saturation(problem, optimum.eta, dispersion)
    if not sides.any():
        return None
    return _by_levels(optimum, partitions()) or _by_program(optimum, sides)


def _some_rows_pin_all(optimum: SolvedProblem, at_start: float) -> bool:
    """Whether a few of many dense rows, far from saturated, already leave no direction free."""
    problem = optimum.problem
    stride = sparing_stride(problem.n_rows, problem.n_coef)
    if stride < LEAST_STRIDE or not problem.design.is_dense:
        return False
    some = problem.take(slice(None, None, stride))
    terms = some.terms(some.eta(optimum.coef))
    dispersion = np.fmax(derivatives.dispersion(some, terms), at_start)
    is_curved = np.abs(terms.curvature) * some.weights >= MAYBE_SATURATED * dispersion
    return not unpinned(some, optimum.column_norms, is_curved).size


def running_directions(solved: SolvedProblem, problem: Problem, coef: np.ndarray) -> Directions:
    """For several predictors: those that no row pins, at the minimum of the fit or a replicate."""
    binds, held = solved.binding(coef[None])[0], np.zeros((0, problem.n_coef))
    if (relations := problem.relations) is not None:
        held = relations.A[binds | relations.is_two_sided]
    still = weighted(problem.counts > 0, ~on_plateau(problem, coef, held))
    return unpinned(problem, solved.column_norms, still, binds)


def _of_several(
    optimum: SolvedProblem, partitions: Callable[[], Sequence[Partition]]
) -> Separation | None:
    problem, solution = optimum.problem, optimum.minimum.solution
    if solution.converged and is_firm(problem, solution.coef, solution.curvature):
        return None
    flat = running_directions(optimum, problem, optimum.coef)
    return (_by_levels(optimum, partitions()) or Separation(flat, [])) if flat.size else None


def _by_levels(optimum: SolvedProblem, partitions: Sequence[Partition]) -> Separation | None:
    factors = [each for each in partitions if each.has_levels and not each.predictor]
    if not factors:
        return None
    counts, sides = optimum.problem.counts, escapes(optimum)
    cells = find_cells(
        optimum,
        factors,
        lambda pattern: pattern @ np.c_[counts, counts * sides],
        lambda sizes: sizes[:, 0] == np.abs(sizes[:, 1]),
    )
    if cells is None:
        return None
    n_rows, side = cells.sizes[:, 0], np.sign(cells.sizes[:, 1]).astype(int)
    free = np.flatnonzero(_free_together(optimum, cells.directions, side))
    levels = [
        SeparatedLevel(factors[cells.partition[k]], cells.level[k], n_rows[k], side[k])
        for k in free
    ]
    return Separation(cells.directions.take(free), levels) if levels else None


def _free_together(optimum: SolvedProblem, directions: Directions, sides: np.ndarray) -> np.ndarray:
    """Which cells can move to their sides, alone or with others.

    Under an order, the second of two levels without events can fall only if the first does too.
    Steps t >= 0 that no relation blocks form a cone, so each that can be positive can reach 1 in
    the same solution. A linear program finds them by maximising the sum of min(t, 1).
    """
    problem, free = optimum.problem, is_free(optimum, directions, sides)
    if (relations := problem.relations) is None or free.all() or len(free) == 1:
        return free
    from scipy.optimize import linprog

    involved = np.flatnonzero(~is_free(optimum, directions))
    directions, k = directions.take(involved), len(involved)

    def changes(rows: Matrix) -> csr_array:
        """Of each row that some step changes, without rounding error and scaled to length 1."""
        found = abs(directions.signs(rows)) * (csr_array(rows) @ directions.vectors.T)
        found = scale_columns(found[has_entries(found)], sides[involved].astype(float))
        found = scale_rows(found, 1 / row_norms(found))
        return scipy.sparse.hstack([found, found])

    held = [relations.A[relations.is_two_sided], *(each.held() for each in problem.quadratics)]
    fixed, blocking = scipy.sparse.vstack(list(map(changes, held))), changes(relations.A)
    # Each step is the sum of a part up to 1, which is rewarded, and the rest.
    best = linprog(
        np.repeat([-1.0, 0.0], k),
        *(blocking, np.zeros(blocking.shape[0])),
        *(fixed, np.zeros(fixed.shape[0])),
        bounds=[(0, 1)] * k + [(0, None)] * k,
    )
    if best.status == 0:
        free[involved] = best.x[:k] > 0.5
    return free


def _by_program(optimum: SolvedProblem, sides: np.ndarray) -> Separation | None:
    """Only saturated rows can move in such a direction. A linear program then tells separation
    from rows that are merely far out on both sides, and from a way out that a constraint blocks.
    """
    problem = optimum.problem
    flat = unpinned(problem, optimum.column_norms, (sides == 0) & (problem.counts > 0))
    if not flat.size:
        return None
    from scipy.optimize import linprog

    saturated = np.flatnonzero(sides)
    rows = problem.design.take(saturated).matrix()
    gains = scale_rows(csr_array(rows @ flat.vectors.T), sides[saturated])
    sizes = row_norms(gains)
    moving = np.flatnonzero(sizes > NO_SLOPE * sizes.max())
    moving = moving[np.argsort(np.abs(optimum.eta[saturated[moving]]))[:MAX_ROWS]]
    gains = scale_rows(gains[moving], 1 / sizes[moving])
    limits = -gains
    if (relations := problem.relations) is not None:
        blocking = relations.A[flat.moves(relations.A)] @ flat.vectors.T
        limits = scipy.sparse.vstack([limits, csr_array(blocking / row_norms(blocking)[:, None])])
    best = linprog(-gains.sum(axis=0), limits, np.zeros(limits.shape[0]), bounds=(-1, 1))
    return Separation(flat, []) if best.status == 0 and best.fun < -REAL_GAIN else None
