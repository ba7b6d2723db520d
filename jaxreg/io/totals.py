"""Finds the rows that only sum or average others, and so must not be fitted as observations."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

TOTAL = r"(grand |sub-? ?)?totals?|sum|summe|zwischensumme|gesamt|합계|총계|소계"
SUMMARY = rf"{TOTAL}|average|avg\.?|mean|median|overall|all|mittelwert|평균"
"""Words such as "Average" are also ordinary levels, so their rows are judged by their numbers."""
RELATIVE_ERROR = 1e-4
"""A total that was rounded for display is usually this near to the sum."""
LEAST_ADDENDS = 5
"""With fewer, a row that has no label could add up those above it by chance."""
TRIED_BLOCKS = 30
"""Rows that are labelled alike are all subtotals or none is, so the first ones decide."""


def total_rows(frame: pd.DataFrame) -> list[int]:
    """The numbers of such rows, in order."""
    if len(frame) < 2:
        return []
    numbers = [column for _, column in frame.items() if column.dtype.kind in "iuf"]
    factors = [column for _, column in frame.items() if column.dtype == "category"]
    found = np.zeros(len(frame), bool)
    for factor in factors:
        found |= _plainly_labelled(factor)
    grand = found.copy()
    for factor in factors:
        for rows, with_means in _candidates(factor):
            ends = np.flatnonzero(rows | grand)[:TRIED_BLOCKS]
            agrees = _summarise_blocks(numbers, ends, with_means)[~grand[ends]]
            if 2 * agrees.sum() > len(agrees):
                found |= rows
    found[-1] |= _summarises_all(numbers, ~found)
    return frame.index[found].tolist() if not found.all() else []


def _rows_like(factor: pd.Series, pattern: str) -> np.ndarray:
    matches = factor.cat.categories.str.contains(f"(?i){pattern.replace('(', '(?:')}")
    return np.append(matches, False)[factor.cat.codes]


def _plainly_labelled(factor: pd.Series) -> np.ndarray:
    """The rows whose label no other row has: "Total" anywhere, or "Average" at the end."""
    rows = _rows_like(factor, f"^({SUMMARY}):?$")
    if not rows.any():
        return rows
    rows[rows] = ~factor[rows].duplicated(keep=False)
    at_end = np.logical_and.accumulate(rows[::-1])[::-1]
    return at_end | (rows & _rows_like(factor, f"^({TOTAL}):?$"))


def _candidates(factor: pd.Series) -> Iterator[tuple[np.ndarray, bool]]:
    """Sets of rows that may each close a block, and whether they may hold means and not sums."""
    labelled = _rows_like(factor, rf"^({SUMMARY})($|[ :])| ({SUMMARY}):?$")
    for rows, with_means in ((labelled, True), (factor.isna().to_numpy(), False)):
        # A block has at least two rows before the one that closes it.
        if 0 < rows.sum() <= len(rows) / 2:
            yield rows, with_means


def _summarise_blocks(numbers: list[pd.Series], ends: np.ndarray, with_means: bool) -> np.ndarray:
    """Which of the rows `ends` sum or average the rows since the one before, in most columns."""
    starts = np.append(0, ends[:-1] + 1)
    n_rows, n_telling, n_agreeing = ends - starts, np.zeros(len(ends)), np.zeros(len(ends))
    for column in numbers:
        values = column.iloc[: ends[-1] + 1].to_numpy(float, na_value=np.nan)
        known = np.isfinite(values)
        sums, counts, addends = (
            _block_sums(part, starts, ends)
            for part in (np.where(known, values, 0), known, known & (values != 0))
        )
        # A year or a group's number that is merely repeated says nothing either way.
        stated = values[ends]
        telling = known[ends] & (stated != 0) & (stated != values[ends - 1])
        agreeing = _agree(stated, sums) & (addends >= (2 if with_means else LEAST_ADDENDS))
        if with_means:
            agreeing |= _agree(stated, sums / np.maximum(counts, 1))
        n_telling += telling
        n_agreeing += telling & agreeing
    return (n_rows > 1) & (2 * n_agreeing >= np.maximum(n_telling, 1))


def _block_sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    running = np.append(0, np.cumsum(values))
    return running[ends] - running[starts]


def _agree(stated: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Whether each stated value is the exact one, perhaps rounded to two or three decimals."""
    close = np.abs(stated - exact) <= RELATIVE_ERROR * np.abs(stated)
    return close | (stated == exact.round(2)) | (stated == exact.round(3))


def _summarises_all(numbers: list[pd.Series], ordinary: np.ndarray) -> bool:
    """Whether the last row sums the ordinary ones in most columns, or averages them in all."""
    is_sum, is_mean = [], []
    for column in numbers:
        values = column.to_numpy(float, na_value=np.nan)
        last, above = values[-1], values[:-1]
        if not 0 < abs(last) < np.inf:
            continue
        above = above[ordinary[:-1] & np.isfinite(above)]
        several, total = np.count_nonzero(above) >= LEAST_ADDENDS, above.sum()
        is_sum.append(bool(several and abs(total / last - 1) < RELATIVE_ERROR))
        if several and last != above[-1]:
            is_mean.append(_agree(last, total / len(above)) and not last.is_integer())
    return 2 * sum(is_sum) >= max(1, len(is_sum)) or (len(is_mean) > 1 and all(is_mean))
