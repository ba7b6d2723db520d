"""The programs that suit a fit, from the fastest to the safest, each with its needs in memory."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxreg.backend import pad_rows, padded_size
from jaxreg.objective.derivatives import ridge_hessian
from jaxreg.objective.problem import Problem
from jaxreg.resampling import programs
from jaxreg.resampling.batches import Job
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.plans import BLOCK_SCHEMES
from jaxreg.solvers.interior import soften
from jaxreg.solvers.newton import Accuracy
from jaxreg.solvers.sgd import Trace, course_for_replicates
from jaxreg.solvers.smoothing import first_width

NEWTON_ACCURACY = 3e-4


def stages(frame: Frame, on_cpu: bool, penalties: Problem | None = None) -> Iterator[Job]:
    """Each job is built only if the one before it left some replicates unfinished.

    With `penalties`, the jobs take the ridge and the relations of that problem, and not the fit's.
    """
    estimate = frame.estimate
    method = estimate.outcome.method
    if method == "interior":
        yield from _interior_jobs(frame, on_cpu, frame.penalized(frame.exact, penalties))
        return
    if method != "smoothing":
        suits_secant = estimate.band is None and estimate.problem.firth is None
        if suits_secant and (frame.heavy is None or frame.heavy.hessians.size):
            yield _secant_job(frame, on_cpu, frame.penalized(frame.fast, penalties))
        newton = programs.Newton(
            Accuracy(NEWTON_ACCURACY, estimate.spread), estimate.outcome.shape.convex
        )
        yield exact_job(
            frame, on_cpu, programs.by_newton, newton, frame.penalized(frame.exact, penalties)
        )
    if not estimate.loss.exponential_family:
        width = first_width(estimate.problem, estimate.eta)
        settings = programs.Smoothing(width, mean_curvature(frame), estimate.outcome.shape.convex)
        yield exact_job(
            frame, on_cpu, programs.by_smoothing, settings, frame.penalized(frame.exact, penalties)
        )


def mean_curvature(frame: Frame) -> float:
    return frame.estimate.problem.shares @ np.abs(frame.estimate.curvature)


def _small_bytes(problem: Problem) -> int:
    return 64 * (problem.n_coef + problem.n_relations) ** 2


def _draw_bytes(frame: Frame, on_cpu: bool) -> int:
    """A lane's draw and its transpose, and on a GPU the random words behind it."""
    counts_are_bytes = frame.plan.name in (
        "pairs",
        "stratified",
        "cluster",
        "poisson",
        *BLOCK_SCHEMES,
    )
    once = frame.estimate.n == len(frame.estimate.eta) and len(frame.plan.clusters) < 2
    held = frame.size * (2 if counts_are_bytes and once else 16)
    return held if on_cpu else held + 8 * max(frame.size, int(min(frame.estimate.n, 5e7)))


def exact_job(
    frame: Frame,
    on_cpu: bool,
    program: Callable[..., Any],
    method: Any,
    problem: Problem | None = None,
    rows: int | None = None,
) -> Job:
    """A float64 job whose lanes each hold a Hessian over `rows` rows, by default all of them."""
    problem = frame.exact if problem is None else problem
    work = (rows or frame.size) * 8 * (problem.n_coef * (1 if problem.firth is None else 4) + 12)
    lane_bytes = work + 16 * frame.size + _draw_bytes(frame, on_cpu) + _small_bytes(problem)
    shared = programs.Shared(problem, frame.plan.scheme, method, on_cpu)
    return Job(program, shared, lane_bytes, int(np.clip(4e6 // lane_bytes, 4, 64)))


def _secant_job(frame: Frame, on_cpu: bool, problem: Problem) -> Job:
    size, hessian = frame.size, None
    if problem.ridge and frame.fast.ridge and problem is not frame.fast:
        hessian = np.eye(problem.n_coef) + (ridge_hessian(problem) - ridge_hessian(frame.fast))
    lanes = 512 if size <= 512 and problem.n_coef <= 8 else 128
    most = 2**17 // lanes if on_cpu else 2**16
    block = size if size <= 2 * most else min(most, size & -size)
    guarded = not frame.estimate.outcome.shape.everywhere
    method = programs.Secant(
        frame.stopping, frame.heavy, hessian, block, guarded, problem is frame.fast
    )
    lane_bytes = _draw_bytes(frame, on_cpu) + 24 * block + _small_bytes(problem)
    if problem.kernel.update is not None:
        lane_bytes, lanes = lane_bytes + 32 * size, int(np.clip(2**18 // size, 16, lanes))
    shared = programs.Shared(problem, frame.plan.scheme, method, on_cpu)
    return Job(programs.by_secant, shared, lane_bytes, lanes)


def _interior_jobs(frame: Frame, on_cpu: bool, problem: Problem) -> Iterator[Job]:
    estimate = frame.estimate
    slopes, curvature = np.array(estimate.outcome.shape.hinge), mean_curvature(frame)
    relations = soften(problem.relations, curvature * np.eye(problem.n_coef), np.abs(slopes).max())
    problem = dataclasses.replace(problem, relations=relations)
    n, residuals = len(estimate.eta), estimate.problem.y - estimate.eta
    # A replicate moves each row's eta by about four standard errors at most.
    kept = padded_size(int(4 * np.sqrt(n * problem.n_coef)))
    if 2 * kept < n:
        reach = np.linalg.norm(problem.X[:n], axis=1)
        near = np.sort(np.argsort(np.abs(residuals) / reach)[:kept])
        far_slopes = np.where(residuals > 0, slopes[0], slopes[1])
        far_slopes[near] = 0
        method = programs.Interior(slopes, curvature, near, pad_rows(far_slopes, frame.size, 0))
        yield exact_job(frame, on_cpu, programs.by_interior, method, problem, kept)
    method = programs.Interior(slopes, curvature, None, None)
    yield exact_job(frame, on_cpu, programs.by_interior, method, problem)


def sgd_job(frame: Frame, on_cpu: bool, trace: Trace) -> Job:
    estimate = frame.estimate
    course = course_for_replicates(trace)
    problem = estimate.problem.recentred(course.origin, course.basis, frame.size, course.dtype)
    to_frame, shift = (
        np.linalg.solve(estimate.root, x) for x in (course.basis, course.origin - estimate.coef)
    )
    method = programs.Stochastic(course.descent, to_frame, shift)
    shared = programs.Shared(problem, frame.plan.scheme, method, on_cpu)
    lane_bytes = 48 * frame.size + _draw_bytes(frame, on_cpu) + _small_bytes(problem)
    return Job(programs.by_sgd, shared, lane_bytes, 64)
