"""The programs that suit a fit, from the fastest to the safest, each with its needs in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.interior import InteriorPoint, soften
from jaxreg.core.minimize import Solver
from jaxreg.core.newton import Accuracy, Newton, eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.secant import Secant
from jaxreg.core.smoothing import Smoothing, first_width
from jaxreg.core.streaming import Stream
from jaxreg.linalg.curvature import eliminate, factorize
from jaxreg.resampling import programs
from jaxreg.resampling.batches import Job
from jaxreg.resampling.chunk_memory import with_chunk_bytes
from jaxreg.resampling.heavy import HeavyRows
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.moments import moments_job
from jaxreg.resampling.schemes import draw_one
from jaxreg.runtime.backend import pad_rows, padded_size
from jaxreg.strategy.sgd import SGDRun

NEWTON_ACCURACY, NEWTON_ITERATIONS = 3e-4, 100
"""In standard errors, within what replicates promise; and enough to follow a tail to its end."""
SECANT_ITERATIONS, THIN_SECANT_ITERATIONS = 16, 40
"""All lanes wait for the slowest, so past this it is cheaper to finish a lane by Newton."""
NEAR_ERRORS, NEAR_ITERATIONS = 4, 40
"""A replicate moves a row's `eta` by about this many standard errors at most."""

# The model of memory, in bytes for each lane. The figures are counts of the float64 arrays of each
# size that a program holds at once.
MATRICES, VECTORS, ROW_ARRAYS = 8, 16, 14
BLOCK_CELLS, GPU_BLOCK_ROWS = 1 << 16, 1 << 16
"""Rows times lanes in a block that stays in a core's cache; the rows that fill a card."""
SAFE_CHUNK_BYTES = 4_000_000
"""A chunk of a program with a Hessian for each lane is fastest if it stays in cache."""


def stages(local: LocalProblem, on_cpu: bool, other: Problem | None = None) -> Iterator[Job]:
    """Each job is built only if the one before it left some replicates unfinished.

    With an `other` problem, the jobs take its penalties and relations, and not the fit's.
    """
    solved = local.solved
    method, convex = solved.minimum.method, solved.minimum.shape.convex

    def posed(problem: Problem) -> Problem:
        return problem if other is None else problem.with_penalties_of(other, local.coordinates)

    if method == "interior":
        yield from _interior_jobs(local, on_cpu, posed(local.exact))
        return
    if other is None and (job := moments_job(local, on_cpu)) is not None:
        yield job
    if method != "smoothing":
        if solved.band is None and not solved.problem.penalty_reads_rows:
            yield _secant_job(local, on_cpu, posed(local.fast), from_fit=other is None)
        accuracy = Accuracy(NEWTON_ACCURACY, solved.spread)
        newton = safe(local, Newton(accuracy, max_iterations=NEWTON_ITERATIONS, convex=convex))
        yield exact_job(local, on_cpu, programs.by_solver, newton, posed(local.exact))
    if not (solved.loss.exponential_family or solved.loss.has_several):
        smoothing = safe(local, Smoothing(first_width(solved.problem, solved.eta), convex), True)
        yield exact_job(local, on_cpu, programs.by_solver, smoothing, posed(local.exact))


def safe(local: LocalProblem, solver: Solver | Any, kinked: bool = False) -> programs.Safe:
    reference = programs.Reference(eliminate(local.hessian)[0], local.hessian.diagonal)
    return programs.Safe(solver, reference, _mean_curvature(local) if kinked else None)


def _mean_curvature(local: LocalProblem) -> float:
    return local.solved.problem.shares @ np.abs(local.solved.row_curvature)


def _coefficient_bytes(problem: Problem, with_edge: bool) -> int:
    design, m = problem.design, problem.n_relations
    by_level = VECTORS + 2 * m + with_edge * MATRICES // 2 * design.n_border
    return 8 * (MATRICES * (design.n_border + m) ** 2 + by_level * design.n_levels)


def _draw_bytes(local: LocalProblem) -> int:
    """A lane's draw, its transpose and its mask."""
    drawn = draw_one.eval_shape(local.prepared.scheme, np.uint64(0))
    width = 8 if drawn.counts is None else drawn.counts.dtype.itemsize
    return local.size * width * (2 if local.watch is None else 4)


def _job(
    local: LocalProblem, on_cpu: bool, program: Any, problem: Problem, method: Any, *needs: int
) -> Job:
    """`needs` are the bytes of a lane besides its draw, and the best number of lanes on a CPU."""
    shared = programs.Shared(problem, local.prepared.scheme, local.watch, method, on_cpu)
    n_cells = local.size * problem.design.row_cost
    job = Job(program, shared, needs[0] + _draw_bytes(local), needs[1], n_cells)
    return with_chunk_bytes(job, local.size)


