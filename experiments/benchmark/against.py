"""Times jaxreg's side of each job in two checkouts. Two processes take turns, so that a change in
the machine's speed falls on both."""

import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from experiments.benchmark import data, sections, timing

ENOUGH_TURNS = 3
_prepared = {}
"""In a worker, the call that is being timed."""


def rows(section, seed, only, other, seconds):
    """A row for each job. Its turns take at least a tenth of `seconds`, and stop once past them."""
    with _worker(data.ROOT) as here, _worker(other) as there:
        for name in (name for name in sections.calls_of(section, seed) if only in name):
            yield sections.row_of(name, _compare, (here, there), section, seed, name, seconds)


def _compare(workers, section, seed, name, seconds):
    preparing = [worker.submit(_prepare, section, seed, name) for worker in workers]
    for future in preparing:
        future.result()
    times, spent = {worker: [] for worker in workers}, 0
    order, turns = list(workers), 0
    while spent < seconds and (turns < ENOUGH_TURNS or spent < seconds / 10):
        for worker in order:
            times[worker].append(worker.submit(_time).result())
        order, turns, spent = order[::-1], turns + 1, sum(map(sum, times.values()))
    here, there = map(statistics.median, times.values())
    return {
        "this s": timing.figure(here),
        "other s": timing.figure(there),
        "this / other": f"{here / there:.2f}",
        "turns": turns,
    }


@contextlib.contextmanager
def _worker(checkout):
    """A process with this benchmark and that checkout's jaxreg, which a link sets apart."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jaxreg").symlink_to(Path(checkout, "jaxreg").resolve(strict=True))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use, [folder]) as pool:
            yield pool


def _use(folder):
    sys.path.insert(0, folder)
    # For the processes that a job starts. A safe path keeps their own folder from coming first.
    os.environ |= {"PYTHONPATH": f"{folder}{os.pathsep}{data.ROOT}", "PYTHONSAFEPATH": "1"}
    import jaxreg

    assert Path(jaxreg.__file__).is_relative_to(folder)


def _prepare(section, seed, name):
    _prepared.clear()
    sections.silence_warnings()
    _prepared["call"] = sections.calls_of(section, seed)[name]()
    _time()


def _time():
    return timing.once(_prepared["call"])
