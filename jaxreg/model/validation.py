"""`fit.validate`: discrimination, calibration and stability on held-out rows, by segment."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxreg.data import columns as col
from jaxreg.data.levels import factorize
from jaxreg.errors import OptionError, check_count, listing, warn
from jaxreg.losses import Loss
from jaxreg.model import experience, limits, stability
from jaxreg.model.bins import MISSING, Bins, Profile, Shares, distinct
from jaxreg.model.calibration import Calibration
from jaxreg.model.fitted import FittedModel
from jaxreg.model.held_out import (
    CLUSTERS,
    SharedRows,
    are_grouped,
    as_trials,
    could_be_trials,
    frame_of,
    shared_rows,
)
from jaxreg.model.metrics import OF_CLASS, Metrics, classes_of, predicted
from jaxreg.model.scores import predicts_means
from jaxreg.model.summary import Summary
from jaxreg.model.uncertainty import MAX_REPLICATES, Figure, Segment, intervals
from jaxreg.model.unscored import UNDETERMINED, on_unseen, reasons_of
from jaxreg.runtime.backend import float64

ALL, SCORE = "(all)", "(score)"
TABLES = ("metrics", "bands", "factors", "stability")
ORDER = (
    *("auc", "gini", "ks", "lift", "calibration_intercept", "calibration_slope"),
    *("log_loss", "brier", "accuracy", "rmse", "r_squared", "deviance", "nll", "loss"),
)
Tables = dict[Any, pd.DataFrame]
"""By segment."""
MAX_SEGMENTS = 200
MAX_SHOWN = 25
"""Rows of a table in the summary, which picks the most striking."""
MAX_REASONS = 5
"""So many of the commonest reasons are given for rows that cannot be scored."""
LIMITS = ("value", "lower", "upper")
ROLES = ("weights", "frequency", *CLUSTERS)
"""The columns of a table of scores that a row needs to count for stability."""
BEFORE_THE_OUTCOME = ("eta", "probability", "mean", "exposure", *ROLES)
"""The columns of a table of scores that a row has although its outcome is not yet known."""


@dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """Tables of held-out rows. With `by`, each index starts with the segment, "(all)" first."""

    metrics: pd.DataFrame
    """Discrimination and calibration: `value`, `lower` and `upper` by metric."""
    bands: pd.DataFrame
    """Actual against expected, in ten bands of the prediction."""
    factors: pd.DataFrame
    """Actual against expected, by the levels or bands of each column."""
    stability: pd.DataFrame
    """The population stability index of the score and of each column."""
    _facts: list[tuple[str, str]]
    _notes: list[str]

    def summary(self) -> Summary:
        metrics, bands, factors, moved = self.metrics, self.bands, self.factors, self.stability
        tables = []
        if metrics.index.nlevels > 1 and len(metrics):
            by_segment = metrics["value"].unstack(sort=False).rename_axis(columns=None)
            short = by_segment.rename(columns=lambda name: name.removeprefix("calibration_"))
            tables = [(f"By {metrics.index.names[0]}", short)]
            metrics, bands, factors = (of_all(self, x) for x in (metrics, bands, factors))
        off = factors[
            (factors["expected"] < factors["lower"]) | (factors["expected"] > factors["upper"])
        ]
        caption = f"Levels whose interval leaves out the expected: {len(off):,} of {len(factors):,}"
        tables = [
            ("Discrimination and calibration", metrics),
            *tables,
            ("Actual against expected, by band of the prediction", bands),
            _abridged(caption, off, ["rows"]),
            _abridged("Stability against the rows fitted", moved, ["lower", "psi"]),
        ]
        shown = [(caption, limits.shown(table)) for caption, table in tables if len(table)]
        return Summary.of("Validation", self._facts, shown, self._notes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def of_all(validation: Validation, table: pd.DataFrame) -> pd.DataFrame:
    """One of its tables, for all the rows together."""
    if validation.metrics.index.nlevels == 1 or table.empty:
        return table
    return table[table.index.get_level_values(0) == ALL].droplevel(0)


def _abridged(caption: str, table: pd.DataFrame, keys: list[str]) -> tuple[str, pd.DataFrame]:
    if len(table) <= MAX_SHOWN:
        return caption, table
    return f"{caption}; the {MAX_SHOWN} largest", table.nlargest(MAX_SHOWN, keys)


class Figures:
    """A `Measure` with the metrics of a validation. Calibration is exact at the `weights`."""

    def __init__(self, loss: Loss, scores: pd.DataFrame, weights: np.ndarray) -> None:
        self.parts: list[Any] = [Metrics(scores)]
        if is_calibrated(loss):
            self.parts.append(Calibration(scores, weights))

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return joined((part(weights) for part in self.parts), less=1)

    def changes(self, weights: np.ndarray, units: csr_array) -> dict[str, np.ndarray]:
        return joined((part.changes(weights, units) for part in self.parts), less=0)


def is_calibrated(loss: Loss) -> bool:
    """Whether there is one mean to regress the outcome on."""
    return predicts_means(loss) and not loss.classes


def joined(parts: Iterable[Mapping[str, np.ndarray]], less: float) -> dict[str, np.ndarray]:
    """In order, and with the Gini coefficient of events: twice the AUC, `less` one."""
    found = {name: values for part in parts for name, values in part.items()}
    if "auc" in found:
        found["gini"] = 2 * found["auc"] - less
    if "log_loss" in found:
        found.pop("deviance", None)  # It says the same.
    return {name: found[name] for name in ORDER if name in found}


def measured(
    loss: Loss,
    rows: SharedRows,
    places: Mapping[str, np.ndarray],
    tail: float,
    n_replicates: int,
    seed: int,
) -> dict[str, pd.DataFrame]:
    """The metrics with their intervals, for each segment, which has the rows at its `places`."""
    segments, (name,) = [], rows.scores
    for chosen in places.values():
        part = rows.take(chosen)
        measure = Figures(loss, part.table, part.totals)
        figures = [Figure(name, metric) for metric in measure(part.totals[:, None])]
        # A slice spares each replicate a copy of its weights.
        where = slice(None) if len(chosen) == len(rows.weights) else chosen
        segments.append(Segment(where, part, {name: measure}, figures))
    index = pd.Index([figure.metric for figure in segments[0].figures], name="metric")
    found = intervals(rows, segments, tail, n_replicates, seed)
    tables = {x: pd.DataFrame(y, index, list(LIMITS)) for x, y in zip(places, found)}
    if "auc" in index:
        for table in tables.values():
            table.loc["gini"] = 2 * table.loc["auc"] - 1
    return tables


@float64()
def validate(
    model: FittedModel,
    scores: pd.DataFrame,
    test: Any,
    by: Any,
    level: float,
    n_replicates: int,
    seed: int,
) -> Validation:
    """`scores` has a row for each of `test`. Under cross-validation they are other models'."""
    tail, seed = limits.tail_of(level, "both"), check_count("seed", seed, 0)
    n_replicates = check_count("n_replicates", n_replicates, 1, MAX_REPLICATES)
    (frame, labelled), loss = frame_of(test), model.predictor.loss
    segments = Segments(None if by is None else col.as_column(by, "by", frame, labelled))
    scores = scores.reset_index(drop=True)
    population = shared_rows({"the model": scores[[name for name in ROLES if name in scores]]})
    counted = scores.loc[population.table.index]
    known = [name for name in scores if name in BEFORE_THE_OUTCOME or name.startswith(OF_CLASS)]
    is_scored, is_complete = (x.notna().all(axis=1).to_numpy() for x in (counted[known], counted))
    population = population._replace(scores={"the model": counted})
    complete = shared_rows({"the model": scores}) if is_complete.any() else None
    notes = list(_left_out(model, frame, population, is_scored, is_complete))
    if complete is not None and stability.has_independent_trials(complete, loss):
        population = stability.counting_trials(population)
    for note in notes:
        warn(note)

    profile, encoder = stability.profile_of(model), model.predictor.encoder
    columns = stability.columns_in(encoder, frame)
    if profile is None:
        notes.append(
            "Stability needs a summary of the training rows, which this model's file lacks. Fit "
            "and save it again."
        )
        warn(notes[-1])
        bins = stability.bins_of(encoder, columns, np.ones(len(frame)))
    else:
        bins = {name: x.bins for name, x in profile.columns.items() if name in columns}
    codes = {name: each.codes(columns[name]) for name, each in bins.items()}
    by_class = ["class"] * bool(loss.classes)
    metrics: Tables = {}
    bands: Tables = {}
    factors: Tables = {}
    rows = population if complete is None else as_trials(complete, not loss.free_dispersion)
    facts = [("Rows", f"{rows.frequency.sum():,.0f}"), ("Intervals", f"{100 * level:g}%")]
    if complete is not None:
        places = segments.places(rows)
        metrics = measured(loss, rows, places, tail, n_replicates, seed)
        bands, factors = (_by_class if by_class else _experience)(
            rows, places if predicts_means(loss) else {}, bins, codes, tail
        )
        if not bands:
            notes.append(f"The {loss.name} loss has no mean outcome, so no calibration.")
        if "event" in rows.table:
            facts.insert(1, ("Events", f"{rows.frequency @ rows.table['event']:,.0f}"))
    moved: Tables = {}
    if profile is not None:
        moved = _stability(profile, population, is_scored, segments, codes, tail)
    return Validation(
        segments.stacked(metrics, ["metric"], LIMITS),
        segments.stacked(bands, [*by_class, "band"], experience.COLUMNS),
        segments.stacked(factors, [*by_class, "column", "level"], experience.COLUMNS),
        segments.stacked(moved, ["column"], stability.COLUMNS),
        facts,
        notes,
    )


