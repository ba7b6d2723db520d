"""Turns columns of text cells into numbers, true and false, or labels, without guessing."""

import contextlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "null",
    "<na>",
    "#n/a",
    "#na",
    "?",
    ".",
    "-",
    "--",
    "\\n",
)
MISSING += ("–", "—", "#div/0!", "#value!", "#null!", "#num!")
MISSING_NUMBERS = ("none", "missing", "nil")
"""These are gaps among numbers, but may be real levels of a factor."""
CURRENCY = r"[$€£¥₩][ \x{a0}]?|[ \x{a0}]?[$€£¥₩]"
SPACES = r" '’\x{a0}\x{202f}\x{2009}"


class _Readings(NamedTuple):
    """A column's values if the decimal mark is a point, and if it is a comma; NaN where invalid."""

    point: np.ndarray
    comma: np.ndarray

    def under(self, mark: str) -> np.ndarray:
        return self.point if mark == "." else self.comma

    @property
    def best_marks(self) -> set[str]:
        """The marks under which the most cells are numbers."""
        gaps = {mark: np.isnan(self.under(mark)).sum() for mark in ".,"}
        return {mark for mark in gaps if gaps[mark] == min(gaps.values())}


def typed_columns(
    cells: pd.DataFrame, decimal: str | None, missing: list[str] | None, semicolons: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The typed table, and what is wrong with each column that stays text though it looks numeric."""
    spellings = MISSING if missing is None else ("", *(word.lower() for word in missing))
    among_numbers = spellings + (MISSING_NUMBERS if missing is None else ())
    texts = [pa.chunked_array(pa.array(column)).combine_chunks() for _, column in cells.items()]
    plain = [_plain_numbers(text, among_numbers, missing is None) for text in texts]
    if decimal != "," and not semicolons:
        # Plain numbers then need no second reading, which keeps a clean file fast.
        doubtful = [j for j, numbers in enumerate(plain) if numbers is None]
    else:
        doubtful = [
            j
            for j, numbers in enumerate(plain)
            if numbers is None or pa.types.is_floating(numbers.type)
        ]
    present = {j: _blank(texts[j], among_numbers) for j in doubtful}
    readings = {j: _Readings(_parse(text, "."), _parse(text, ",")) for j, text in present.items()}
    shown = {
        m
        for r in readings.values()
        if len(r.best_marks) == 1
        for m in r.best_marks
        if np.isfinite(r.under(m)).mean() > 0.3
    }
    if any(
        numbers is not None and pa.types.is_floating(numbers.type)
        for j, numbers in enumerate(plain)
        if j not in readings
    ):
        shown.add(".")

    columns, doubts = [], {}
    for j, name in enumerate(cells.columns):
        if j not in readings:
            columns.append(_as_series(plain[j], cells.index))
            continue
        marks = {decimal} if decimal else readings[j].best_marks
        marks = marks & shown or marks
        values, doubt = _settle(
            pd.Series(present[j].to_numpy(False), cells.index, object), readings[j], marks
        )
        if doubt:
            doubts[name] = f"column {name!r}, {doubt}"
        columns.append(
            _labels(_blank(texts[j], spellings), cells.index)
            if values is None
            else _as_series(pa.array(values, from_pandas=True), cells.index)
        )
    frame = pd.DataFrame(dict(enumerate(columns)), cells.index, copy=False)
    return frame.set_axis(cells.columns, axis=1), doubts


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


def _settle(
    cells: pd.Series, readings: _Readings, marks: set[str]
) -> tuple[np.ndarray | None, str]:
    """A column's numbers; or none, with the reason if it looks as though it should have some."""
    values, filled = readings.under(max(marks)), cells.notna().to_numpy()
    stray = filled & np.isnan(values)
    if stray.any():
        row = cells.index[np.argmax(stray)]
        numeric = np.isfinite(np.fmax(*readings)).sum() >= filled.sum() / 2
        return None, numeric * (
            f"row {row}: {cells[row]!r} is not a number like the others. Mend it, list it under the "
            "key missing, check the key decimal, or write C(...) in the formula for a factor."
        )
    if len(marks) > 1 and (differs := filled & (readings.point != readings.comma)).any():
        row = cells.index[np.argmax(differs)]
        return None, (
            f"row {row}: {cells[row]!r} has a decimal mark or else a thousands mark. Say which is the "
            'decimal mark with the key decimal: "." or ",".'
        )
    return values, ""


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


def _labels(text: pa.Array, index: pd.Index) -> pd.Series:
    lower = pc.utf8_lower(text)
    if set(lower.unique().drop_null()[:3].to_pylist()) <= {"true", "false"}:
        truth = pd.Series(pc.equal(lower, "true").to_numpy(False), index, "boolean")
        return truth if truth.hasnans else truth.astype(bool)
    return pd.Series(pc.utf8_normalize(text, "NFC").to_numpy(False), index, object)
