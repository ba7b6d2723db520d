"""Intervals from bootstrap replicates, shape (replicates, k). Limits have shape (2, k).

A failed replicate is NaN, or infinite where its direction is known. It could have been anywhere,
so it counts against both limits: with more failures than a tail holds, that limit is infinite.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from jaxreg.intervals.wald import critical
from jaxreg.runtime.backend import Array

SORT_CELLS = 10_000_000
"""Past this, columns are sorted one by one, to spare a copy of them all."""


def quantiles(replicates: np.ndarray, lower: Array, upper: Array) -> np.ndarray:
    """The `lower` and the `upper` quantile of each column, interpolated as NumPy does."""
    n, columns = len(replicates), np.arange(replicates.shape[1])
    if replicates.size > SORT_CELLS and len(columns) > 1:
        tails = np.broadcast(columns, lower, upper)
        return np.hstack([quantiles(replicates[:, [j]], low, high) for j, low, high in tails])
    ordered, unknown = np.sort(replicates, axis=0), np.isnan(replicates).sum(axis=0)

    def at(place: np.ndarray) -> np.ndarray:
        found = ordered[np.clip(place, 0, n - 1), columns]
        return np.where(place < 0, -np.inf, np.where(place >= n - unknown, np.inf, found))

    limits = []
    for place in (lower * (n - 1) - unknown, upper * (n - 1) + 0 * unknown):
        below, above = at(np.floor(place).astype(int)), at(np.ceil(place).astype(int))
        with np.errstate(invalid="ignore"):
            between = below + (place - np.floor(place)) * (above - below)
        limits.append(np.where(np.isinf(below), below, np.where(np.isinf(above), above, between)))
    return np.array(limits)


def standard_errors(replicates: np.ndarray) -> np.ndarray:
    """Over the replicates that have a finite value."""
    columns = (column[np.isfinite(column)] for column in replicates.T)
    return np.array([column.std(ddof=1) if len(column) > 1 else np.nan for column in columns])


def percentile(replicates: np.ndarray, tail: Array) -> np.ndarray:
    return quantiles(replicates, tail, 1 - tail)


def expanded_tail(tail: float, inflation: float, df: Array) -> np.ndarray:
    """The tail at which a percentile interval is as wide as a t interval, for normal data.

    Replicates have the plug-in variance, too small by `inflation`, and ignore its noise.
    """
    return ndtr(-np.sqrt(inflation) * critical(tail, df))


def basic(estimate: np.ndarray, replicates: np.ndarray, tail: float) -> np.ndarray:
    return percentile(2 * estimate - replicates, tail)


def normal(estimate: np.ndarray, replicates: np.ndarray, tail: float) -> np.ndarray:
    unknown = np.isnan(replicates)
    lost = np.array([(unknown | (replicates == side)).mean(axis=0) for side in (-np.inf, np.inf)])
    reach = np.where(lost < tail, critical((tail - lost) / (1 - lost)), np.inf)
    return estimate + np.array([[-1], [1]]) * reach * standard_errors(replicates)


def bca(
    estimate: np.ndarray, replicates: np.ndarray, tail: float, acceleration: np.ndarray
) -> np.ndarray:
    n = len(replicates)
    undecided = np.isnan(replicates) | (replicates == estimate)
    share = ((replicates < estimate).sum(axis=0) + undecided.sum(axis=0) / 2) / n
    bias = ndtri(np.clip(share, 0.5 / n, 1 - 0.5 / n))
    shifted = bias + np.array([[-1], [1]]) * critical(tail)
    return quantiles(
        replicates, *ndtr(bias + shifted / np.maximum(1 - acceleration * shifted, 1e-9))
    )


def studentized(
    estimate: np.ndarray, replicates: np.ndarray, tail: float, se: np.ndarray, their_se: np.ndarray
) -> np.ndarray:
    pivots = np.where(replicates == estimate, 0, (replicates - estimate) / their_se)
    return percentile(estimate - se * pivots, tail)


def simultaneous_tail(replicates: np.ndarray, level: float, side: str) -> float:
    """The tail at which all the columns' intervals hold at once in `level` of the replicates."""
    varied = replicates[:, standard_errors(replicates) > 0]
    if not varied.size:
        return (1 - level) / (2 if side == "both" else 1)
    ranks = np.argsort(np.argsort(varied, axis=0), axis=0)
    below = (ranks + 0.5) / len(varied)
    tails = {"both": np.minimum(below, 1 - below), "lower": below, "upper": 1 - below}[side]
    return float(np.quantile(tails.min(axis=1), 1 - level))


def simulation_error(replicates: np.ndarray, tail: Array) -> np.ndarray:
    """The standard error of each percentile limit, from having only so many replicates."""
    step = np.sqrt(tail * (1 - tail) / len(replicates))
    inner, outer = (percentile(replicates, np.clip(tail + k * step, 0, 1)) for k in (2, -2))
    return np.abs(inner - outer) / 4
