"""Reads a CSV, TSV, xlsx or Parquet file. Rows are numbered as a spreadsheet shows."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxreg.data.columns import column_of
from jaxreg.errors import DataError, listing, suggestion
from jaxreg.io.cells import typed_columns
from jaxreg.io.keys import Reading
from jaxreg.io.layout import body, clean_name, header_index, refuse_total

SEPARATORS = ("\t", ";", "|", ",")
PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
PROBE_ROWS = 200


class Table(NamedTuple):
    file: str
    frame: pd.DataFrame
    doubts: dict[str, str]
    """For each column that is neither plainly numbers nor plainly labels, what is wrong."""
    cells: Any = ()
    """As the file has them."""

    def check(self, columns: list[str]) -> None:
        """Refuse to use a doubtful column as it stands."""
        for name in columns:
            if name in self.doubts:
                raise DataError(f"{self.file}: {self.doubts[name]}")

    def as_written(self, name: str) -> pd.Series:
        """A column in which a code such as 007 keeps its zeros."""
        column = column_of(self.frame, name, self.file)
        return self.cells[name].astype(object) if name in self.cells else column

    def check_codes(self, columns: Iterable[str]) -> None:
        """Refuse to make a factor of numbers if that merges codes, such as 1.1 and 1.10."""
        for name in columns:
            if name not in self.cells or self.frame[name].dtype.kind not in "iuf":
                continue
            values = self.frame[name].dropna()
            texts = self.cells[name].loc[values.index].str.replace(r"[.,]0+$", "", regex=True)
            texts = texts.drop_duplicates()
            if (merged := values[texts.index].duplicated(keep=False)).any():
                first, second = values[texts.index][merged].sort_values(kind="stable").index[:2]
                raise DataError(
                    f"{self.file}: column {name!r}, row {second}: {texts[second]!r} is the same "
                    f"number as {texts[first]!r}. Write them alike or, if they are different "
                    "codes, list the column under the key text."
                )


def read_table(path: Path, options: Reading) -> Table:
    try:
        if path.suffix.lower() in PARQUET:
            table = _from_parquet(path, options)
        else:
            is_workbook = path.suffix.lower() in WORKBOOKS
            grid, separator = (
                (_from_workbook(path, options), ",") if is_workbook else _from_text(path, options)
            )
            cells = body(grid, options)
            table = Table(str(path), *typed_columns(cells, options, separator != ","), cells)
            if options.skip_footer is None:
                refuse_total(table.frame, cells)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (DataError, pa.ArrowException, csv.Error) as error:
        raise DataError(f"{path}: {error}") from None
    return table._replace(frame=_without_codes(table.frame, options.missing or []))


def _without_codes(frame: pd.DataFrame, missing: list[str]) -> pd.DataFrame:
    """A gap for each number that stands for one, such as -999, however it was written."""
    codes = pd.to_numeric(
        pd.Series(missing, dtype=str).str.replace(",", "."), errors="coerce"
    ).dropna()
    for j, (_, column) in enumerate(frame.items() if len(codes) else ()):
        if column.dtype.kind in "iuf" and (gaps := column.isin(codes)).any():
            frame.isetitem(
                j, (column if column.dtype.kind == "f" else column.astype("Int64")).mask(gaps)
            )
    return frame


def _from_parquet(path: Path, options: Reading) -> Table:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=clean_name)
    frame.index = frame.index + 1
    text = frame.loc[:, [pd.api.types.infer_dtype(c) == "string" for _, c in frame.items()]]
    stripped = text.astype("string[pyarrow]").fillna("").apply(lambda column: column.str.strip())
    typed, doubts = typed_columns(stripped, options, False)
    return Table(str(path), frame.assign(**dict(typed.items())), doubts, stripped)


def _from_workbook(path: Path, options: Reading) -> pd.DataFrame:
    """The cells of the sheet as text, from its header down."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise DataError(
                f"there is no sheet {options.sheet!r}. {suggestion(options.sheet, names)}"
            )
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in names
            if options.sheet in (None, name)
        }
    except CalamineError as error:
        raise DataError(f"it is not a readable workbook ({error}).") from None
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if len(sheets) > 1:
        raise DataError(f"it has several sheets ({listing(sheets)}). Name one with the key sheet.")
    rows = next(iter(sheets.values())).to_python(skip_empty_area=False) if sheets else []
    cells = [
        [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    first = header_index(cells[:PROBE_ROWS], options)
    return pd.DataFrame(cells[first:], range(first + 1, len(cells) + 1), dtype="string[pyarrow]")


def _from_text(path: Path, options: Reading) -> tuple[pd.DataFrame, str]:
    """The cells of a text file from its header down, and their separator."""
    try:
        text = path.read_text(encoding=options.encoding)
    except (UnicodeError, LookupError):
        text = "\0"
    if "\0" in text:
        raise DataError(
            f"it is not {options.encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or "
            "give the key encoding, such as cp1252 (Western), cp949 (Korean) or utf-16."
        )
    head = text[:2_000_000]
    separator = options.separator or max(SEPARATORS, key=lambda s: _evenness(_probe(head, s)))
    rows = _probe(head, separator)
    first = header_index(rows, options)
    above = csv.reader(lines := io.StringIO(head), delimiter=separator)
    collections.deque(itertools.islice(above, first), maxlen=0)
    width = collections.Counter(len(row) for row in rows[first:] if any(row)).most_common(1)[0][0]
    ragged: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number + first] = next(
            csv.reader(io.StringIO(row.text), delimiter=separator), []
        )
        return "skip"

    names = [str(j) for j in range(width)]
    rest = text[lines.tell() :]
    if f'{separator} "' in head:  # Arrow takes a quote after a space for part of the cell.
        rest = re.sub(f'("[^"]*")|(?<={re.escape(separator)}) +(?=")', lambda m: m[1] or "", rest)
    grid = pyarrow.csv.read_csv(
        pa.BufferReader(rest.rstrip("\x1a").encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    grid.index = np.setdiff1d(np.arange(len(grid) + len(ragged)) + first + 1, list(ragged), True)
    return _with_ragged(grid, ragged, len(rows[first]), options), separator


def _with_ragged(
    grid: pd.DataFrame, ragged: dict[int, list[str]], header_width: int, options: Reading
) -> pd.DataFrame:
    """Put back the rows that differ only by empty cells at their end. Drop comments and notes."""
    width, mended = grid.shape[1], {}
    last = grid.index[(grid.iloc[:, 0] != "") | (grid.iloc[:, -1] != "")].max() if ragged else 0
    for number, cells in ragged.items():
        filled = [j for j, cell in enumerate(cells) if cell.strip()]
        note = filled == [0] and number > last and re.match(r"\s*[^\d\s+.-]", cells[0])
        if (
            not filled
            or cells[0].lstrip().startswith("#")
            or (note and options.skip_footer is None)
        ):
            continue
        in_footer = options.skip_footer and number > last
        if not in_footer and (filled[-1] >= width or len(cells) < min(width, header_width)):
            raise DataError(
                f"row {number} has {len(cells)} cells, and the others have {width}. Mend that row; "
                "if a cell holds the separator, put it in quotes. The keys separator, header_row "
                "and skip_footer say where the table is."
            )
        mended[number] = (cells + [""] * width)[:width]
    if not mended:
        return grid
    extra = pd.DataFrame(mended.values(), list(mended), grid.columns, dtype="string[pyarrow]")
    return pd.concat([grid, extra]).sort_index()


def _probe(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    # Under the wrong separator a stray quote can open a cell that never ends.
    with contextlib.suppress(csv.Error):
        rows.extend(itertools.islice(reader, PROBE_ROWS))
    return rows


def _evenness(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    most = max(widths.values(), default=0)
    return most if 2 * most > sum(map(any, rows)) - 10 else 0