def _left_out(
    model: FittedModel,
    frame: pd.DataFrame,
    rows: SharedRows,
    is_scored: np.ndarray,
    is_complete: np.ndarray,
) -> Iterator[str]:
    """Notes on what is not measured. `rows` are those of the frame that have a weight."""
    among, table = f"of {len(frame):,} held-out rows", rows.table
    if rows.n_missing:
        roles = listing(name for name in ROLES[:3] if name in table)
        yield f"{rows.n_missing:,} {among} have a gap in their {roles}, and are left out."
    if not is_scored.all():
        why = _reasons(model, frame.iloc[table.index[~is_scored]])
        note = f"{(~is_scored).sum():,} {among} cannot be scored{why}, and count only for "
        note += "the stability of the columns."
        if "event" in table and table["event"].notna().any():
            counts = rows.totals if are_grouped(rows) else rows.frequency
            events = counts * np.nan_to_num(table["event"].to_numpy(float))
            note += f" They hold {events[~is_scored].sum():,.0f} of the {events.sum():,.0f} events."
        yield note
    if n_waiting := (is_scored & ~is_complete).sum():
        name = model.predictor.response.name
        yield f"{n_waiting:,} {among} have no outcome ({name}), and count only for stability."
    is_weighted = "probability" in table and (rows.weights != 1).any()
    if is_weighted and not is_complete.any() and could_be_trials(rows):
        yield (
            "Without outcomes, each row counts once in the tests of stability. If the weights are "
            "numbers of trials, give them as frequency=, with weights=False."
        )


