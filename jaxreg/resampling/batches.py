"""Runs a compiled program over many lanes, in chunks that fit in memory, on all the devices."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.errors import DeviceError
from jaxreg.runtime.backend import pad_rows
from jaxreg.runtime.devices import memory_budget
from jaxreg.runtime.threads import cpu_cores, in_parallel

Progress = Callable[[int], Any]
LARGEST_CHUNK = 16384
PROGRESS_DELAY = 1.0
"""Seconds before a progress bar appears."""


def no_progress(count: int) -> None:
    pass


class Job(NamedTuple):
    program: Callable[[Any, Any], Any]
    """Takes `shared` and a chunk of lanes, and returns arrays with one entry a lane."""
    shared: Any
    lane_bytes: int
    cpu_lanes: int
    """The chunk that is fastest on a CPU, where cache matters more than memory."""
    n_cells: int = 0
    """Of the design."""
    copies: Sequence[Any] = ()
    """Of `shared`, on each device."""

    def on(self, devices: Sequence[jax.Device]) -> "Job":
        return self._replace(copies=[jax.device_put(self.shared, device) for device in devices])


def run_job(
    job: Job, lanes: Any, devices: Sequence[jax.Device], progress: Progress = no_progress
) -> Any:
    """The program's results for all the lanes, as NumPy arrays."""
    n = len(jax.tree.leaves(lanes)[0])
    shared = job.copies or job.on(devices).copies
    room = max(1, memory_budget(devices[0], job.n_cells) // job.lane_bytes)
    if devices[0].platform == "cpu":
        # XLA runs most of a chunk on one core, so each core gets a chunk of its own. The size
        # does not depend on n, so a replicate is the same to the last bit in a longer run.
        size = power_of_two(min(job.cpu_lanes, max(1, room // 2)))
        workers = max(len(devices), min(cpu_cores(), room // size))
    else:
        size, workers = (
            power_of_two(min(room, 2 * -(-n // len(devices)) - 1, LARGEST_CHUNK)),
            len(devices),
        )
    while True:
        try:
            return _run_chunks(job.program, shared, lanes, size, workers, progress)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if size == 1:
                raise DeviceError(f"One replicate does not fit in {devices[0]}'s memory.") from None
            size //= 2


def power_of_two(most: int) -> int:
    return 1 << (int(most).bit_length() - 1)


def _run_chunks(
    program: Callable[[Any, Any], Any],
    shared: Sequence[Any],
    lanes: Any,
    size: int,
    workers: int,
    progress: Progress,
) -> Any:
    n = len(jax.tree.leaves(lanes)[0])

    def run_chunk(first: int) -> Any:
        count = min(size, n - first)
        chunk = jax.tree.map(lambda array: pad_rows(array[first : first + size], size), lanes)
        result = program(shared[first // size % len(shared)], chunk)
        result = jax.tree.map(lambda array: np.asarray(array)[:count], result)
        progress(count)
        return result

    results = in_parallel(run_chunk, range(0, n, size), workers)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@contextmanager
def progress_bar(total: int) -> Iterator[Progress]:
    """A function to call with each count of finished lanes. Only a long run on a terminal shows."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield no_progress
        return
    from tqdm import tqdm

    with tqdm(
        total=total, desc="bootstrap", unit=" replicates", delay=PROGRESS_DELAY, leave=False
    ) as bar:
        yield bar.update
