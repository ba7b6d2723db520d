"""Splits delimited text into cells, so that no row vanishes and no cell moves to another column."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jaxreg.errors import DataError
from jaxreg.io.keys import Reading
from jaxreg.io.layout import NUMBER, PROBE_ROWS, Grid, header_index

SEPARATORS = ("\t", ";", "|", ",")
PROBE_CHARACTERS = 2_000_000
BLOCK_BYTES = 1 << 24
"""Arrow parses so much at a time, and no row can be longer."""
QUOTED_NAMES_AND_SPACES = re.compile(r'"[^"\n]*"(( "[^"\n]*")+\n|\n"[^"\n]*" )')
"""How R's `write.table` starts a file by default."""
Rows = dict[int, list[str]]


def read_delimited(content: bytes, options: Reading) -> Grid:
    text = _decoded(content, options.encoding)
    separator = options.separator or _find_separator(text[:PROBE_CHARACTERS])
    row_names = options.row_names
    if row_names is None and _has_quoted_row_names(text[:PROBE_CHARACTERS], separator):
        row_names = True
    # R's write.table puts a backslash before a quote in a cell, where others double the quote.
    if "\\" in text and re.search(rf'\\"[^"\n{re.escape(separator)}]', text):
        text = text.replace('\\"', '""')
    if separator == " ":
        text = _single_spaced(text)
    elif f'{separator} "' in text[:PROBE_CHARACTERS]:
        # Arrow takes a quote after a space for part of the cell.
        text = _outside_quotes(text, f'(?<={re.escape(separator)}) +(?=")')

    head = text[:PROBE_CHARACTERS]
    rows = _probe(head, separator)
    first = header_index(_below_row_names(rows) if row_names else rows, options)
    above = csv.reader(lines := io.StringIO(head), delimiter=separator)
    collections.deque(itertools.islice(above, first), maxlen=0)
    width = collections.Counter(len(row) for row in rows[first:] if any(row)).most_common(1)[0][0]
    table_text = text[lines.tell() :].rstrip("\x1a")
    cells, ragged = _split(table_text, separator, width, first + 1)
    if '"' in table_text and len(cells) + len(ragged) <= table_text.count("\n"):
        _refuse_swallowed_rows(cells, ragged, separator)
    header_width = len(rows[first])
    cells = _with_ragged(cells, ragged, first + 1, header_width + bool(row_names), options)
    if row_names is None and header_width < width:
        _refuse_cells_past_header(cells, header_width)
    return Grid(cells, separator != ",", row_names)


def _decoded(content: bytes, encoding: str) -> str:
    """The text, with every kind of line ending as a newline."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except (UnicodeError, LookupError):
        text = "\0"
    if "\0" in text:
        raise DataError(
            f"it is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, or give the "
            "key encoding, such as cp1252 (Western), cp949 (Korean) or utf-16. A file in another "
            "format needs its own ending: .xlsx, .parquet, .feather, .dta, .gz or .zip."
        )
    return text


def _probe(head: str, separator: str, skip_spaces: bool = False) -> list[list[str]]:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=skip_spaces)
    rows: list[list[str]] = []
    # Under the wrong separator a stray quote can open a cell that never ends.
    with contextlib.suppress(csv.Error):
        rows.extend(itertools.islice(reader, PROBE_ROWS))
    return rows


def _find_separator(head: str) -> str:
    if QUOTED_NAMES_AND_SPACES.match(head):
        return " "
    evenness = {mark: _evenness(_probe(head, mark, skip_spaces=True)) for mark in SEPARATORS}
    if any(evenness.values()):
        return max(SEPARATORS, key=evenness.__getitem__)
    # Names and labels have spaces too, so these separate only if they do so in every row.
    rows = _probe(_single_spaced(head), " ")
    header, *others = [len(row) for row in rows if row] or [0]
    return " " if header > 1 and set(others) in ({header}, {header + 1}) else SEPARATORS[0]


def _evenness(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    most = max(widths.values(), default=0)
    return most if 2 * most > sum(map(any, rows)) - 10 else 0


def _has_quoted_row_names(head: str, separator: str) -> bool:
    """Whether the header is one cell short, and it and each row start with a quote, as in R."""
    rows = _probe(head.replace('\\"', '""'), separator)
    if len(rows) < 2 or not all(line.startswith('"') for line in head.split("\n", 2)[:2]):
        return False
    if len(rows[1]) != len(rows[0]) + 1:
        return False
    # A program that quotes every cell may just end each row with a separator.
    others = [row for row in rows[1:] if row]
    return len({row[0] for row in others}) == len(others) and any(row[-1] for row in others)


def _below_row_names(rows: list[list[str]]) -> list[list[str]]:
    """The rows without their names, so that they line up with the header."""
    width = max(map(len, rows), default=0)
    return [row[1:] if len(row) == width else row for row in rows]


def _single_spaced(text: str) -> str:
    """Text without the spaces that only align its columns, or NumPy's # before the names."""
    text = text.removeprefix("# ")
    header, *rows = _probe(text[:PROBE_CHARACTERS], " ") or [[]]
    if all(header[1:]) and {len(row) for row in rows if row} in ({len(header)}, {len(header) + 1}):
        return text  # Two spaces in a row can only be around an empty cell.
    return _outside_quotes(text, r"(?m:^ +| +$)| +(?= )")


