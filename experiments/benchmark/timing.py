"""How calls are timed, and how the fastest accurate peer is found."""

import os
import resource
import statistics
import sys
import time

from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8, 1e-10, 1e-12)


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


def against(seconds, peer, peer_seconds):
    return {
        "peer": peer,
        "peer s": figure(peer_seconds),
        "times faster": figure(peer_seconds / seconds),
    }


def figure(value):
    return f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
