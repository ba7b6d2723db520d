"""Limits for new outcomes: quantiles of their family, mixed over what `eta` might be."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from jaxreg.linalg.blocks import blocks
from jaxreg.losses.samplers import Distribution

REACH = 5.0
"""The nodes of the trapezoid rule go so many standard errors of a normal to each side."""
LEAST_NODES, MOST_NODES = 5, 1280
"""On each side. They must lie closer together than the outcomes are spread."""
PRECISION = 1e-6
"""The relative error of a limit that is not a count."""
TINY = 1e-100
"""A limit below this is zero."""
BEYOND = 100
"""Simulated outcomes in each tail, whose probability is then right to about a tenth of itself."""
MOST_DRAWS = 1_000_000
RUN_CELLS = 2_000_000
"""Rows times nodes, or times draws, at a time."""


class Mixture(NamedTuple):
    """Each row's `eta` has a t distribution. The arrays have shape (rows,)."""

    eta: np.ndarray
    se: np.ndarray
    df: float
    dispersion: np.ndarray
    means: Callable[[np.ndarray], np.ndarray]

    def _means_at(self, shares: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """At these quantiles of `eta`, shape (quantiles, rows)."""
        return self.means(self.eta[rows] + np.outer(stdtrit(self.df, shares), self.se[rows]))

    def limits(self, family: Distribution, settings: Mapping, tail: float) -> np.ndarray:
        """Shape (2, rows)."""
        low, mean, high = self._means_at(ndtr(np.array([-2.0, 0, 2])), slice(None))
        spread = np.sqrt(self.dispersion * family.variance(mean, **settings))
        needed = np.divide(np.abs(high - low) / 2, spread, np.ones(len(mean)), where=spread > 0)
        doublings = np.ceil(np.log2(np.clip(needed, 1, MOST_NODES / LEAST_NODES))).astype(int)
        found = np.array([mean, mean])
        for doubling in np.unique(doublings):
            z = np.linspace(-REACH, REACH, 2 * (LEAST_NODES << doubling) + 1)
            weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
            alike = np.flatnonzero((doublings == doubling) & (self.dispersion > 0))
            for rows in (alike[run] for run in blocks(len(alike), RUN_CELLS // len(z))):
                nodes = _Nodes(weights, self._means_at(ndtr(z), rows), self.dispersion[rows])
                found[:, rows] = [nodes.quantile(family, settings, p) for p in (tail, 1 - tail)]
        return found

    def simulated(self, draw: Callable[..., np.ndarray], tail: float) -> np.ndarray:
        """For a family that has only a sampler."""
        n_draws, found = min(round(BEYOND / tail), MOST_DRAWS), np.empty((2, len(self.eta)))
        for rows in blocks(len(self.eta), RUN_CELLS // n_draws):
            means = self._means_at((np.arange(n_draws) + 0.5) / n_draws, rows)
            outcomes = draw(rows.start, means, self.dispersion[rows])
            found[:, rows] = np.quantile(outcomes, [tail, 1 - tail], 0, method="inverted_cdf")
        return found


class _Nodes(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    """Shape (nodes, rows)."""
    dispersion: np.ndarray

    def quantile(self, family: Distribution, settings: Mapping, share: float) -> np.ndarray:
        """The least outcome at which the distribution function reaches `share`, by bisection."""
        unit = family.unit(self.dispersion)
        low, high = np.full(len(unit), -1.0 * family.discrete), np.full(len(unit), np.inf)
        rows, tried = np.arange(len(unit)), np.fmax(self.means[len(self.means) // 2] / unit, TINY)
        while len(rows):
            tried = np.floor(tried) if family.discrete else tried
            below = family.cdf(tried, self.means[:, rows], self.dispersion[rows], **settings)
            reached = self.weights @ below >= share
            high[rows[reached]], low[rows[~reached]] = tried[reached], tried[~reached]
            close = (
                np.maximum(1, low * np.finfo(float).eps * 4) if family.discrete else PRECISION * low
            )
            rows = np.flatnonzero((high - low > close + TINY) & (low < 1 / TINY))
            tried = np.where(np.isinf(high), 2 * low + family.discrete, (low + high) / 2)[rows]
        return high * unit
