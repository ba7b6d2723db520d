"""Intervals for the differences between two models' metrics on the same rows.

A percentile bootstrap alone covers far too little with few clusters or few events. So each interval
is the smallest that holds two others: a t interval with the jackknife's standard error, and the
percentile interval at the tail that matches that t, which follows any skewness.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from jaxreg.inference.sandwiches import crossed
from jaxreg.intervals.replicated import standard_errors
from jaxreg.intervals.wald import critical
from jaxreg.model.held_out import SharedRows
from jaxreg.model.metrics import Metrics
from jaxreg.runtime.threads import in_parallel

LANES = 16
"""So many replicates are measured by one product."""
BETWEEN_0_AND_1 = ("auc", "ks", "brier")
LEAST_KS_ERROR = 0.5
"""In steps of one event. The replicates of a few events may all agree, yet the next one differ."""


class Spread(NamedTuple):
    variance: float
    df: float


class Units(NamedTuple):
    """What is independent: clusters, or else single occurrences of rows."""

    weights: csr_array
    """Each unit's part of the weights of the rows, shape (units, rows)."""
    counts: np.ndarray
    """How many units there are like each."""

    @classmethod
    def of(cls, rows: SharedRows, clusters: np.ndarray | None) -> "Units":
        places = np.arange(len(rows.weights))
        if clusters is None:
            return cls(csr_array((rows.weights, (places, places))), rows.frequency)
        weights = csr_array((rows.weights * rows.frequency, (clusters, places)))
        return cls(weights, np.ones(weights.shape[0]))

    @property
    def effective(self) -> float:
        """Kish's effective number, which is smaller the more their sizes differ."""
        sizes = self.weights.sum(axis=1)
        return float((self.counts @ sizes) ** 2 / (self.counts @ sizes**2))

    def jackknife(self, changes: np.ndarray) -> Spread:
        """From the change that leaving out each unit makes.

        The degrees of freedom are Satterthwaite's, 2 V**2 / var(V), for the sum of squares V. They
        are few where few units, such as the events, make up most of V.
        """
        n = self.counts.sum()
        squares = (changes - self.counts @ changes / n) ** 2
        total = self.counts @ squares
        df = 2 * total**2 / (self.counts @ (squares - total / n) ** 2)
        return Spread(total * (n - 1) / n, max(np.fmin(df, self.effective - 1), 1))


@np.errstate(divide="ignore", invalid="ignore")
def intervals(
    rows: SharedRows,
    metrics: Mapping[str, Metrics],
    differences: Mapping[tuple[str, str], float],
    tail: float,
    n_replicates: int,
    seed: int,
) -> np.ndarray:
    """Limits of shape (differences, 2), for each (model, metric) against the first model."""
    pairs, estimates = list(differences), np.array(list(differences.values()))
    gaps = _replicates(rows, metrics, pairs, n_replicates, seed)
    spreads = _spreads(rows, metrics, [pair for pair in pairs if pair[1] != "ks"])
    resampled = dict(zip(pairs, standard_errors(gaps)))
    found = np.empty((len(pairs), 2))
    for j, (name, metric) in enumerate(pairs):
        variance, df = spreads[name, "auc" if metric == "ks" else metric]
        se = np.sqrt(variance)
        if metric == "ks" and se > 0:
            # The jackknife fails for a maximum. The AUC shows by how much replicates fall short.
            se = resampled[name, "ks"] * np.fmax(se / resampled[name, "auc"], 1)
            se = np.fmax(se, LEAST_KS_ERROR / _rarer_outcomes(rows))
        most = 1 if metric in BETWEEN_0_AND_1 else np.inf
        if not np.isfinite(se):
            found[j] = -most, most
            continue
        ends = estimates[j] + np.array([-se, se]) * critical(tail, df)
        if len(finite := gaps[np.isfinite(gaps[:, j]), j]):
            wider = ndtr(-critical(tail, df))
            ends = np.r_[ends, np.quantile(finite, [wider, 1 - wider])]
        found[j] = np.clip([ends.min(), ends.max()], -most, most)
    return np.where(np.isnan(estimates)[:, None], np.nan, found)


def _rarer_outcomes(rows: SharedRows) -> float:
    event = next(iter(rows.scores.values()))["event"].to_numpy(float)
    return min(rows.frequency @ event, rows.frequency @ (1 - event))


def _spreads(
    rows: SharedRows, metrics: Mapping[str, Metrics], pairs: list[tuple[str, str]]
) -> dict[tuple[str, str], Spread]:
    reference, weights = next(iter(metrics)), rows.weights * rows.frequency

    def by(clusters: np.ndarray | None) -> list[Spread]:
        units = Units.of(rows, clusters)
        changes = {name: each.changes(weights, units.weights) for name, each in metrics.items()}
        return [units.jackknife(changes[name][m] - changes[reference][m]) for name, m in pairs]

    if len(rows.clusters) < 2:
        return dict(zip(pairs, by(next(iter(rows.clusters), None))))
    found = {}
    for pair, first, second, both in zip(
        pairs, *map(by, [*rows.clusters, crossed(*rows.clusters)])
    ):
        # The two-way sum can fall below either of its parts, which is only noise.
        two_way = first.variance + second.variance - both.variance
        variance = np.max([two_way, first.variance, second.variance])
        found[pair] = Spread(variance, min(first.df, second.df))
    return found


def _replicates(
    rows: SharedRows,
    metrics: Mapping[str, Metrics],
    pairs: list[tuple[str, str]],
    n_replicates: int,
    seed: int,
) -> np.ndarray:
    """Differences of shape (replicates, pairs). Of two kinds of cluster, the fewer are drawn."""
    reference, clusters = next(iter(metrics)), next(iter(rows.clusters), None)

    @np.errstate(divide="ignore", invalid="ignore")
    def chunk(random: np.random.Generator) -> np.ndarray:
        weights = _counts(rows.frequency, clusters, random) * rows.weights[:, None]
        found = {name: measure(weights) for name, measure in metrics.items()}
        return np.column_stack([found[name][m] - found[reference][m] for name, m in pairs])

    generators = np.random.default_rng(seed).spawn(-(-n_replicates // LANES))
    return np.vstack(list(in_parallel(chunk, generators)))[:n_replicates]


def _counts(
    frequency: np.ndarray, clusters: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """Row counts of shape (rows, LANES), from resampling the clusters or else the units."""
    if clusters is None and (frequency != 1).any():
        return random.multinomial(round(frequency.sum()), frequency / frequency.sum(), LANES).T
    n = len(frequency) if clusters is None else clusters.max() + 1
    counts = np.array(
        [np.bincount(random.integers(n, size=n), minlength=n) for _ in range(LANES)], np.uint8
    )
    return counts.T.copy() if clusters is None else counts.T[clusters] * frequency[:, None]
