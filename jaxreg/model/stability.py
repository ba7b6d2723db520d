"""How far new rows have moved from the training rows: the population stability index (PSI)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chndtr, chndtrinc

from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns, Encoder
from jaxreg.data.predictors import formulas_of, members_of
from jaxreg.data.rows import RowOptions
from jaxreg.intervals.wald import critical
from jaxreg.linalg.matrices import indicators
from jaxreg.losses import Loss
from jaxreg.model.bins import Bins, Profile, Shares, distinct
from jaxreg.model.fitted import FittedModel
from jaxreg.model.held_out import SharedRows, are_grouped, fitted_rows
from jaxreg.model.inference import Training
from jaxreg.model.metrics import predicted
from jaxreg.model.segments import Segments, Tables
from jaxreg.model.uncertainty import Spread, Units, combined, groupings
from jaxreg.runtime.backend import float64

COLUMNS = ("psi", "lower", "upper", "p_value")
SCORE = "(score)"
PROFILE_CELLS, LEAST_PROFILE_ROWS = 3_000_000, 20_000
"""A larger table is profiled from a sample of its rows, so that saving stays quick. The second
number of rows adds about 0.0005 to an index."""
EMPTY_BIN = 0.5
"""The rows that a bin counts as having if only the other side has any, to keep the log finite."""
NEARLY_NORMAL = 1e5
"""From here on, the root of a noncentral chi-squared variable is normal with variance 1."""


def columns_in(encoder: Encoder, frame: pd.DataFrame) -> dict[str, pd.Series]:
    """The raw columns that a model uses. One that takes its columns by position has none."""
    if isinstance(first := members_of(encoder)[0].encoder, Columns) and not first.named:
        return {}
    return {name: frame[name] for name in encoder.variables if name in frame}


def bins_of(
    encoder: Encoder, columns: dict[str, pd.Series], weights: np.ndarray
) -> dict[str, Bins]:
    factors = {name for formula in formulas_of(encoder) for name in formula.side.coded}
    return {name: Bins.of(column, weights, name in factors) for name, column in columns.items()}


@float64()
def profile_of(model: FittedModel) -> Profile | None:
    """None for a file that was saved without one."""
    if not isinstance(model.inference, Training):
        return model.profile
    rows, encoder = fitted_rows(model, "A profile"), model.predictor.encoder
    given = model.inference.spec.sample.rows
    if has_independent_trials(rows, model.predictor.loss):
        rows = counting_trials(rows)
    whole = rows
    places, most = np.flatnonzero(given.used), PROFILE_CELLS // (len(encoder.variables) + 1)
    if len(places) > (most := max(most, LEAST_PROFILE_ROWS)):
        chosen = np.sort(np.random.default_rng(0).choice(len(places), most, replace=False))
        rows, places = rows.take(chosen), places[chosen]
    roles = model.predictor.columns
    names = list(dict.fromkeys([*encoder.variables, *roles.named]))
    frame = pd.DataFrame() if given.frame is None else col.as_frame(given.frame, names)
    raw = columns_in(encoder, frame)
    columns = {name: column.iloc[places] for name, column in raw.items()}
    score, population = predicted(rows.table), Population(rows)
    bands = Bins.of_numbers(score, rows.totals)
    shares = {
        name: population.shares(bins, bins.codes(columns[name]))
        for name, bins in bins_of(encoder, columns, rows.totals).items()
    }
    # Held-out rows with gaps are counted, so the same rate of gaps in training must be no shift.
    left_out = np.flatnonzero(~given.used)
    gaps = [column.iloc[left_out].isna().to_numpy() for column in raw.values()]
    if np.any(gaps):
        left_out = left_out[np.any(gaps, axis=0)]
        weights = _weights_of(frame.iloc[left_out], roles, whole) / whole.totals.sum()
        shares = {x: _with_rows(y, raw[x].iloc[left_out], weights) for x, y in shares.items()}
    return Profile(population.shares(bands, bands.codes(pd.Series(score))), shares)


def _weights_of(left_out: pd.DataFrame, roles: RowOptions, fitted: SharedRows) -> np.ndarray:
    """Those of rows that the fit left out. If it took an array, they get the mean of its rows."""
    given = [role for role in (roles.weights, roles.frequency) if role is not None]
    if not all(isinstance(role, str) and role in left_out for role in given):
        return np.full(len(left_out), fitted.totals.mean())
    factors = [np.ones(len(left_out)), *(col.as_floats(left_out[role]) for role in given)]
    return np.nan_to_num(np.prod(factors, axis=0), posinf=0).clip(0)


def _with_rows(old: Shares, column: pd.Series, weights: np.ndarray) -> Shares:
    """The shares with some more rows, whose weights are relative to all those so far."""
    totals = old.shares + np.bincount(old.bins.codes(column), weights, old.bins.n_bins)
    return old._replace(shares=totals / totals.sum())


def has_independent_trials(rows: SharedRows, loss: Loss) -> bool:
    """Whether the outcomes are grouped, and `as_trials` would not make each row a cluster."""
    stay_whole = loss.free_dispersion or "loss" in rows.table
    return are_grouped(rows) and (bool(rows.clusters) or not stay_whole)


def counting_trials(rows: SharedRows) -> SharedRows:
    """Each row as one occurrence for each of its trials."""
    return rows._replace(weights=np.ones(len(rows.weights)), frequency=rows.totals)


class Population:
    """Some rows, ready to be counted by any bins."""

    def __init__(self, rows: SharedRows) -> None:
        self.weights = rows.totals
        self.independent = Units.of(rows, None).effective
        self.clusters = groupings(rows) if rows.clusters else []

    def shares(self, bins: Bins, codes: np.ndarray) -> Shares:
        shares = np.bincount(codes, self.weights, bins.n_bins) / self.weights.sum()
        sizes = np.full(2, self.independent)
        if self.clusters and (shares > 0).sum() > 1:
            noise = combined([_noise(units, codes, shares) for units in self.clusters]).variance
            sizes = np.fmax(np.minimum(1 / noise, sizes), 1)
        return Shares(bins, shares, *sizes.tolist())


def _noise(units: Units, codes: np.ndarray, shares: np.ndarray) -> Spread:
    """The mean and the greatest of Rao and Scott's (1981) design effects, over the rows."""
    used, sizes = shares > 0, units.weights.sum(axis=1)
    cells, p = (units.weights @ indicators(codes, len(shares)))[:, used], shares[used]
    crossed = np.outer(sizes @ cells, p)
    products = (cells.T @ cells).toarray() - crossed - crossed.T + np.outer(p, p) * (sizes @ sizes)
    effects = np.linalg.eigvalsh(products / np.sqrt(np.outer(p, p)))[1:].clip(0)
    df = np.float64(units.effective - 1)
    return Spread(np.array([effects.mean(), effects[-1]]) / sizes.sum() ** 2 * (df + 1) / df, df)


