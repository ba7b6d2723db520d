"""`fit.validate`: discrimination, calibration and stability on held-out rows, by segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.errors import check_count, listing, warn
from jaxreg.model import experience, limits, stability
from jaxreg.model.figures import LIMITS, measured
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
from jaxreg.model.metrics import OF_CLASS
from jaxreg.model.scores import predicts_means
from jaxreg.model.segments import ALL, Segments, Tables
from jaxreg.model.summary import Summary
from jaxreg.model.uncertainty import MAX_REPLICATES
from jaxreg.model.unscored import COMMONEST, UNDETERMINED, on_unseen, reasons_of
from jaxreg.runtime.backend import float64

TABLES = ("metrics", "bands", "factors", "stability")
MAX_SHOWN = 25
"""Rows of a table in the summary, which picks the most striking."""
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
        bands, factors = (experience.by_class if by_class else experience.by_segment)(
            rows, places if predicts_means(loss) else {}, bins, codes, tail
        )
        if not bands:
            notes.append(f"The {loss.name} loss has no mean outcome, so no calibration.")
        if "event" in rows.table:
            facts.insert(1, ("Events", f"{rows.frequency @ rows.table['event']:,.0f}"))
    moved: Tables = {}
    if profile is not None:
        moved = stability.by_segment(profile, population, is_scored, segments, codes, tail)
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
    return f" ({listing(each.index, COMMONEST)})" if len(each) else ""
