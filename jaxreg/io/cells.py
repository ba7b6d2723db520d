"""Turns columns of text cells into numbers, true and false, or labels, without guessing."""

import contextlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.io.keys import Reading
from jaxreg.io.labels import Labels, blanked

MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "?", ".", "-", "--", "–", "—"),
    *("#n/a", "#na", "#div/0!", "#value!", "#null!", "#num!"),
)
MISSING_NUMBERS = ("none", "missing", "nil")
"""These are gaps among numbers, but may be real levels of a factor."""
CURRENCY = r"[$€£¥₩][ \x{a0}]?|[ \x{a0}]?[$€£¥₩]"
SPACES = r" '’\x{a0}\x{202f}\x{2009}"
MANY_NUMBERS = 10
"""So many different numbers are unlikely to be the levels of a factor."""
MOST_UNITS = 3
"""Amounts carry few different words, such as none, "CR" and "DR"; codes such as 12A carry more."""


class _Readings(NamedTuple):
    """A column's cells, and each level's value under each decimal mark; NaN where invalid."""

    cells: Labels
    counts: np.ndarray
    """The number of rows with each level."""
    values: dict[str, np.ndarray]

    @classmethod
    def of(cls, cells: Labels) -> "_Readings":
        counts = np.bincount(cells.codes + 1, minlength=len(cells.levels) + 1)[1:]
        return cls(cells, counts, {mark: _parse(cells.levels, mark) for mark in ".,"})

    def n_numbers(self, mark: str) -> int:
        return int(self.counts[~np.isnan(self.values[mark])].sum())

    @property
    def best_marks(self) -> set[str]:
        """The marks under which the most cells are numbers."""
        most = max(map(self.n_numbers, self.values))
        return {mark for mark in self.values if self.n_numbers(mark) == most}

    @property
    def evident_marks(self) -> set[str]:
        """The mark that this column shows the file to use, if it shows one."""
        marks, n_rows = self.best_marks, len(self.cells.codes)
        return {mark for mark in marks if len(marks) == 1 and self.n_numbers(mark) > 0.3 * n_rows}

    def doubt(self, marks: set[str], index: pd.Index) -> str | None:
        """None if these are numbers, "" if they are labels, and otherwise what is wrong."""
        point, comma = self.values.values()
        if (bad := np.isnan(self.values[max(marks)])).any():
            numeric = np.isfinite(np.fmax(point, comma))
            in_most_rows = 2 * self.counts[numeric].sum() >= self.counts.sum()
            in_most_levels = numeric.sum() >= MANY_NUMBERS and numeric.mean() > 0.8
            if in_most_rows or in_most_levels:
                problem = (
                    "is not a number like the others. Mend it, list it under the key missing, "
                    "check the key decimal, or write C(...) in the formula for a factor."
                )
            elif _are_amounts(self.cells.levels):
                problem = (
                    "is a number with a unit or a mark, as most of this column is. Write plain "
                    "numbers, or write C(...) in the formula for a factor."
                )
            else:
                return ""
        elif len(marks) > 1 and (bad := point != comma).any():
            problem = (
                "has a decimal mark or else a thousands mark. Say which is the decimal mark with "
                'the key decimal: "." or ",".'
            )
        else:
            return None
        return f"{self.cells.first_row(bad, index)} {problem}"


