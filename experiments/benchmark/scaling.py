"""The large tariff's peak memory, and how its time grows with the rows and with the zones."""

import functools
from itertools import pairwise

from experiments.benchmark import exact, factor_data, timing

REPLICATES = 128
"""Enough for every core to have whole chunks, which is what sets the memory."""
SLOW = 2.0
"""A call of more seconds than this is timed once more, and not three times."""


def jobs(seed):
    rows = factor_data.LARGE_ROWS
    series = {
        "rows: 2,000,000 and 20,000,000": ([(2_000_000, 2000), (20_000_000, 2000)], REPLICATES),
        "zones: 200, 2,000 and 20,000": ([(rows, 200), (rows, 2000), (rows, 20_000)], REPLICATES),
        "zones: 100,000 and 1,000,000": ([(2_000_000, 100_000), (2_000_000, 1_000_000)], 0),
    }
    return {name: functools.partial(growth, *series[name]) for name in series}


def seconds_of(call):
    first = timing.once(call)
    return timing.once(call) if first > SLOW else timing.warm(call, 0)


def measure(rows, zones, replicates):
    """The sizes rise, so the process's peak so far is that of this one. It includes the data."""
    tariff = factor_data.large(rows, zones)
    run = timing.Kept(tariff.fit)
    times = [seconds_of(lambda: run().se)]
    if replicates:
        times.append(seconds_of(lambda: run.result.bootstrap(replicates).replicates))
    peak = timing.peak_mb()
    allowed = (4 * 8 * tariff.frame.size + 8 * (replicates + 2) * len(tariff.terms)) / 1e6 + 1000
    score = exact.largest_score(tariff, run.result.coef[tariff.terms].to_numpy())
    return times, f"{peak:,} of {allowed:,.0f}", score


def growth(shapes, replicates):
    times, peaks, scores = zip(*(measure(*shape, replicates) for shape in shapes))
    row = {}
    for job, series in zip(("fit with errors", f"{replicates} replicates"), zip(*times)):
        row[f"{job}, s"] = ", ".join(map(timing.figure, series))
        row[f"{job}, growth"] = ", ".join(f"{b / a:.1f}x" for a, b in pairwise(series))
    return row | {"peak MB of allowed": "; ".join(peaks), "largest score": f"{max(scores):.0e}"}
