"""Reads the cells of one sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from jaxreg.errors import DataError, listing, suggestion
from jaxreg.io.keys import Reading
from jaxreg.io.layout import PROBE_ROWS, Grid, header_index

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SPANS_ROWS = re.compile(rb'number-rows-spanned="(?!1")')
"""How OpenDocument marks a cell that is merged with those below it."""


def read_workbook(content: bytes, ending: str, options: Reading) -> Grid:
    reports_merges = ending != ".ods"
    sheet = _only_sheet(content, options.sheet, reports_merges)
    if not reports_merges:
        _refuse_merged_rows(content)
    mark = options.decimal or "."
    rows = [
        [_as_text(cell, mark) for cell in row] for row in sheet.to_python(skip_empty_area=False)
    ]
    merges = sheet.merged_cell_ranges if reports_merges else []
    # A merged cell holds its value in its top left corner only.
    for (top, left), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    first = header_index(rows[:PROBE_ROWS], options)
    for (top, left), (bottom, right) in merges:
        for row in rows[max(top, first + 1) : bottom + 1]:
            if sum(map(bool, row)) > 1:  # A cell that is alone in its row is a heading or a note.
                row[left : right + 1] = row[left : left + 1] * len(row[left : right + 1])
    cells = pd.DataFrame(rows[first:], range(first + 1, len(rows) + 1), dtype="string[pyarrow]")
    return Grid(cells, row_names=options.row_names)


def _only_sheet(content: bytes, wanted: str | None, with_merges: bool) -> CalamineSheet:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names
        if wanted is not None and wanted not in names:
            raise DataError(f"there is no sheet {wanted!r}. {suggestion(wanted, names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=with_merges)
            for name in names
            if wanted in (None, name)
        }
    except CalamineError as error:
        raise DataError(f"it is not a readable workbook ({error}).") from None
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if not sheets:
        raise DataError("it is empty.")
    # Beside a table, a sheet with a single column holds notes.
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.width > 1} or sheets
    if len(sheets) > 1:
        raise DataError(f"it has several sheets ({listing(sheets)}). Name one with the key sheet.")
    return next(iter(sheets.values()))


def _refuse_merged_rows(content: bytes) -> None:
    """calamine cannot say which cells of an OpenDocument file are merged."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            merged = SPANS_ROWS.search(archive.read("content.xml"))
    except (zipfile.BadZipFile, KeyError):
        raise DataError("it is not an OpenDocument workbook. Give it its own ending.") from None
    if merged:
        raise DataError("it has cells merged across rows. Unmerge them, or save it as .xlsx.")


def _as_text(cell: Any, decimal_mark: str) -> str:
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal_mark)
    return str(cell)
