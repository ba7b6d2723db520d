"""Reads a data file of any supported format. Rows are numbered as a spreadsheet shows."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from jaxreg.data.columns import column_of
from jaxreg.errors import DataError, listing
from jaxreg.io.cells import typed_columns
from jaxreg.io.delimited import read_delimited
from jaxreg.io.keys import Reading
from jaxreg.io.layout import Grid, body
from jaxreg.io.totals import total_rows
from jaxreg.io.typed_files import TYPED_READERS, read_typed
from jaxreg.io.workbooks import WORKBOOKS, read_workbook

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
BAD_ARCHIVE = (EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
NOT_PLAIN_TEXT = (*TYPED_READERS, *WORKBOOKS, *DECOMPRESSORS, ".zip")
"""A file with any other ending is read as delimited text."""


class Table(NamedTuple):
    file: str
    frame: pd.DataFrame
    doubts: dict[str, str]
    """For each column that is neither plainly numbers nor plainly labels, what is wrong."""
    cells: Any = ()
    """As the file has them, if it holds text and not typed columns."""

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
        source, ending = _unpacked(path)
        if ending in TYPED_READERS:
            table = Table(str(path), *read_typed(source, ending, options))
        else:
            content = source.read_bytes() if isinstance(source, Path) else source.getvalue()
            if ending in WORKBOOKS:
                table = _from_grid(path, read_workbook(content, ending, options), options)
            else:
                table = _from_grid(path, read_delimited(content, options), options)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (DataError, pa.ArrowException, csv.Error) as error:
        raise DataError(f"{path}: {error}") from None
    return table._replace(frame=_without_codes(table.frame, options.missing or []))


def _unpacked(path: Path) -> tuple[Path | io.BytesIO, str]:
    """The file, or else what it holds compressed, and the ending that tells its format."""
    ending = path.suffix.lower()
    try:
        if ending in DECOMPRESSORS:
            name, content = path.stem, DECOMPRESSORS[ending](path.read_bytes())
        elif ending == ".zip":
            name, content = _only_member(path)
        else:
            return path, ending
    except BAD_ARCHIVE as error:
        raise DataError(f"it cannot be decompressed ({error}).") from None
    return io.BytesIO(content), PurePosixPath(name).suffix.lower()


def _only_member(path: Path) -> tuple[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own to an archive.
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise DataError(f"it must hold one file, not {len(names)} ({listing(names)}).")
        return names[0], archive.read(names[0])


def _from_grid(path: Path, grid: Grid, options: Reading) -> Table:
    cells = body(grid, options)
    frame, doubts = typed_columns(cells, options, grid.points_group)
    totals = [] if options.totals == "keep" else total_rows(frame)
    if options.skip_footer == 0:
        totals = [row for row in totals if row != frame.index[-1]]
    if totals and options.totals is None:
        at_end = totals == list(frame.index[-len(totals) :])
        raise DataError(
            f"row {totals[0]} looks like a total or an average of other rows"
            + (f", and so do the rows {listing(totals[1:])}" if totals[1:] else "")
            + ". Set the key totals to skip or to keep"
            + (f", or skip_footer to {len(totals)}." if at_end else ".")
        )
    if totals:
        cells = cells.drop(index=totals)
        frame, doubts = typed_columns(cells, options, grid.points_group)
    # Columns with no name were kept until now, since a total's label is often in one.
    named = cells.columns != ""
    return Table(str(path), frame.loc[:, named], doubts, cells.loc[:, named])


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