def _reasons(model: FittedModel, unscored: pd.DataFrame) -> str:
    """The commonest in brackets, or nothing if no column explains these rows."""
    reasons = reasons_of(on_unseen(model, "missing"), unscored)
    each = reasons[reasons != UNDETERMINED].str.split("; ").explode().value_counts()
    return f" ({listing(each.index, MAX_REASONS)})" if len(each) else ""


class Segments:
    """All the rows, and then those of each value of a column if there is one."""

    def __init__(self, column: pd.Series | None) -> None:
        self.name, self.labels = None if column is None else str(column.name), []
        if column is not None:
            codes, labels, _ = factorize(column).among(None)
            if len(labels) > MAX_SEGMENTS:
                raise OptionError(
                    f"by={self.name!r} has {len(labels):,} values, past the limit of "
                    f"{MAX_SEGMENTS}. Group them first, such as dates into quarters."
                )
            self.codes = codes.astype(int) % (len(labels) + 1)
            self.labels = [*(distinct(label, ALL, MISSING) for label in labels), MISSING]

    def places(self, rows: SharedRows) -> dict[Any, np.ndarray]:
        """Of each segment that has any of these rows, whose index is their place in the column."""
        found = {ALL: np.arange(len(rows.weights))}
        if self.labels:
            groups = pd.Series(found[ALL]).groupby(self.codes[rows.table.index]).indices
            found |= {self.labels[code]: groups[code] for code in sorted(groups)}
        return found

    def stacked(
        self, tables: Mapping[Any, pd.DataFrame], names: list[str], columns: tuple[str, ...]
    ) -> pd.DataFrame:
        if not tables:
            index = pd.MultiIndex.from_arrays([[]] * len(names), names=names)
            tables = {ALL: pd.DataFrame(index=index, columns=list(columns), dtype=float)}
        if self.name is None:
            return tables[ALL].rename_axis(names)
        return pd.concat(tables.values(), keys=pd.Index(tables, object)).rename_axis(
            [self.name, *names]
        )


