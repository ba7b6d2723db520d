"""A column as codes and levels, and how the levels of new rows are matched with those of a fit."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.errors import DataError

BLOCK = 65_536
"""NumPy widens narrow indices to 8 bytes each, so codes are read in blocks that stay in cache."""
DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d[\d:.+Z-]*)?")


class Levels(NamedTuple):
    """A column as a code for each row. The labels are sorted, or in a categorical's own order."""

    codes: np.ndarray
    """Signed integers, as narrow as they can be, with -1 for a gap."""
    labels: pd.Index
    ordered: bool
    """Whether the order of the labels has a meaning, which that of plain text lacks."""

    def among(self, rows: np.ndarray | None) -> "Levels":
        """The rows of a mask, or all of them, with only the labels that occur there."""
        codes = self.codes if rows is None or rows.all() else self.codes[rows]
        occurs = np.zeros(len(self.labels) + 1, bool)  # The last place takes the gaps.
        for start in range(0, len(codes), BLOCK):
            occurs[codes[start : start + BLOCK].astype(np.intp)] = True
            if occurs[:-1].all():
                return self._replace(codes=codes)
        kept = occurs[:-1]
        return Levels(recode(codes, np.cumsum(kept) - 1), self.labels[kept], self.ordered)

    def as_column(self, like: pd.Series) -> pd.Series:
        values = pd.Categorical.from_codes(self.codes, self.labels, ordered=self.ordered)
        return pd.Series(values, like.index, name=like.name)


def code_type(n_levels: int) -> np.dtype:
    return np.min_scalar_type(-max(n_levels, 1))


def recode(codes: np.ndarray, new_codes: np.ndarray) -> np.ndarray:
    """`new_codes[codes]` in the narrowest type. A gap stays a gap."""
    table = np.full(len(new_codes) + 1, -1, code_type(int(new_codes.max(initial=0)) + 1))
    table[:-1] = new_codes
    found = np.empty(len(codes), table.dtype)
    for start in range(0, len(codes), BLOCK):
        found[start : start + BLOCK] = table.take(codes[start : start + BLOCK])
    return found


def factorize(column: pd.Series) -> Levels:
    """The levels of a column of any type, hashed once at most. Some labels may not occur."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.dtype.categories
        ordered = column.dtype.ordered or _has_order(labels)
        return Levels(column.array.codes.copy(), labels, ordered)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        values = column.to_numpy()
        low, high = int(values.min()), int(values.max())
        if high - low < 2 * len(values):  # A table over this range is no larger than a hash table.
            codes = np.empty(len(values), code_type(high - low + 1))
            np.subtract(values, low, out=codes, dtype=np.int64, casting="unsafe")
            return Levels(codes, pd.Index(low + np.arange(high - low + 1)), True)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise DataError(f"The cells of {column.name!r} cannot be levels: {error}.") from None
    ranked = pd.Categorical(distinct.infer_objects())
    return Levels(recode(codes, ranked.codes), ranked.categories, _has_order(ranked.categories))


def _has_order(labels: pd.Index) -> bool:
    timed = labels.inferred_type in ("date", "period")
    return labels.dtype.kind in "biufmM" or timed


def match(values: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """The position of each value among the levels, or -1.

    Equal values match, as True does 1. Any other is matched by its text, since a file or a saved
    model gives 1 for "1", and "2024-01-31" for a date.
    """
    position = {level: i for i, level in enumerate(levels)}
    found = np.array([position.get(value, -1) for value in values], np.intp)
    if (found < 0).any():
        position = {_spelling(level): i for i, level in enumerate(levels)}
        position |= {str(level): i for i, level in enumerate(levels)}
        for i in np.flatnonzero(found < 0).tolist():
            found[i] = position.get(_spelling(values[i]), position.get(str(values[i]), -1))
    return found


def codes_in(column: Levels, levels: Sequence[Any]) -> np.ndarray:
    """Each row's position among the levels of a fit, with -1 for a gap or another level."""
    return recode(column.codes, match(column.labels.tolist(), levels))


def _spelling(value: Any) -> str:
    """One text for all the ways to hold a whole number or a moment in time."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.date) or DATE.fullmatch(str(value)):
        moment = pd.to_datetime(str(value), errors="coerce")
        if moment is not pd.NaT:
            return str(moment if moment.tz is None else moment.tz_convert("UTC"))
    return str(value)


def as_text(column: pd.Series) -> pd.Series:
    """A column of numbers or booleans as the text that a file had for them."""
    codes, labels, _ = factorize(column)
    texts = np.array([*map(_spelling, labels.tolist()), None], object)
    return pd.Series(texts[codes], column.index, object, column.name)


def by_first_row(levels: Levels) -> np.ndarray:
    """Codes numbered in order of first appearance, on which the draws of a seed depend."""
    n_rows = len(levels.codes)
    first = np.full(len(levels.labels), n_rows, np.result_type(code_type(n_rows + 1), np.int32))
    np.minimum.at(first, levels.codes, np.arange(n_rows, dtype=first.dtype))
    rank = np.empty_like(first)
    rank[np.argsort(first)] = np.arange(len(first))
    return rank.take(levels.codes)
