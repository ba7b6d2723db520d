"""Solves replicates: the fast program first, safer ones for its stragglers, then a diagnosis."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxreg import draws
from jaxreg.resampling import programs, stages
from jaxreg.resampling.batches import LARGEST_CHUNK, Job, Progress, progress_bar, run_job
from jaxreg.resampling.devices import from_all_processes
from jaxreg.resampling.diagnosis import Flaw, diagnose
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.programs import Lanes, Solved
from jaxreg.threads import in_parallel, one_blas_thread

STATUSES = ("ok", "separated", "not identified", "not converged")
OK, SEPARATED, NOT_IDENTIFIED, NOT_CONVERGED = range(4)
SLAB_CELLS = 500_000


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
        refitter = _Refitter(frame, devices, tick)
        for slab in slabs(n, p):
            part = refitter(draws.streams(seed, indices[slab]))
            found.coef[slab], found.status[slab] = part.coef, part.status
            found.flaws.update({slab.start + i: flaw for i, flaw in part.flaws.items()})
    return found


def slabs(n: int, width: int) -> list[slice]:
    """Ranges of replicates, each a whole number of the largest chunks."""
    size = max(LARGEST_CHUNK, SLAB_CELLS // width // LARGEST_CHUNK * LARGEST_CHUNK)
    return [slice(first, first + size) for first in range(0, n, size)]


class _Refitter:
    """Builds each job, and sends its data to the devices, once: when a replicate first needs it."""

    def __init__(self, frame: Frame, devices: Sequence[jax.Device], tick: Progress) -> None:
        self.frame, self.devices, self.tick = frame, devices, tick
        estimate, on_cpu = frame.estimate, devices[0].platform == "cpu"
        self.stages = itertools.tee(job.on(devices) for job in stages.stages(frame, on_cpu))[0]
        self.sgd = None
        # A descent cannot estimate a loss's settings, such as Huber's scale, anew.
        if estimate.outcome.descent is not None and estimate.loss.update is None:
            self.sgd = stages.sgd_job(frame, on_cpu, estimate.outcome.descent).on(devices)
            curvature = None if estimate.band is None else stages.mean_curvature(frame)
            self.check = stages.exact_job(frame, on_cpu, programs.weak_hessian, curvature).on(
                devices
            )

    def __call__(self, streams: np.ndarray) -> Refits:
        """Each of several hosts solves a share, and gets all."""
        frame, p = self.frame, self.frame.estimate.problem.n_coef
        mine = np.array_split(streams, jax.process_count())[jax.process_index()]
        table = np.vstack(
            from_all_processes(self.solve(mine) if len(mine) else np.zeros((0, 2 * p + 2)))
        )
        coef, settled = frame.coefficients(table[:, :p]), frame.coefficients(table[:, p:-2])
        converged, doubtful = table[:, -2] > 0, table[:, -1] > 0
        status, flaws = np.where(converged, OK, NOT_CONVERGED).astype(np.int8), {}
        suspects = np.flatnonzero(doubtful | ~converged).tolist()
        diagnoses = list(in_parallel(lambda i: diagnose(frame, streams[i], settled[i]), suspects))
        for i, flaw in zip(suspects, diagnoses):
            if flaw:
                status[i], flaws[i] = SEPARATED if flaw.separated else NOT_IDENTIFIED, flaw
                coef[i] = settled[i] if converged[i] or flaw.separated else np.nan
        return Refits(coef, status, flaws)

    def exactly(self, streams: np.ndarray, tick: Progress = int) -> Solved:
        return in_stages(copy.copy(self.stages), at_fit(self.frame, streams), self.devices, tick)

    def solve(self, streams: np.ndarray) -> np.ndarray:
        """A row for each replicate: its answer, its exact minimum, converged, doubtful."""
        if self.sgd is None:
            exact = self.exactly(streams, self.tick)
            return np.column_stack([exact.coef, exact.coef, exact.converged, exact.doubtful])
        lanes = at_fit(self.frame, streams)
        found = in_stages([self.sgd], lanes, self.devices, self.tick)
        # SGD stops at a finite point even under separation, so suspects are also solved exactly.
        doubtful = found.doubtful | run_job(
            self.check, lanes._replace(coef=found.coef), self.devices
        )
        settled = found.coef.copy()
        if doubtful.any():
            settled[doubtful] = self.exactly(streams[doubtful]).coef
        return np.column_stack([found.coef, settled, found.converged, doubtful])


def at_fit(frame: Frame, streams: np.ndarray) -> Lanes:
    """Lanes that start at the full fit."""
    estimate, n = frame.estimate, len(streams)
    multipliers = np.tile(estimate.outcome.solution.multipliers, (n, 1))
    return Lanes(streams, np.zeros((n, estimate.problem.n_coef)), multipliers)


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
