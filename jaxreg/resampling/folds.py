"""Cross-validation: assigns rows to folds, and solves every fold along a path of penalties."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.errors import OptionError
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.matrices import row_norms
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.preparation import PreparedScheme
from jaxreg.resampling.refit import at_fit, in_stages
from jaxreg.resampling.schemes import Folds
from jaxreg.resampling.stages import stages
from jaxreg.runtime.backend import pad_rows, padded_size

STALE = 8
"""When a strength takes this many iterations, the shared curvature is renewed."""


def spread_evenly(
    strata: np.ndarray, clusters: Sequence[np.ndarray], shares: Sequence[float], seed: int
) -> np.ndarray:
    """A random part for each row, in these `shares`, even in `strata` and with clusters whole."""
    units = _linked(clusters) if clusters else np.arange(len(strata))
    level = np.bincount(units, strata) / np.bincount(units)
    if len(level) < len(shares):
        what = "unlinked clusters" if clusters else "rows"
        raise OptionError(f"{len(level)} {what} cannot be split into {len(shares)} parts.")
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(level)), level))
    # Deal along that order: part k's turns come at even steps of 1 / share.
    sizes = np.diff(np.round(np.cumsum([0, *shares]) * len(level)).astype(int))
    if not sizes.all():
        raise OptionError(f"A share of {min(shares):g} of {len(level):,} leaves a part empty.")
    turns = np.concatenate([(np.arange(size) + random.random()) / size for size in sizes])
    part = np.empty(len(level), int)
    part[order] = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(turns)]
    return part[units]


def _linked(clusters: Sequence[np.ndarray]) -> np.ndarray:
    """Groups of rows that share no cluster of any kind with another group."""
    if len(clusters) == 1:
        return clusters[0]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    units = clusters[0]
    for codes in clusters[1:]:
        others = codes + units.max() + 1
        links = coo_array((np.ones(len(units)), (units, others)), (others.max() + 1,) * 2)
        units = connected_components(links, directed=False)[1][units]
    return units


def solve_path(
    first: SolvedProblem,
    problems: Sequence[Problem],
    fold: np.ndarray,
    left_out: Sequence[int],
    devices: Sequence[jax.Device],
) -> np.ndarray:
    """Working coefficients, shape (problems, lanes, p), with NaN where a lane did not converge.

    Each lane lacks the fold that `left_out` has for it, so one past the last has all the rows.
    `first` is the fit of the first problem. The others differ from it in their penalties alone.
    """
    n_lanes, size, counts = len(left_out), padded_size(len(fold)), first.problem.counts
    frequency = pad_rows(counts.astype("u1" if counts.max() < 256 else float), size, 0)
    folds = Folds(pad_rows(fold, size, dtype=np.int32), frequency)
    local = LocalProblem(first, PreparedScheme("folds", "folds", folds)).on(devices)
    lanes, found = at_fit(local, np.array(left_out, np.uint64)), list[np.ndarray]()
    shape, relations = first.minimum.shape, first.problem.relations
    may_leap = shape.convex and shape.everywhere and not (relations and relations.n_constraints)
    for problem in problems:
        jobs = stages(local, devices[0].platform == "cpu", problem)
        # A chunk is a power of two, so this is the least that holds all the lanes.
        jobs = (job._replace(cpu_lanes=2 * n_lanes - 1) for job in jobs)
        start = lanes
        if may_leap and len(found) >= 3:
            last = map(local.coordinates.inner_point, found[-3:])
            start = lanes._replace(coef=lanes.coef + _next_move(*last))
        solution = in_stages(jobs, start, devices[:1]).solution
        converged = solution.converged[:, None]
        # A lane that failed starts again from its last fit.
        lanes = lanes._replace(
            coef=np.where(converged, solution.coef, lanes.coef),
            multipliers=np.where(converged, solution.multipliers, lanes.multipliers),
        )
        coef = local.coordinates.outer_point(lanes.coef)
        found.append(np.where(converged, coef, np.nan))
        is_stale = (solution.iterations[solution.converged] >= STALE).any()
        if is_stale and first.minimum.method != "interior":
            here = first.minimum.solution._replace(coef=coef[-1])
            renewed = first.at(problem, first.minimum._replace(solution=here))
            local = LocalProblem(renewed, local.prepared).on(devices)
            lanes = lanes._replace(coef=local.coordinates.inner_point(coef))
    return np.array(found)


def _next_move(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """For each lane, its last move again, shrunk as the last one was. It halves a lasso's steps."""
    before, last = second - first, third - second
    return np.nan_to_num(np.minimum(row_norms(last) / row_norms(before), 1)[:, None] * last)