def _outside_quotes(text: str, pattern: str) -> str:
    """The text without the matches of a pattern, except for those inside quotes."""
    return re.sub(f'("[^"]*")|{pattern}', r"\1", text)


def _split(text: str, separator: str, width: int, first_row: int) -> tuple[pd.DataFrame, Rows]:
    """The rows that have `width` cells, and the others, each by its number."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number + first_row - 1] = row.text
        return "skip"

    names = [str(j) for j in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode() + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    except pa.ArrowInvalid:
        # Arrow does not say which row ran past its block.
        collections.deque(_rows(text, separator, first_row), maxlen=0)
        raise
    numbers = np.arange(len(cells) + len(ragged)) + first_row
    cells.index = np.setdiff1d(numbers, list(ragged), assume_unique=True)
    return cells, {n: next(_rows(row, separator, n), []) for n, row in ragged.items()}


def _rows(text: str, separator: str, first_row: int) -> Iterator[list[str]]:
    """The rows of a text, or an error that names the one whose cell does not end."""
    number = first_row
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator):
            yield row
            number += 1
    except csv.Error:
        raise _unclosed_quote(number) from None


def _unclosed_quote(row: int) -> DataError:
    return DataError(
        f"row {row} opens a quote that it does not close, so the rows after it would be read as "
        'one cell. Remove the quote, or write it twice inside quotes, as in "5"" pipe".'
    )


def _refuse_swallowed_rows(cells: pd.DataFrame, ragged: Rows, separator: str) -> None:
    """Refuse a cell of several lines if those lines are really rows of the table."""
    width = cells.shape[1]
    numeric = [
        2 * sum(bool(NUMBER.fullmatch(cell)) for cell in column) >= max(1, (column != "").sum())
        for _, column in cells.iloc[1:PROBE_ROWS].items()
    ]
    suspects = [(n, j, cell) for n, row in ragged.items() for j, cell in enumerate(row)]
    for j, (_, column) in enumerate(cells.items()):
        long = column[column.str.contains("\n", regex=False)]
        long = long[long.str.count(re.escape(separator)) >= width - 1]
        suspects += [(n, j, cell) for n, cell in long.items()]
    for number, j, cell in sorted(suspects):
        opening, _, rest = cell.partition("\n")
        following = rest.lstrip("\n").partition("\n")[0]
        # If the quote is a stray one, these are the rest of its row and the start of the next.
        pieces = [*enumerate(opening.split(separator), j), *enumerate(following.split(separator))]
        if "\n" in cell and {k for k, _ in pieces} >= set(range(width)):
            expected = [piece for k, piece in pieces if k < width and numeric[k]]
            n_numbers = sum(bool(NUMBER.fullmatch(piece.strip('"'))) for piece in expected)
            if 2 * n_numbers >= len(expected) or rest.count("\n") > PROBE_ROWS:
                raise _unclosed_quote(number)


def _with_ragged(
    cells: pd.DataFrame, ragged: Rows, header_row: int, header_width: int, options: Reading
) -> pd.DataFrame:
    """Put back the rows that differ only by empty cells at their end. Drop comments and notes."""
    if not ragged:
        return cells
    width, mended = cells.shape[1], {}
    last = cells.index[(cells.iloc[:, 0] != "") | (cells.iloc[:, -1] != "")].max()
    hashes = cells.iloc[1:, 0].str.lstrip().str.startswith("#")
    hash_is_data = 2 * hashes.sum() > len(hashes)
    for number, row in ragged.items():
        filled = [j for j, cell in enumerate(row) if cell.strip()]
        if not filled:
            continue
        has_numbers = any(map(NUMBER.fullmatch, row))
        comment = row[0].lstrip().startswith("#") and not (hash_is_data or has_numbers)
        note = filled == [0] and number > last and re.match(r"\s*[^\d\s+.-]", row[0])
        if number != header_row and (comment or (note and options.skip_footer is None)):
            continue
        in_footer = options.skip_footer and number > last
        too_short = number != header_row and len(row) < min(width, header_width)
        if not in_footer and (too_short or filled[-1] >= width):
            raise _ragged_row(number, len(row), width)
        mended[number] = (row + [""] * width)[:width]
    if not mended:
        return cells
    extra = pd.DataFrame(mended.values(), list(mended), cells.columns, dtype="string[pyarrow]")
    return pd.concat([cells, extra]).sort_index()


def _refuse_cells_past_header(cells: pd.DataFrame, header_width: int) -> None:
    """Where most rows merely end with a separator, one that has a value there has been shifted."""
    past = cells.iloc[:, header_width:].apply(lambda column: column.str.strip() != "").any(axis=1)
    if 0 < past.sum() <= (cells.iloc[1:, 0] != "").sum() / 2:
        raise _ragged_row(past.idxmax(), cells.shape[1], header_width)


def _ragged_row(number: int, n_cells: int, width: int) -> DataError:
    return DataError(
        f"row {number} has {n_cells} cells, and the others have {width}. Mend that row: close its "
        "quotes, and put a cell that holds the separator in quotes. The keys separator, header_row "
        "and skip_footer say where the table is."
    )
