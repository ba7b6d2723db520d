"""Chooses the rows of a fit, and reads the options that give a value for each row."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.levels import Levels, by_first_row, factorize
from jaxreg.data.pruning import informative_rows
from jaxreg.data.source import Source
from jaxreg.errors import DataError, OptionError, listing, warn


class RowOptions(NamedTuple):
    """The keywords of a fit that give a value for each row: column names or arrays."""

    weights: Any = None
    frequency: Any = None
    offset: Any = None
    exposure: Any = None
    cluster: Any = None

    @property
    def named(self) -> set[str]:
        """The columns that these options name."""
        return {value for value in self if isinstance(value, str)} | _names_in(self.cluster)


def _names_in(value: Any) -> set[str]:
    """The columns that a value names, as one name or as a pair."""
    items = value[:2] if isinstance(value, list | tuple) else [value]
    return {item for item in items if isinstance(item, str)}


@dataclass(frozen=True)
class Rows:
    """Which rows of the user's data a fit uses."""

    index: pd.Index
    used: np.ndarray
    n_missing: int
    frame: Any
    """The user's table or None, for a bootstrap that names a column of strata or clusters."""
    n_singletons: int = 0
    """The rows that were alone in a level of an absorbed factor."""
    n_infinite: int = 0
    """The rows of absorbed levels whose effects are infinite."""

    @property
    def left_out(self) -> dict[str, int]:
        """How many rows were left out for each reason that applies."""
        counts = {
            "missing values": self.n_missing,
            "being alone in an absorbed level": self.n_singletons,
            "an infinite absorbed effect": self.n_infinite,
        }
        counts["zero weight"] = int((~self.used).sum()) - sum(counts.values())
        return {reason: count for reason, count in counts.items() if count}

    def codes(self, value: Any, role: str, most: int = 2) -> list[np.ndarray]:
        """The groups of the rows used, from a column name or an array over all the rows."""
        if self.frame is None or not (names := _names_in(value)):
            frame = pd.DataFrame(index=self.index)
        else:
            frame = col.as_frame(self.frame, names)
        table = col.as_table(value, role, frame, self.frame is not None)[self.used]
        if table.shape[1] > most:
            raise OptionError(f"{role} takes at most {most} column(s), not {table.shape[1]}.")
        groups = []
        for _, column in table.items():
            levels = factorize(column)
            col.refuse_rows(levels.codes < 0, column, f"has a gap, so cannot give {role}")
            groups.append(by_first_row(levels))
        return groups


