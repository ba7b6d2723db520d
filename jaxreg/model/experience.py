"""Actual against expected outcomes in the bins of a column, with an interval for the actual."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, ndtr

from jaxreg.intervals.wald import critical
from jaxreg.linalg.matrices import indicators
from jaxreg.model.bins import Bins
from jaxreg.model.held_out import SharedRows
from jaxreg.model.metrics import classes_of, predicted
from jaxreg.model.segments import Tables
from jaxreg.model.uncertainty import Spread, Units, combined, groupings

COLUMNS = ("rows", "exposure", "expected", "actual", "lower", "upper", "ratio")


class Experience:
    """The outcomes of one model's rows, ready to be summed by any bins."""

    def __init__(self, rows: SharedRows, tail: float) -> None:
        table, self.rows, self.tail = rows.table, rows, tail
        self.is_share = "probability" in table
        self.y = table["event" if self.is_share else "y"].to_numpy(float)
        self.mean = table["probability" if self.is_share else "mean"].to_numpy(float)
        self.exposure = np.asarray(table.get("exposure", np.ones(len(table))), float)
        self.is_positive = bool((self.is_share or "exposure" in table) and self.y.min() >= 0)
        self.units = groupings(rows)

    def by(self, codes: np.ndarray, labels: list[str]) -> pd.DataFrame:
        """A row for each bin that has any. `actual` and `expected` are for an exposure of 1."""
        n_bins, y, mean = len(labels), self.y, self.mean
        exposure, expected, actual = (
            self._sums(codes, n_bins, x) for x in (self.exposure, mean, y)
        )
        if self.is_positive:
            limits = self._gamma_limits(codes, n_bins, y, mean)
        else:
            variance, df = self._spread(
                codes, n_bins, y - mean - ((actual - expected) / exposure)[codes]
            )
            half = np.fmin(critical(self.tail, df) * np.sqrt(variance), np.inf)
            limits = actual + np.array([[-1], [1]]) * half
        if self.is_share:
            of_others = exposure - self._gamma_limits(codes, n_bins, 1 - y, 1 - mean)[::-1]
            limits = np.where(2 * actual <= exposure, limits, of_others).clip(0, exposure)
        counts = np.bincount(codes, self.rows.frequency, n_bins).round().astype(int)
        rates = np.array([expected, actual, *limits]) / exposure
        ratio = actual / expected if self.is_positive else np.nan
        table = pd.DataFrame(dict(zip(COLUMNS, [counts, exposure, *rates, ratio])), labels)
        return table[exposure > 0]

    def _sums(self, codes: np.ndarray, n_bins: int, values: np.ndarray) -> np.ndarray:
        return np.bincount(codes, self.rows.totals * values, n_bins)

    def _spread(self, codes: np.ndarray, n_bins: int, residuals: np.ndarray) -> Spread:
        return combined([_spread(units, codes, n_bins, residuals) for units in self.units])

    def _gamma_limits(
        self, codes: np.ndarray, n_bins: int, y: np.ndarray, mean: np.ndarray
    ) -> np.ndarray:
        """Fay and Feuer's (1997) for each total. The upper allows for one more event than was seen.

        For Poisson counts they are about the exact limits, so they hold in a bin with no event.
        """
        total, expected = (self._sums(codes, n_bins, x) for x in (y, mean))
        variance, df = self._spread(
            codes, n_bins, y - np.nan_to_num(total / expected)[codes] * mean
        )
        sizes, frequency = self.rows.weights * (y if y.any() else 1), self.rows.frequency
        event = frequency @ sizes**2 / (frequency @ sizes) * (y.min() == 0 or self.is_share)
        tail = ndtr(-critical(self.tail, df))
        lower = _gamma_quantile(tail, total, variance)
        upper = _gamma_quantile(1 - tail, total + event, variance + event**2)
        return np.array([np.fmax(lower, 0), np.fmin(upper, np.inf)])


def _gamma_quantile(share: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.where(variance == 0, mean, gammaincinv(mean**2 / variance, share) * variance / mean)


def _spread(units: Units, codes: np.ndarray, n_bins: int, residuals: np.ndarray) -> Spread:
    """Of each bin's sum of residuals, which is zero. It is NaN for a bin with one unit."""
    sizes = units.weights @ indicators(codes, n_bins)
    count = units.counts @ (sizes > 0)
    effective = (units.counts @ sizes) ** 2 / (units.counts @ sizes**2)
    squares = units.counts @ (units.weights @ indicators(codes, n_bins, residuals)) ** 2
    variance = np.where(count > 1, squares * effective / (effective - 1), np.nan)
    return Spread(variance, np.maximum(effective - 1, 1))


def by_segment(
    rows: SharedRows,
    places: Mapping[Any, np.ndarray],
    bins: Mapping[str, Bins],
    codes: Mapping[str, np.ndarray],
    tail: float,
) -> tuple[Tables, Tables]:
    """For each segment: by bands of equal exposure among all the rows, and by each column."""
    score, bands, factors = predicted(rows.table), {}, {}
    tenths = Bins.of_numbers(score, rows.totals * np.asarray(rows.table.get("exposure", 1)))
    band = tenths.codes(pd.Series(score))
    for label, chosen in places.items():
        part = Experience(rows.take(chosen), tail)
        bands[label], origin = part.by(band[chosen], tenths.labels), part.rows.table.index
        if bins:
            factors[label] = pd.concat({x: part.by(codes[x][origin], bins[x].labels) for x in bins})
    return bands, factors


def by_class(
    rows: SharedRows, places: Mapping[Any, np.ndarray], *more: Any
) -> tuple[Tables, Tables]:
    """`by_segment` of the event that a row is in each class."""
    found = {
        label: by_segment(rows._replace(scores={label: scores}), places, *more)
        for label, scores in classes_of(rows.table).items()
    }

    def together(kind: int) -> Tables:
        segments = next(iter(found.values()))[kind]
        return {
            x: pd.concat({label: own[kind][x] for label, own in found.items()}) for x in segments
        }

    return together(0), together(1)