def exact_job(
    local: LocalProblem,
    on_cpu: bool,
    program: Callable[..., Any],
    method: Any,
    problem: Problem | None = None,
    rows: int | None = None,
) -> Job:
    """A float64 job whose lanes each hold a Hessian over `rows` rows, by default all of them."""
    problem = local.exact if problem is None else problem
    copies = problem.design.row_cost * (2 if problem.penalty_reads_rows else 1)
    if not problem.design.is_dense:
        copies //= 4
    k = math.prod(problem.design.predictor_shape)
    work = 8 * (rows or local.size) * (copies + ROW_ARRAYS * k + 2 * (k * k - 1)) + 16 * local.size
    lane_bytes = work + _coefficient_bytes(problem, with_edge=True)
    lanes = int(np.clip(SAFE_CHUNK_BYTES // lane_bytes, 4 if problem.design.is_dense else 1, 64))
    return _job(local, on_cpu, program, problem, method, lane_bytes, lanes)


def _secant_job(local: LocalProblem, on_cpu: bool, problem: Problem, from_fit: bool) -> Job:
    size, design, heavy = local.size, problem.design, local.heavy
    n_rows = local.solved.problem.n_rows
    information = local.hessian + derivatives.penalty_hessian(local.fast) * -1.0
    hessian = local.hessian if from_fit else derivatives.plus_penalty_hessian(problem, information)
    if design.is_dense:
        lanes, cells = 1024 if size <= 512 and problem.n_coef <= 8 else 128, BLOCK_CELLS
    else:
        # The tables of effects and of sums must stay in cache too.
        lanes, cells = 32, BLOCK_CELLS // 2
    most = cells // lanes if on_cpu else GPU_BLOCK_ROWS
    block = size if size <= 2 * most else min(most, size & -size)
    secant = Secant(
        factorize(hessian, eigenvalue_floor(problem)),
        eliminate(hessian)[0],
        local.growth,
        local.stopping,
        Stream(np.uint32(n_rows), block, guarded=not local.solved.minimum.shape.everywhere),
        SECANT_ITERATIONS if local.watch is None else THIN_SECANT_ITERATIONS,
    )
    method = programs.Fast(secant, heavy, None if heavy is None else information, from_fit)
    lane_bytes = 24 * block * math.prod(design.predictor_shape) + _coefficient_bytes(
        problem, with_edge=heavy is not None
    )
    if isinstance(heavy, HeavyRows):
        lane_bytes += 8 * len(heavy.rows) * (heavy.design.row_cost + 2 * heavy.weights[0].size)
    if problem.kernel.estimate is not None:
        lane_bytes, lanes = lane_bytes + 32 * size, int(np.clip(4 * BLOCK_CELLS // size, 16, lanes))
    job = _job(local, on_cpu, programs.by_secant, problem, method, lane_bytes, lanes)
    return job._replace(shared=replace(job.shared, order=local.order))


def _interior_jobs(local: LocalProblem, on_cpu: bool, problem: Problem) -> Iterator[Job]:
    solved = local.solved
    slopes = np.array(solved.minimum.shape.hinge)
    method = safe(local, InteriorPoint(slopes), kinked=True)
    gram = factorize(local.hessian * (1 / _mean_curvature(local)))
    problem = replace(problem, relations=soften(problem.relations, gram, np.abs(slopes).max()))
    n, residuals = solved.problem.n_rows, solved.problem.y - solved.eta
    kept = padded_size(int(NEAR_ERRORS * np.sqrt(n * problem.n_coef)))
    if 2 * kept < n:
        errors = np.sqrt(solved.problem.design.leverage(solved.free_curvature))
        near = np.sort(np.argsort(np.abs(residuals) / errors)[:kept])
        far_slopes = np.where(residuals > 0, slopes[0], slopes[1])
        far_slopes[near] = 0
        brief = method._replace(solver=InteriorPoint(slopes, max_iterations=NEAR_ITERATIONS))
        quick = programs.NearRows(brief, near, pad_rows(far_slopes, local.size, 0))
        yield exact_job(local, on_cpu, programs.by_near_rows, quick, problem, kept)
    yield exact_job(local, on_cpu, programs.by_solver, method, problem)


def sgd_job(local: LocalProblem, on_cpu: bool, run: SGDRun) -> Job:
    """Replicates follow the fit's last plan. With a given rate that is also its first, from a
    cold start, since a warm one would shrink the errors. Variance reduction needs no such care.
    """
    plan = run.plan
    problem = local.sent.for_device(plan.coordinates, local.size, plan.dtype)
    descent = replace(plan.descent, history_size=1)
    method = programs.Stochastic(descent, plan.coordinates.within(local.coordinates))
    lane_bytes = 48 * local.size + _coefficient_bytes(problem, with_edge=False)
    return _job(local, on_cpu, programs.by_sgd, problem, method, lane_bytes, 64)