class Selection:
    """The rows of a table that remain, as those with a gap or a weight of zero are left out."""

    def __init__(self, source: Source, labelled: bool, options: RowOptions) -> None:
        """`labelled` says that the table's index is the user's own."""
        self.source, self.used = source, np.ones(len(source), bool)
        self.per_row: dict[str, pd.Series] = {}
        self.clusters: list[Levels] = []
        self.gaps: dict[str, np.ndarray] = {}
        self.n_singletons = self.n_infinite = 0
        for role, value in options._asdict().items():
            if value is not None and role != "cluster":
                column = self.per_row[role] = col.as_column(value, role, source.frame, labelled)
                if role in ("weights", "frequency"):
                    self.used = self.used & (not_negative(column, "a weight") != 0)
        if "frequency" in self.per_row:
            source.counts = col.as_floats(self.per_row["frequency"])
        self.has_weight = self.used
        self.leave_out({role: column.isna().to_numpy() for role, column in self.per_row.items()})
        if options.cluster is not None:
            given = options.cluster
            table = col.as_table(given, "cluster", source.frame, labelled)
            named = isinstance(given, str) or (
                isinstance(given, list | tuple) and list(table) == list(given[:3])
            )
            for name, column in table.items():
                self.clusters.append(source.levels(name) if named else factorize(column))
                self.leave_out({"cluster": self.clusters[-1].codes < 0})

    def leave_out(self, gaps: Mapping[str, np.ndarray]) -> None:
        """Leave out the rows that are missing, each mask under the name that a warning gives.

        A row of zero weight is as good as dropped, so its gaps do not count.
        """
        for name, mask in gaps.items():
            if (rows := mask & self.has_weight).any():
                self.gaps[name] = rows | self.gaps.get(name, False)
                self.used = self.used & ~rows

    @property
    def missing(self) -> np.ndarray:
        return functools.reduce(np.logical_or, self.gaps.values(), np.zeros(len(self.used), bool))

    def report(self, find_events: Callable[[], np.ndarray | None]) -> None:
        """Say which rows went for their gaps. `find_events` marks the events, if there are any."""
        n_rows, where = len(self.used), listing(self.gaps)
        if not self.used.any():
            reason = f"each has a weight of zero or a missing value ({where})" if where else ""
            raise DataError(
                "There are no rows to fit: "
                + (reason or ("every weight is zero" if n_rows else "the data are empty"))
                + "."
            )
        if not self.gaps:
            return
        missing, events = self.missing, find_events()
        message = f"{missing.sum():,} of {n_rows:,} rows have missing values ({where})"
        message += " and are left out."
        if events is not None:
            if self.source.counts is not None:
                events = events * np.nan_to_num(self.source.counts)
            message += f" They hold {events[missing].sum():,.0f} of the {events.sum():,.0f} events."
        warn(message)

    def of_used(self, values: Any) -> Any:
        return values if self.used.all() else values[self.used]

    def prune(self, absorbed: list[Levels], y: np.ndarray, y_range: tuple[float, float]) -> bool:
        """Leave out the rows that absorbed effects fit exactly, and say whether there were any.

        `y` is the response of the rows that are used so far.
        """
        counts = None if self.source.counts is None else self.of_used(self.source.counts)
        groups = [levels._replace(codes=self.of_used(levels.codes)) for levels in absorbed]
        kept, self.n_singletons, self.n_infinite = informative_rows(groups, y, y_range, counts)
        if kept.all():
            return False
        reasons = {
            "alone in their levels": self.n_singletons,
            "in levels whose responses are all on one limit, so that the effect is infinite": (
                self.n_infinite
            ),
        }
        why = "; ".join(f"{count:,} are {reason}" for reason, count in reasons.items() if count)
        if not kept.any():
            raise DataError(f"There are no rows to fit beside the absorbed effects: {why}.")
        warn(
            f"{(~kept).sum():,} of {len(self.used):,} rows are fitted exactly by the absorbed "
            f"effects, and are left out: {why}."
        )
        self.used = self.used.copy()
        self.used[self.used] = kept
        return True

    def rows(self, table: Any) -> Rows:
        """`table` is the data as the user gave them, or None for an array."""
        frame = self.source.frame
        if table is None:
            kept = None
        elif col.is_foreign(table):
            kept = table[:]
        else:
            # A dict was copied on its way to a frame. pandas 3 copies a frame when it is changed.
            shared = isinstance(table, pd.DataFrame) and int(pd.__version__.split(".")[0]) < 3
            # A deep copy would also merge the columns of each type, which takes as long again.
            kept = frame.take(np.arange(len(frame))) if shared else frame.copy(deep=False)
            kept.index = frame.index
        n_missing = int(self.missing.sum()) if self.gaps else 0
        return Rows(frame.index, self.used, n_missing, kept, self.n_singletons, self.n_infinite)

    def cluster_codes(self) -> list[np.ndarray]:
        clusters = [by_first_row(levels.among(self.used)) for levels in self.clusters]
        check_clusters(clusters)
        return clusters


def offsets(per_row: Mapping[str, pd.Series], n: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The offset, and the log of the exposure if there is one."""
    offset = np.array(col.as_numbers(per_row["offset"])) if "offset" in per_row else np.zeros(n)
    if "exposure" not in per_row:
        return offset, None
    with np.errstate(divide="ignore"):
        return offset, np.log(not_negative(per_row["exposure"], "an exposure"))


def is_undefined(values: np.ndarray, role: str) -> np.ndarray:
    """The rows that `offsets` refuses, in the values of an "offset" or an "exposure"."""
    return np.isinf(values) | (values < 0) & (role == "exposure")


def not_negative(column: pd.Series, role: str) -> np.ndarray:
    values = col.as_numbers(column)
    col.refuse_rows(values < 0, column, f"is {role}, so cannot be negative")
    return values


def check_clusters(clusters: list[np.ndarray]) -> None:
    if len(clusters) > 2:
        raise OptionError(f"cluster takes one or two columns, not {len(clusters)}.")
    if any(codes.max() == 0 for codes in clusters):
        raise DataError("All rows are in one cluster. Clustering needs at least two.")
