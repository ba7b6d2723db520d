"""Solves replicates: the fast program first, safer ones for its stragglers, then a diagnosis."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg import draws
from jaxreg.backend import pad_rows
from jaxreg.inference.binding import binding
from jaxreg.inference.separation import Directions, saturation, unpinned
from jaxreg.resampling import programs, stages
from jaxreg.resampling.batches import Job, Progress, progress_bar, run_job
from jaxreg.resampling.devices import from_all_processes
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.programs import Lanes, Solved
from jaxreg.resampling.schemes import Draw, Scheme
from jaxreg.threads import in_parallel, one_blas_thread

STATUSES = ("ok", "separated", "not identified", "not converged")
OK, SEPARATED, NOT_IDENTIFIED, NOT_CONVERGED = range(4)
SLAB_CELLS = 500_000


class Flaw(NamedTuple):
    """The directions that one replicate's rows leave open."""

    absent: Directions
    """No row that was drawn changes in these."""
    flat: Directions
    """Those, and the ones in which the loss falls for ever."""
    drift: np.ndarray
    """Which way the coefficients were going in them."""


class Refits(NamedTuple):
    coef: np.ndarray
    """Working coefficients, shape (replicates, coefficients). Meaningless along a flaw."""
    status: np.ndarray
    flaws: dict[int, Flaw]

    def mark(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Put NaN or an infinity where `values`, which are `coef @ rows.T`, have no estimate."""
        values[self.status == NOT_CONVERGED] = np.nan
        for i, flaw in self.flaws.items():
            runs = flaw.flat.moves(rows)
            values[i, runs] = np.copysign(np.inf, rows[runs] @ flaw.drift)
            values[i, flaw.absent.moves(rows)] = np.nan
        return values

    def followed_by(self, more: "Refits") -> "Refits":
        flaws = self.flaws | {i + len(self.status): flaw for i, flaw in more.flaws.items()}
        return Refits(np.vstack([self.coef, more.coef]), np.r_[self.status, more.status], flaws)


@one_blas_thread()
def refit(frame: Frame, seed: int, indices: np.ndarray, devices: Sequence[jax.Device]) -> Refits:
    """The replicates with these indices, a slab at a time so that only the result takes memory."""
    n, p = len(indices), frame.estimate.problem.n_coef
    found = Refits(np.empty((n, p)), np.empty(n, np.int8), {})
    with progress_bar(n // jax.process_count()) as tick:
        for slab in slabs(n, p):
            part = _refit_slab(frame, draws.streams(seed, indices[slab]), devices, tick)
            found.coef[slab], found.status[slab] = part.coef, part.status
            found.flaws.update({slab.start + i: flaw for i, flaw in part.flaws.items()})
    return found


def slabs(n: int, width: int) -> list[slice]:
    size = max(16384, SLAB_CELLS // width // 16384 * 16384)
    return [slice(first, first + size) for first in range(0, n, size)]


def _refit_slab(
    frame: Frame, streams: np.ndarray, devices: Sequence[jax.Device], tick: Progress
) -> Refits:
    """Each of several hosts solves a share, and gets all."""
    mine = np.array_split(streams, jax.process_count())[jax.process_index()]
    local = _solve_locally(frame, mine, devices, tick)
    table = np.vstack(from_all_processes(local))
    p = frame.estimate.problem.n_coef
    coef, settled = frame.coefficients(table[:, :p]), frame.coefficients(table[:, p:-2])
    converged, doubtful = table[:, -2] > 0, table[:, -1] > 0
    status, flaws = np.where(converged, OK, NOT_CONVERGED).astype(np.int8), {}
    suspects = np.flatnonzero(doubtful | ~converged).tolist()
    diagnoses = list(in_parallel(lambda i: _diagnose(frame, streams[i], settled[i]), suspects))
    for i, flaw in zip(suspects, diagnoses):
        if flaw:
            separated = flaw.flat.vectors.shape[1] > flaw.absent.vectors.shape[1]
            status[i], flaws[i] = SEPARATED if separated else NOT_IDENTIFIED, flaw
            coef[i] = settled[i] if converged[i] or separated else np.nan
    return Refits(coef, status, flaws)


def at_fit(frame: Frame, streams: np.ndarray) -> Lanes:
    """Lanes that start at the full fit."""
    estimate, n = frame.estimate, len(streams)
    multipliers = np.tile(estimate.outcome.solution.multipliers, (n, 1))
    return Lanes(streams, np.zeros((n, estimate.problem.n_coef)), multipliers)


def _solve_locally(
    frame: Frame, streams: np.ndarray, devices: Sequence[jax.Device], tick: Progress
) -> np.ndarray:
    """A row for each replicate: its answer, its exact minimum, converged, doubtful."""
    estimate, on_cpu = frame.estimate, devices[0].platform == "cpu"
    if not len(streams):
        return np.zeros((0, 2 * estimate.problem.n_coef + 2))
    lanes = at_fit(frame, streams)
    if estimate.outcome.descent is None:
        exact = in_stages(stages.stages(frame, on_cpu), lanes, devices, tick)
        return np.column_stack([exact.coef, exact.coef, exact.converged, exact.doubtful])
    found = in_stages(
        [stages.sgd_job(frame, on_cpu, estimate.outcome.descent)], lanes, devices, tick
    )
    # SGD stops at a finite point even under separation, so suspects are also solved exactly.
    curvature = None if estimate.band is None else stages.mean_curvature(frame)
    check = stages.exact_job(frame, on_cpu, programs.weak_hessian, curvature)
    doubtful = found.doubtful | run_job(check, lanes._replace(coef=found.coef), devices)
    settled = found.coef.copy()
    if doubtful.any():
        suspects = at_fit(frame, streams[doubtful])
        settled[doubtful] = in_stages(stages.stages(frame, on_cpu), suspects, devices).coef
    return np.column_stack([found.coef, settled, found.converged, doubtful])


def in_stages(
    jobs: Iterable[Job], lanes: Lanes, devices: Sequence[jax.Device], tick: Progress = int
) -> Solved:
    """Give each job the lanes that the one before it did not finish, from where it left them."""
    n = len(lanes.streams)
    converged, doubtful = np.zeros((2, n), bool)
    result = Solved(
        lanes.coef.copy(), lanes.multipliers.copy(), converged, doubtful, np.zeros(n, int)
    )
    pending = np.arange(n)
    for job in jobs:
        chosen = Lanes(lanes.streams[pending], result.coef[pending], result.multipliers[pending])
        found = run_job(job, chosen, devices, tick)
        usable = np.isfinite(found.coef).all(axis=1) & np.isfinite(found.multipliers).all(axis=1)
        for whole, part in zip(result, found):
            whole[pending[usable]] = part[usable]
        pending = np.flatnonzero(~result.converged)
        if not len(pending):
            break
        tick(-len(pending))  # The stragglers are not finished after all.
    tick(len(pending))
    return result


@jax.jit
def _draw(scheme: Scheme, stream: np.ndarray) -> Draw:
    return scheme.draw(stream)


def redraw(frame: Frame, stream: np.ndarray) -> Draw:
    """The counts and the response of one replicate, over the rows of the fit."""
    problem = frame.estimate.problem
    drawn = _draw(frame.plan.scheme, stream)
    given = zip(drawn, (problem.counts, problem.y))
    return Draw(*(np.array(old if new is None else new, float)[: len(old)] for new, old in given))


def _diagnose(frame: Frame, stream: np.ndarray, coef: np.ndarray) -> Flaw | None:
    estimate = frame.estimate
    counts, y = redraw(frame, stream)
    problem, present = replace(estimate.problem, counts=counts, y=y), counts > 0
    absent = flat = unpinned(problem, present)
    if estimate.band is None and problem.firth is None:
        sides = saturation(problem, problem.eta(coef), estimate.spread)
        if sides.any():
            flat = unpinned(problem, present & (sides == 0), binding(estimate, coef[None])[0])
    if not (absent.vectors.size or flat.vectors.size):
        return None
    return Flaw(absent, flat, flat.part_of(coef - estimate.coef))


def score_covariance(frame: Frame, seed: int, n: int, devices: Sequence[jax.Device]) -> np.ndarray:
    """The sandwich whose middle is the covariance of the replicates' gradients at the fit."""
    job = stages.exact_job(frame, devices[0].platform == "cpu", programs.gradient_at, None, rows=1)
    gradients = run_job(job, at_fit(frame, draws.streams(seed, np.arange(n))), devices)
    estimate = frame.estimate
    moves = np.linalg.solve(estimate.root.T, gradients.T).T @ estimate.inverse
    return np.atleast_2d(np.cov(moves, rowvar=False))


def studentizers(
    frame: Frame, seed: int, refits: Refits, rows: np.ndarray, devices: Sequence[jax.Device]
) -> tuple[np.ndarray, np.ndarray]:
    """Sandwich standard errors of `rows @ coef`: at the fit, and at each replicate."""
    estimate, groups = frame.estimate, frame.plan.alike
    method = programs.Sandwich(
        rows @ estimate.root,
        None if groups is None else pad_rows(groups, frame.size),
        frame.exact.counts,
        None if estimate.band is None else estimate.band.width,
    )
    lanes = at_fit(frame, draws.streams(seed, np.arange(len(refits.coef))))
    own = programs.sandwich_errors(frame.exact, method, lanes._replace(coef=lanes.coef[0]))
    lanes = lanes._replace(coef=np.linalg.solve(estimate.root, (refits.coef - estimate.coef).T).T)
    job = stages.exact_job(frame, devices[0].platform == "cpu", programs.replicate_errors, method)
    return np.asarray(own), run_job(job, lanes, devices)
