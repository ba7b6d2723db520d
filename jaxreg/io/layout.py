"""Finds the table among the cells of a sheet: its header, its rows, and what lies around them."""

import collections
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.errors import DataError
from jaxreg.io.keys import Reading

PROBE_ROWS = 200
"""The header and the separator are found from so many rows at the top of a file."""
NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+([eE][-+]?\d+)?\s*")


class Grid(NamedTuple):
    """What a text file or a sheet holds."""

    cells: pd.DataFrame
    """As text, from the header down, by row number."""
    points_group: bool = False
    """Whether in this kind of file a point may be a thousands mark."""
    row_names: bool | None = None
    """Whether each row starts with a name for which the header has no cell; None if unknown."""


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
    # If that row has numbers, the header may be a row of words above it that lacks a name or two.
    top = full
    while top >= 0 and any(map(NUMBER.fullmatch, rows[top])):
        top -= 1
    cells = [rows[full][j] for j in sorted(filled[full])]
    # A lone word is a title, unless the row below it does not even start with a name.
    least = max(len(usual) / 2, 1 if NUMBER.fullmatch(cells[0]) else 2)
    if top >= 0 and len(filled[top]) >= least:
        return top
    if sum(bool(FRACTION.fullmatch(cell)) for cell in cells) > len(cells) / 2:
        raise DataError(
            f"row {full + 1} holds numbers, where the names of the columns should be. Add a "
            f"header or, if these are the names, set the key header_row to {full + 1}."
        )
    return full


def body(grid: Grid, options: Reading) -> pd.DataFrame:
    """The rows below the header, trimmed and named, without blank rows or a footer."""
    names = [clean_name(name) for name in grid.cells.iloc[0]]
    rows = grid.cells.iloc[1:].apply(lambda column: column.str.strip())
    filled = (rows != "").to_numpy(bool)
    counts = filled.sum(axis=1)
    kept = counts > 0
    if options.skip_footer is not None:
        kept[np.flatnonzero(kept)[max(0, kept.sum() - options.skip_footer) :]] = False
    elif (counts > 1).any():
        # Lone cells at the end, set off by a blank row, are notes.
        end = rows.index[counts > 1][-1]
        if end + 1 not in rows.index[kept]:
            kept &= rows.index <= end
    if not kept.any():
        raise DataError("it has no rows below its header.")
    # Where only the last rows go, as is usual, a slice saves copying the others.
    chosen = slice(kept.sum()) if kept[: kept.sum()].all() else kept
    rows, filled = rows.iloc[chosen], filled[chosen]
    names = _aligned(names, filled, grid)
    used = filled.any(axis=0) | np.array(names, bool)
    return rows.set_axis(names, axis=1).loc[:, used]


def _aligned(names: list[str], filled: np.ndarray, grid: Grid) -> list[str]:
    """The names over their own columns. A header that stops short may lack either end."""
    past = max((j + 1 for j, name in enumerate(names) if name), default=0)
    if past == len(names) or not names[0]:
        return names
    if grid.row_names:
        return ["", *names[:-1]]
    if grid.row_names is None and filled[:, past].mean() > 0.5:
        raise DataError(
            f"the header (row {grid.cells.index[0]}) ends one cell before the rows do. If each "
            "row starts with a name, as R writes it, set the key row_names to true; if the last "
            "column has no name, set it to false. Or check the keys separator and header_row."
        )
    return names
