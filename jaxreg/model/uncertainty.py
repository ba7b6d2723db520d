"""Intervals for figures of held-out rows: a model's metrics, or their differences from another's.

A percentile bootstrap alone covers far too little with few clusters or few events. So each interval
is the smallest that holds two others: a t interval with the jackknife's standard error, and the
percentile interval at the tail that matches that t, which follows any skewness.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from jaxreg.inference.sandwiches import crossed
from jaxreg.intervals.replicated import standard_errors
from jaxreg.intervals.wald import critical
from jaxreg.linalg.blocks import blocks
from jaxreg.model.held_out import SharedRows
from jaxreg.model.metrics import TOP_SHARE, Measure
from jaxreg.resampling.counts import LANES, drawn_counts
from jaxreg.resampling.preparation import counting_scheme
from jaxreg.runtime import draws
from jaxreg.runtime.backend import Array
from jaxreg.runtime.threads import in_parallel

MAX_REPLICATES = 1_000_000
RANGES = {
    **dict.fromkeys(("auc", "ks", "accuracy"), (0, 1)),
    "brier": (0, 2),
    **dict.fromkeys(("rmse", "deviance", "log_loss"), (0, np.inf)),
    "r_squared": (-np.inf, 1),
    "gini": (-1, 1),
    "lift": (0, 1 / TOP_SHARE),
}
AREA_OF = {"ks": "auc", "lift": "gini"}
"""The jackknife fails for one point of a curve. The area under it shows by how much the replicates'
error falls short."""
LEAST_RANK_ERROR = 0.5
"""In steps of one event. The replicates of a few events may all agree, yet the next one differ."""
SEEN_BIAS = 2 ** (2 / 3) - 1
"""KS is the maximum of a noisy curve, and so too high by the 2/3 power of the noise's variance.
Replicates have twice that variance, so they exceed the estimate by this share of its bias."""


class Figure(NamedTuple):
    """A metric of a model, less that of the `reference` model if there is one."""

    model: str
    metric: str
    reference: str | None = None

    def of(self, found: Mapping[str, Mapping[str, np.ndarray]]) -> np.ndarray:
        value = found[self.model][self.metric]
        return value if self.reference is None else value - found[self.reference][self.metric]

    @property
    def range(self) -> tuple[float, float]:
        low, high = RANGES.get(self.metric, (-np.inf, np.inf))
        return (low, high) if self.reference is None else (low - high, high - low)


class Segment(NamedTuple):
    """Some of the rows, with the figures that are wanted of them."""

    places: np.ndarray | slice
    rows: SharedRows
    measures: Mapping[str, Measure]
    """By model."""
    figures: Sequence[Figure]

    def values(self, weights: np.ndarray) -> np.ndarray:
        """Shape (weightings, figures), for weights of shape (rows, weightings)."""
        found = {name: measure(weights) for name, measure in self.measures.items()}
        return np.column_stack([figure.of(found) for figure in self.figures])


class Spread(NamedTuple):
    variance: Array
    df: Array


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
        weights = csr_array((rows.totals, (clusters, places)))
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


def groupings(rows: SharedRows) -> list[Units]:
    """One way to make units; or two kinds of cluster, and then the cells where they cross."""
    if len(rows.clusters) < 2:
        return [Units.of(rows, next(iter(rows.clusters), None))]
    return [Units.of(rows, codes) for codes in (*rows.clusters, crossed(*rows.clusters))]


def combined(spreads: Sequence[Spread]) -> Spread:
    """From the spread under each of the `groupings`."""
    if len(spreads) == 1:
        return spreads[0]
    first, second, both = spreads
    # The two-way sum can fall below either of its parts, which is only noise.
    two_way = first.variance + second.variance - both.variance
    variance = np.max([two_way, first.variance, second.variance], axis=0)
    return Spread(variance, np.minimum(first.df, second.df))


def intervals(
    rows: SharedRows, segments: Sequence[Segment], tail: float, n_replicates: int, seed: int
) -> list[np.ndarray]:
    """For each segment, its figures with their limits: shape (figures, 3).

    All the rows are resampled together. Of two kinds of cluster, the fewer are drawn.
    """
    clusters = rows.clusters[:1]
    # Trials that come from a rounded share are not quite whole.
    whole = rows.frequency if clusters else np.maximum(rows.frequency.round(), 1)
    scheme, each = counting_scheme("pairs", whole, clusters), rows.totals / whole
    streams, is_weighted = draws.streams(seed, np.arange(n_replicates)), (each != 1).any()

    def chunk(run: slice) -> list[np.ndarray]:
        weights = drawn_counts(scheme, streams[run], len(each)).astype(float)
        if is_weighted:
            weights *= each[:, None]
        return [segment.values(weights[segment.places]) for segment in segments]

    replicates = zip(*in_parallel(chunk, blocks(n_replicates, LANES)))
    return [
        _limits(segment, np.vstack(parts), tail) for segment, parts in zip(segments, replicates)
    ]


def _limits(segment: Segment, replicates: np.ndarray, tail: float) -> np.ndarray:
    estimates = segment.values(segment.rows.totals[:, None])[0]
    spreads, resampled = _spreads(segment), dict(zip(segment.figures, standard_errors(replicates)))
    found = np.empty((len(estimates), 2))
    for j, figure in enumerate(segment.figures):
        smooth = figure._replace(metric=AREA_OF.get(figure.metric, figure.metric))
        variance, df = spreads[smooth]
        se = np.sqrt(variance)
        if smooth != figure and se > 0:
            se = resampled[figure] * np.fmax(se / resampled[smooth], 1)
        # Two models that rank the rows alike truly have no difference.
        ranks = se >= 0 if figure.reference is None else figure.metric == "ks" and se > 0
        if smooth.metric == "auc" and ranks:
            se = np.fmax(se, LEAST_RANK_ERROR / _rarer_outcomes(segment.rows))
        if not np.isfinite(se):
            found[j] = figure.range
            continue
        ends = estimates[j] + np.array([-se, se]) * critical(tail, df)
        if len(finite := replicates[np.isfinite(replicates[:, j]), j]):
            wider = ndtr(-critical(tail, df))
            ends = np.r_[ends, np.quantile(finite, [wider, 1 - wider])]
            if figure.metric == "ks" and figure.reference is None:
                ends = np.r_[ends, ends[0] - (finite.mean() - estimates[j]) / SEEN_BIAS]
        found[j] = np.clip([ends.min(), ends.max()], *figure.range)
    return np.c_[estimates, np.where(np.isnan(estimates)[:, None], np.nan, found)]


def _rarer_outcomes(rows: SharedRows) -> float:
    event = rows.table["event"].to_numpy(float)
    return min(rows.frequency @ event, rows.frequency @ (1 - event))


def _spreads(segment: Segment) -> dict[Figure, Spread]:
    smooth, weights = [x for x in segment.figures if x.metric not in AREA_OF], segment.rows.totals

    def by(units: Units) -> list[Spread]:
        changes = {name: x.changes(weights, units.weights) for name, x in segment.measures.items()}
        return [units.jackknife(figure.of(changes)) for figure in smooth]

    ways = [by(units) for units in groupings(segment.rows)]
    return {figure: combined([way[j] for way in ways]) for j, figure in enumerate(smooth)}