def typed_columns(
    cells: pd.DataFrame, options: Reading, points_group: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The typed table, and what is wrong with each column that seems to be mistyped.

    `points_group` says that in this kind of file a point may be a thousands mark.
    """
    decimal, missing, index = options.decimal, options.missing, cells.index
    spellings = MISSING if missing is None else ("", *(word.lower() for word in missing))
    among_numbers = spellings + (MISSING_NUMBERS if missing is None else ())
    unsettled: dict[int, tuple[Labels, _Readings]] = {}
    columns: dict[int, pd.Series] = {}
    evident: set[str] = set()
    texts = [pa.chunked_array(pa.array(column)).combine_chunks() for _, column in cells.items()]
    has_commas = [decimal != "." and _is_decimal(",", text) for text in texts]
    # In other files, decimal commas in one column cast doubt on the points in another.
    points_in_doubt = not points_group and any(has_commas)
    for j, (name, text) in enumerate(zip(cells.columns, texts)):
        if name in (options.text or ()):
            columns[j] = Labels.of(text).tidied(spellings).as_factor(index)
            continue
        mark, written = ".", text
        if has_commas[j] and not _any_match(text, r"\.\d"):
            mark, written = ",", pc.replace_substring(text, ",", ".")
        numbers = _plain_numbers(written, among_numbers, missing is None)
        has_mark = numbers is not None and pa.types.is_floating(numbers.type)
        may_group = (points_group or points_in_doubt) and not _is_decimal(".", text)
        unsure = mark == "." and (decimal == "," or may_group)
        if numbers is None or (has_mark and unsure):
            labels = Labels.of(text)
            reading = _Readings.of(labels.tidied(among_numbers))
            unsettled[j] = labels, reading
            evident |= reading.evident_marks
        else:
            columns[j] = _as_series(numbers, index)
            evident |= {mark} if has_mark else set()

    doubts = {}
    for j, (labels, reading) in unsettled.items():
        marks = {decimal} if decimal else reading.best_marks & evident or reading.best_marks
        if points_in_doubt and not decimal and _any_match(labels.levels, r"\.\d"):
            marks = reading.best_marks
        if (doubt := reading.doubt(marks, index)) is None:
            values = reading.cells.by_row(reading.values[max(marks)], np.nan)
            columns[j] = _as_series(pa.array(values), index)
        elif (truth := _as_truth(labels := labels.tidied(spellings), index)) is not None:
            columns[j] = truth
        else:
            columns[j], doubt = labels.as_factor(index), doubt or labels.look_alikes(index)
        if doubt:
            doubts[cells.columns[j]] = f"column {cells.columns[j]!r}, {doubt}"
    frame = pd.DataFrame(dict(sorted(columns.items())), index, copy=False)
    return frame.set_axis(cells.columns, axis=1), doubts


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _is_decimal(mark: str, text: pa.Array) -> bool:
    """Whether an early cell has the mark where it cannot be grouping thousands."""
    return _any_match(text[:100], rf"^-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))$")


def _plain_numbers(
    text: pa.Array, spellings: tuple[str, ...], gaps_are_words: bool
) -> pa.Array | None:
    """The column if every cell is a gap or a number as a program writes it."""
    for has_gaps in (False, True) if gaps_are_words else (True,):
        for kind in (pa.int64(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                # A cast goes on after an error, so the first cells are tried alone.
                for part in (text[:100], text):
                    numbers = (blanked(part, spellings) if has_gaps else part).cast(kind)
                return numbers
    return None


def _parse(levels: pa.Array, mark: str) -> np.ndarray:
    """Numbers as people write them: grouped digits, a currency, a percentage, (1) or 1- for -1."""
    cells = pc.replace_substring_regex(pc.replace_substring(levels, "−", "-"), CURRENCY, "")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")
    if not pc.all(pc.match_substring_regex(cells, r"^\d+-$")).as_py():  # Bands: 20-, 30-, 40-.
        cells = pc.replace_substring_regex(cells, r"^(.*[\d%]) ?-$", r"-\1")
    group, point = f"[{',' if mark == '.' else '.'}{SPACES}]", re.escape(mark)
    whole = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|\d+"
    number = rf"^[+-]?(({whole})({point}\d*)?|{point}\d+)([eE][+-]?\d+)?([{SPACES}]?%)?$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    bare = pc.replace_substring(pc.replace_substring_regex(cells, f"{group}|%", ""), mark, ".")
    values = pc.divide(bare.cast(pa.float64()), pc.if_else(pc.ends_with(cells, "%"), 100.0, 1.0))
    return values.to_numpy(False)


def _are_amounts(levels: pa.Array) -> bool:
    """Whether most labels are numbers with one of a few units, such as "12 kg" or "USD 1.50"."""
    levels = levels[:1000]
    after = r"^[-+<>~]? ?\d[\d.,]*\D*$"
    before = r"^\D*\d[\d,]*\.\d+$|^\D*\d[\d.]*,\d+$"  # Without decimals it is a code: "Zone 12".
    amounts = levels.filter(pc.match_substring_regex(levels, f"{after}|{before}"))
    units = pc.replace_substring_regex(amounts, r"[-+\d., ]", "").unique()
    return len(amounts) > max(MANY_NUMBERS, 0.8 * len(levels)) and len(units) <= MOST_UNITS


def _as_series(numbers: pa.Array, index: pd.Index) -> pd.Series:
    """Whole numbers as integers, so that a level is named 2 however it was written."""
    if pa.types.is_floating(numbers.type):
        values = numbers.to_numpy(False)
        known = values[~np.isnan(values)]
        if not len(known) or (known != np.rint(known)).any() or np.abs(known).max() > 2**53:
            return pd.Series(values, index)
        numbers = pa.array(values, from_pandas=True).cast(pa.int64())
    mapper = {pa.int64(): pd.Int64Dtype()}.get if numbers.null_count else None
    return numbers.to_pandas(types_mapper=mapper).set_axis(index)


def _as_truth(labels: Labels, index: pd.Index) -> pd.Series | None:
    """The column as booleans, if every label is true or false."""
    lower = pc.utf8_lower(labels.levels)
    if not pc.all(pc.is_in(lower, pa.array(["true", "false"], lower.type))).as_py():
        return None
    truth, gaps = labels.by_row(pc.equal(lower, "true").to_numpy(False), False), labels.codes < 0
    return pd.Series(pd.arrays.BooleanArray(truth, gaps) if gaps.any() else truth, index)