def stability_index(old: Shares, new: Shares, tail: float) -> tuple[float, float, float, float]:
    """The `COLUMNS`. The index over its noise is nearly a noncentral chi-squared variable.

    The limits are for the index of the populations, which lacks the noise of these two samples.
    """
    used = (old.shares > 0) | (new.shares > 0)
    p, q = (np.where(x.shares > 0, x.shares, EMPTY_BIN / x.size)[used] for x in (old, new))
    if (df := used.sum() - 1) == 0:
        return 0.0, 0.0, np.nan, 1.0
    # Clusters add noise in few directions, and a shift may lie in the noisiest. The degrees of
    # freedom then keep the mean right.
    index, noise = (q - p) @ np.log(q / p), 1 / old.least_size + 1 / new.least_size
    statistic, df = index / noise, df * (1 / old.size + 1 / new.size) / noise

    def limit(below: float) -> float:
        if statistic > NEARLY_NORMAL:
            return (np.sqrt(statistic - df) + critical(below)) ** 2
        return chndtrinc(statistic, df, below) if chndtr(statistic, df, 0) > below else 0.0

    lower, upper = noise * limit(1 - tail), noise * limit(tail)
    return index, min(lower, index), max(upper, index), chdtrc(df, statistic)


def by_segment(
    profile: Profile,
    rows: SharedRows,
    is_scored: np.ndarray,
    segments: Segments,
    codes: Mapping[str, np.ndarray],
    tail: float,
) -> Tables:
    """The score's index is of the rows that have one, and each column's is of all the rows."""

    def index(old: Shares, population: Population, new: np.ndarray) -> tuple[float, ...]:
        return stability_index(old, population.shares(old.bins, new), tail)

    bands = profile.score.bins.codes(pd.Series(predicted(rows.table)))
    names, found = [SCORE, *(distinct(name, SCORE) for name in codes)], {}
    for label, chosen in segments.places(rows).items():
        population, origin = Population(rows.take(chosen)), rows.table.index[chosen]
        of_score: tuple[float, ...] = (np.nan,) * len(COLUMNS)
        if len(scored := chosen[is_scored[chosen]]):
            is_all = len(scored) == len(chosen)
            own = population if is_all else Population(rows.take(scored))
            of_score = index(profile.score, own, bands[scored])
        indices = [index(profile.columns[x], population, codes[x][origin]) for x in codes]
        found[label] = pd.DataFrame([of_score, *indices], names, list(COLUMNS))
    return found
