"""Turns columns of text cells into numbers, true and false, or labels, without guessing."""

import contextlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxreg.io.keys import Reading

MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "?", ".", "-", "--", "–", "—"),
    *("#n/a", "#na", "#div/0!", "#value!", "#null!", "#num!"),
)
MISSING_NUMBERS = ("none", "missing", "nil")
"""These are gaps among numbers, but may be real levels of a factor."""
CURRENCY = r"[$€£¥₩][ \x{a0}]?|[ \x{a0}]?[$€£¥₩]"
SPACES = r" '’\x{a0}\x{202f}\x{2009}"


class _Readings(NamedTuple):
    """A column's cells, and their values under each decimal mark; NaN where invalid."""

    cells: pa.Array
    values: dict[str, np.ndarray]

    @classmethod
    def of(cls, cells: pa.Array) -> "_Readings":
        return cls(cells, {mark: _parse(cells, mark) for mark in ".,"})

    @property
    def best_marks(self) -> set[str]:
        """The marks under which the most cells are numbers."""
        gaps = {mark: np.isnan(values).sum() for mark, values in self.values.items()}
        return {mark for mark in gaps if gaps[mark] == min(gaps.values())}

    @property
    def evident_marks(self) -> set[str]:
        """The mark that this column shows the file to use, if it shows one."""
        marks = self.best_marks
        return {m for m in marks if len(marks) == 1 and np.isfinite(self.values[m]).mean() > 0.3}

    def doubt(self, marks: set[str], index: pd.Index) -> str | None:
        """None if these are numbers, "" if they are labels, and otherwise what is wrong."""
        point, comma = self.values.values()
        filled = self.cells.is_valid().to_numpy(False)
        if (bad := filled & np.isnan(self.values[max(marks)])).any():
            if np.isfinite(np.fmax(point, comma)).sum() < filled.sum() / 2:
                return ""
            problem = (
                "is not a number like the others. Mend it, list it under the key missing, check "
                "the key decimal, or write C(...) in the formula for a factor."
            )
        elif len(marks) > 1 and (bad := filled & (point != comma)).any():
            problem = (
                "has a decimal mark or else a thousands mark. Say which is the decimal mark with "
                'the key decimal: "." or ",".'
            )
        else:
            return None
        first = int(np.argmax(bad))
        return f"row {index[first]}: {self.cells[first].as_py()!r} {problem}"


def typed_columns(
    cells: pd.DataFrame, options: Reading, points_group: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The typed table, and what is wrong with each column that seems to be mistyped.

    `points_group` says that in this kind of file a point may be a thousands mark.
    """
    decimal, missing = options.decimal, options.missing
    spellings = MISSING if missing is None else ("", *(word.lower() for word in missing))
    among_numbers = spellings + (MISSING_NUMBERS if missing is None else ())
    texts = [pa.chunked_array(pa.array(column)).combine_chunks() for _, column in cells.items()]
    readings: dict[int, _Readings] = {}
    columns: dict[int, pd.Series] = {}
    evident: set[str] = set()
    for j, text in enumerate(texts):
        if cells.columns[j] in (options.text or ()):
            columns[j] = _as_text(_blank(text, spellings), cells.index)
            continue
        mark, written = ".", text
        if decimal != "." and _is_decimal(",", text) and not _any_match(text, r"\."):
            mark, written = ",", pc.replace_substring(text, ",", ".")
        numbers = _plain_numbers(written, among_numbers, missing is None)
        has_mark = numbers is not None and pa.types.is_floating(numbers.type)
        unsure = mark == "." and (decimal == "," or (points_group and not _is_decimal(".", text)))
        if numbers is None or (has_mark and unsure):
            readings[j] = _Readings.of(_blank(text, among_numbers))
            evident |= readings[j].evident_marks
        else:
            columns[j] = _as_series(numbers, cells.index)
            evident |= {mark} if has_mark else set()

    doubts = {}
    for j, reading in readings.items():
        marks = {decimal} if decimal else reading.best_marks & evident or reading.best_marks
        if (doubt := reading.doubt(marks, cells.index)) is None:
            columns[j] = _as_series(pa.array(reading.values[max(marks)]), cells.index)
        else:
            labels = _blank(texts[j], spellings)
            columns[j] = _labels(labels, cells.index)
            if not doubt and columns[j].dtype == object:
                doubt = _look_alikes(labels, cells.index)
        if doubt:
            doubts[cells.columns[j]] = f"column {cells.columns[j]!r}, {doubt}"
    frame = pd.DataFrame(dict(sorted(columns.items())), cells.index, copy=False)
    return frame.set_axis(cells.columns, axis=1), doubts


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _is_decimal(mark: str, text: pa.Array) -> bool:
    """Whether an early cell has the mark where it cannot be grouping thousands."""
    return _any_match(text[:100], rf"^-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))$")


def _blank(text: pa.Array, spellings: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(spellings, text.type)), None, text)


def _plain_numbers(
    text: pa.Array, spellings: tuple[str, ...], gaps_are_words: bool
) -> pa.Array | None:
    """The column if every cell is a gap or a number as a program writes it."""
    for blanked in (False, True) if gaps_are_words else (True,):
        cells = _blank(text, spellings) if blanked else text
        for kind in (pa.int64(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:100].cast(kind)  # A cast goes on after an error, so fail early if at all.
                return cells.cast(kind)
    return None


def _parse(text: pa.Array, mark: str) -> np.ndarray:
    """Numbers as people write them: grouped digits, a currency, a percentage, (1) for -1."""
    encoded = text.dictionary_encode()
    cells = pc.replace_substring_regex(
        pc.replace_substring(encoded.dictionary, "−", "-"), CURRENCY, ""
    )
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1")
    group, point = f"[{',' if mark == '.' else '.'}{SPACES}]", re.escape(mark)
    whole = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|\d+"
    number = rf"^[+-]?(({whole})({point}\d*)?|{point}\d+)([eE][+-]?\d+)?([{SPACES}]?%)?$"
    cells = pc.if_else(pc.match_substring_regex(cells, number), cells, None)
    bare = pc.replace_substring(pc.replace_substring_regex(cells, f"{group}|%", ""), mark, ".")
    values = pc.divide(bare.cast(pa.float64()), pc.if_else(pc.ends_with(cells, "%"), 100.0, 1.0))
    return values.take(encoded.indices).to_numpy(False)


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


def _look_alikes(text: pa.Array, index: pd.Index) -> str:
    """What is wrong if two labels differ only as a typist's slips do: "Low", "low", "low."."""
    labels = pc.utf8_normalize(text, "NFC")
    levels = labels.unique().drop_null()
    folded = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(levels, "NFKC")), ".").to_pandas()
    if not (repeats := folded.duplicated()).any():
        return ""
    first, second = levels.filter(pa.array(folded == folded[repeats.idxmax()]))[:2].to_pylist()
    return (
        f"row {index[pc.index(labels, second).as_py()]}: {second!r} looks like {first!r}. Spell "
        "them alike, or write C(...) in the formula to keep them apart."
    )


def _labels(text: pa.Array, index: pd.Index) -> pd.Series:
    lower = pc.utf8_lower(text)
    if set(lower.unique().drop_null()[:3].to_pylist()) <= {"true", "false"}:
        truth = pd.Series(pc.equal(lower, "true").to_numpy(False), index, "boolean")
        return truth if truth.hasnans else truth.astype(bool)
    return _as_text(text, index)


def _as_text(text: pa.Array, index: pd.Index) -> pd.Series:
    return pd.Series(pc.utf8_normalize(text, "NFC").to_numpy(False), index, object)