def _experience(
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
        part = experience.Experience(rows.take(chosen), tail)
        bands[label], origin = part.by(band[chosen], tenths.labels), part.rows.table.index
        if bins:
            factors[label] = pd.concat({x: part.by(codes[x][origin], bins[x].labels) for x in bins})
    return bands, factors


def _by_class(
    rows: SharedRows, places: Mapping[Any, np.ndarray], *more: Any
) -> tuple[Tables, Tables]:
    """`_experience` of the event that a row is in each class."""
    found = {
        label: _experience(rows._replace(scores={label: scores}), places, *more)
        for label, scores in classes_of(rows.table).items()
    }

    def together(kind: int) -> Tables:
        segments = next(iter(found.values()))[kind]
        return {
            x: pd.concat({label: own[kind][x] for label, own in found.items()}) for x in segments
        }

    return together(0), together(1)


def _stability(
    profile: Profile,
    rows: SharedRows,
    is_scored: np.ndarray,
    segments: Segments,
    codes: Mapping[str, np.ndarray],
    tail: float,
) -> Tables:
    """The score's index is of the rows that have one, and each column's is of all the rows."""

    def index(old: Shares, population: stability.Population, new: np.ndarray) -> tuple[float, ...]:
        return stability.stability_index(old, population.shares(old.bins, new), tail)

    bands = profile.score.bins.codes(pd.Series(predicted(rows.table)))
    names, found = [SCORE, *(distinct(name, SCORE) for name in codes)], {}
    for label, chosen in segments.places(rows).items():
        population, origin = stability.Population(rows.take(chosen)), rows.table.index[chosen]
        of_score: tuple[float, ...] = (np.nan,) * len(stability.COLUMNS)
        if len(scored := chosen[is_scored[chosen]]):
            is_all = len(scored) == len(chosen)
            own = population if is_all else stability.Population(rows.take(scored))
            of_score = index(profile.score, own, bands[scored])
        indices = [index(profile.columns[x], population, codes[x][origin]) for x in codes]
        found[label] = pd.DataFrame([of_score, *indices], names, list(stability.COLUMNS))
    return found
