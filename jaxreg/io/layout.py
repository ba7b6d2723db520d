"""Finds the table among the cells of a sheet: its header, its rows, and what lies around them."""

import collections
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import DataError
from jaxreg.io.keys import Reading

TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|합계|총계", re.IGNORECASE)
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")


def clean_name(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())


def header_index(rows: list[list[str]], options: Reading) -> int:
    """The first row that fills the table's width, which a title above it does not."""
    filled = [{j for j, cell in enumerate(row) if cell.strip()} for row in rows]
    if not any(filled):
        raise DataError("it is empty.")
    if options.header_row is not None:
        if not any(filled[options.header_row - 1 : options.header_row]):
            raise DataError(
                f"header_row is {options.header_row}, and that row is empty or too far down."
            )
        return options.header_row - 1
    usual = collections.Counter(map(frozenset, filter(None, filled))).most_common(1)[0][0]
    # Row names have no header, so the first of the usual cells may be empty.
    needed = usual - {min(usual)} if len(usual) > 1 else usual
    full = next(i for i, cells in enumerate(filled) if cells >= needed)
    here, above = (any(map(NUMBER.fullmatch, rows[i])) for i in (full, full - 1))
    # Words in most cells above a row with numbers are a header that lacks a name or two.
    if full and here and not above and len(filled[full - 1]) > len(usual) / 2:
        return full - 1
    return full


def body(grid: pd.DataFrame, options: Reading) -> pd.DataFrame:
    """The named columns of the rows below the header, trimmed, without blank rows or a footer."""
    names = [clean_name(name) for name in grid.iloc[0]]
    rows = grid.iloc[1:].apply(lambda column: column.str.strip()).set_axis(names, axis=1)
    cells = (rows != "").sum(axis=1)
    rows, cells = rows[cells > 0], cells[cells > 0]
    if options.skip_footer is not None:
        rows = rows.iloc[: max(0, len(rows) - options.skip_footer)]
    elif len(rows) > 1:
        # Lone cells at the end, set off by a blank row, are notes.
        end = cells.index[cells > 1].max()
        if len(names) > 1 and cells.index[-1] > end and end + 1 not in cells.index:
            rows = rows.loc[:end]
    if rows.empty:
        raise DataError("it has no rows below its header.")
    return rows.loc[:, [bool(name) for name in names]]


def refuse_total(frame: pd.DataFrame, cells: pd.DataFrame) -> None:
    """Refuse a last row that is labelled as a total, or whose numbers are those above added up."""
    labels = [cell for cell in cells.iloc[-1] if TOTAL.fullmatch(cell)]
    labelled = any((cells == label).to_numpy(bool).sum() == 1 for label in labels)
    adds_up = []
    for _, column in frame.select_dtypes("number").items():
        values = column.to_numpy(float, na_value=np.nan)
        if abs(last := values[-1]) > 0:
            several = np.count_nonzero(np.abs(values[:-1]) > 0) >= 5
            adds_up.append(several and abs(np.nansum(values[:-1]) / last - 1) < 1e-4)
    if len(frame) > 1 and (labelled or 2 * sum(adds_up) >= max(1, len(adds_up))):
        raise DataError(
            f"its last row ({frame.index[-1]}) looks like a total. Set skip_footer to 1 to "
            "leave it out, or to 0 to keep it."
        )
