"""Intervals from bootstrap replicates, shape (replicates, k). Limits have shape (2, k).

A failed replicate is NaN, or infinite where its direction is known. It could have been anywhere,
so it counts against both limits: with more failures than a tail holds, that limit is infinite.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from jaxreg.intervals.wald import critical
from jaxreg.runtime.backend import Array

Interval = Callable[[Array], np.ndarray]
"""The limits, given the probability with which each may miss: one for all, or one a column."""
HALVINGS, FURTHEST = 36, 37.0
"""The search for a p-value is over normal scores, as far as float64 has tails, to nine decimals."""


class Ordered:
    """Replicates, sorted once for any number of quantiles."""

    def __init__(self, replicates: np.ndarray) -> None:
        self.values, self.unknown = np.sort(replicates, axis=0), np.isnan(replicates).sum(axis=0)

    def _at(self, place: np.ndarray) -> np.ndarray:
        n, k = self.values.shape
        found = self.values[np.clip(place, 0, n - 1), np.arange(k)]
        return np.where(place < 0, -np.inf, np.where(place >= n - self.unknown, np.inf, found))

    def _between(self, place: np.ndarray) -> np.ndarray:
        below, above = self._at(np.floor(place).astype(int)), self._at(np.ceil(place).astype(int))
        with np.errstate(invalid="ignore"):
            between = below + (place - np.floor(place)) * (above - below)
        return np.where(np.isinf(below), below, np.where(np.isinf(above), above, between))

    def quantiles(self, lower: Array, upper: Array) -> np.ndarray:
        """The `lower` and the `upper` quantile of each column, interpolated as NumPy does."""
        last, unknown = len(self.values) - 1, self.unknown
        return self._between(np.array([lower * last - unknown, upper * last + 0 * unknown]))

    def percentile(self, tail: Array) -> np.ndarray:
        return self.quantiles(tail, 1 - tail)

    def median(self) -> np.ndarray:
        return self._between((len(self.values) - 1 - self.unknown) / 2)


def standard_errors(replicates: np.ndarray) -> np.ndarray:
    """Over the replicates that have a finite value."""
    columns = (column[np.isfinite(column)] for column in replicates.T)
    return np.array([column.std(ddof=1) if len(column) > 1 else np.nan for column in columns])


def percentile(replicates: np.ndarray, tail: Array) -> np.ndarray:
    return Ordered(replicates).percentile(tail)


def recentred(centre: np.ndarray, replicates: np.ndarray) -> Interval:
    """The percentile interval, moved so that its median is at `centre`.

    Replicates are biased from the estimate as that is from the truth, so left where they are they
    would double the bias. Past the last replicate, a side grows as a normal one would.
    """
    ordered = Ordered(replicates)
    median = np.where(np.isfinite(median := ordered.median()), median, centre)
    last = min(1 / len(replicates), 0.25)

    def interval(tail: Array) -> np.ndarray:
        growth = np.maximum(ndtri(tail) / ndtri(last), 1)
        return centre + (ordered.percentile(np.maximum(tail, last)) - median) * growth

    return interval


def basic(estimate: np.ndarray, replicates: np.ndarray) -> Interval:
    return Ordered(2 * estimate - replicates).percentile


def normal(estimate: np.ndarray, replicates: np.ndarray) -> Interval:
    unknown, errors = np.isnan(replicates), standard_errors(replicates)
    lost = np.array([(unknown | (replicates == side)).mean(axis=0) for side in (-np.inf, np.inf)])

    def interval(tail: Array) -> np.ndarray:
        reach = np.where(lost < tail, critical((tail - lost) / (1 - lost)), np.inf)
        return estimate + np.array([[-1], [1]]) * reach * errors

    return interval


def bca(estimate: np.ndarray, replicates: np.ndarray, acceleration: np.ndarray) -> Interval:
    n, ordered = len(replicates), Ordered(replicates)
    undecided = np.isnan(replicates) | (replicates == estimate)
    share = ((replicates < estimate).sum(axis=0) + undecided.sum(axis=0) / 2) / n
    bias = ndtri(np.clip(share, 0.5 / n, 1 - 0.5 / n))

    def interval(tail: Array) -> np.ndarray:
        shifted = bias + np.array([[-1], [1]]) * critical(tail)
        return ordered.quantiles(
            *ndtr(bias + shifted / np.maximum(1 - acceleration * shifted, 1e-9))
        )

    return interval


def studentized(
    estimate: np.ndarray, replicates: np.ndarray, se: np.ndarray, their_se: np.ndarray
) -> Interval:
    pivots = np.where(replicates == estimate, 0, (replicates - estimate) / their_se)
    return Ordered(estimate - se * pivots).percentile


def p_values(interval: Interval) -> np.ndarray:
    """Twice the least tail at which each interval leaves out zero, by bisection."""
    low, high = np.zeros(1), np.full(1, FURTHEST)
    for _ in range(HALVINGS):
        lower, upper = interval(ndtr(-(middle := (low + high) / 2)))
        leaves_out = (lower > 0) | (upper < 0)
        low, high = np.where(leaves_out, middle, low), np.where(leaves_out, high, middle)
    return 2 * ndtr(-low)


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
    ordered = Ordered(replicates)
    inner, outer = (ordered.percentile(np.clip(tail + k * step, 0, 1)) for k in (2, -2))
    return np.abs(inner - outer) / 4
