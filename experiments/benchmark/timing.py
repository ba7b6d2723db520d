"""How calls are timed, and how the fastest accurate peer is found."""

import contextlib
import functools
import math
import os
import resource
import statistics
import sys
import tempfile
import time
from unittest import mock

from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-12)
FINE_TOLERANCES = tuple(10.0**-k for k in range(2, 15))
LONGEST_WARM_UP = 3.0
"""Seconds that a peer may lose to imports and compilation in its first call."""
_handing_over = False


class Kept:
    """A call that keeps its last result, so that checking it takes no further run."""

    def __init__(self, call):
        self.call = call

    def __call__(self):
        self.result = None  # Two results at once would add to the peak memory.
        self.result = self.call()
        return self.result


class _Handover(Exception):
    pass


def call_of(job):
    """Run a job only as far as `ours`, and return the call that it would time."""
    global _handing_over
    _handing_over = True
    try:
        job()
    except _Handover as handover:
        return handover.args[0]
    finally:
        _handing_over = False
    raise LookupError("This job times no single call of jaxreg.")


@contextlib.contextmanager
def new_machine():
    """The processes that start inside find no compiled programs but those that they keep."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        os.environ["XDG_CACHE_HOME"] = folder
        yield


def once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm(call, seconds=1.0):
    """The median of at least three calls, and of more if they are quick."""
    times = [once(call) for _ in range(3)]
    while sum(times) < seconds:
        times.append(once(call))
    return statistics.median(times)


def ours(call):
    """For a call that this process has not yet made: its warm time, and columns for the table."""
    if _handing_over:
        raise _Handover(call)
    cold, seconds = once(call), warm(call)
    return seconds, {"warm s": figure(seconds), "cold s": figure(cold), "peak MB": peak_mb()}


def peak_mb():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (1e6 if sys.platform == "darwin" else 1e3))


def whole_machine(call, is_loop, seconds=0.3):
    """The lesser of the time with all threads and with one, which a loop can use on each core."""
    with threadpool_limits(1):
        alone = warm(call, seconds) / (CORES if is_loop else 1)
    return min(alone, warm(call, seconds))


def loosest(is_accurate):
    """The loosest tolerance that is accurate enough, or None."""
    return next((tolerance for tolerance in TOLERANCES if is_accurate(tolerance)), None)


def contenders(calls):
    """The names of the calls that take at most twice as long as the best, on one thread."""
    with threadpool_limits(1):
        times = {name: min(once(call), once(call)) for name, call in calls.items()}
    return [name for name in calls if times[name] <= 2 * min(times.values())]


def fastest(calls, is_loop):
    """The name and the time of the fastest call."""
    times = {name: whole_machine(calls[name], is_loop) for name in contenders(calls)}
    return min(times.items(), key=lambda item: item[1])


def hold_runtimes_to_one_thread():
    """For a loop of refits: threadpoolctl does not reach these, and they read this on import."""
    os.environ |= {"RAYON_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}


def race(calls, is_accurate, is_loop=False, loosest=1e-2):
    """`fastest` for slow calls, each of which takes a tolerance and gives a result to be checked.

    A call gets the loosest tolerance that is accurate. It drops out as soon as it is slower than an
    accurate one both on one thread and on all, since a tighter tolerance would only add to that.
    """

    def alone(call):
        with threadpool_limits(1):
            return once(call) / (CORES if is_loop else 1)

    best, best_seconds = "none is accurate", math.inf
    for name, call in calls.items():
        for tolerance in (t for t in FINE_TOLERANCES if t <= loosest):
            run = Kept(functools.partial(call, tolerance))
            first = {alone: alone(run)}
            if first[alone] < best_seconds and not is_accurate(run.result):
                continue
            first[once] = once(run)
            # A first call may have been slowed by imports or compilation, so it gets another go.
            lag = min(first.values()) - best_seconds
            if lag > LONGEST_WARM_UP or (lag > 0 and alone(run) > best_seconds):
                break
            if is_accurate(run.result):
                timed = min(first, key=first.get)
                seconds = statistics.median([first[timed], timed(run), timed(run)])
                best, best_seconds = min((best, best_seconds), (name, seconds), key=lambda x: x[1])
                break
    return best, best_seconds


def against(seconds, peer, peer_seconds):
    return {
        "peer": peer,
        "peer s": figure(peer_seconds),
        "times faster": figure(peer_seconds / seconds),
    }


def figure(value):
    return f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
