"""Reads Parquet, Feather and Stata files, whose columns keep the types that the file states."""

import io
import struct
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from jaxreg.errors import DataError
from jaxreg.io.keys import Reading
from jaxreg.io.labels import Labels
from jaxreg.io.layout import clean_name

Source = Path | io.BytesIO
POLARS_CATEGORICAL = b"_PL_CATEGORICAL"
"""Starts a key in the metadata of a column whose levels polars keeps in order of appearance."""


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _read_parquet(source: Source) -> tuple[pd.DataFrame, list[str]]:
    schema = pyarrow.parquet.ParquetDataset(source).schema
    text = [field.name for field in schema if _is_text(field.type)]
    # Parquet stores text as a dictionary, so asking for one spares hashing each cell.
    return _from_arrow(pyarrow.parquet.read_table(source, read_dictionary=text), text)


def _read_feather(source: Source) -> tuple[pd.DataFrame, list[str]]:
    table = pyarrow.feather.read_table(source)
    return _from_arrow(table, [field.name for field in table.schema if _is_text(field.type)])


def _from_arrow(table: pa.Table, text: list[str]) -> tuple[pd.DataFrame, list[str]]:
    unordered = list(text)
    for j, field in enumerate(table.schema):
        if any(key.startswith(POLARS_CATEGORICAL) for key in field.metadata or ()):
            unordered.append(field.name)
        elif pa.types.is_decimal(field.type):
            table = table.set_column(j, field.name, table.column(j).cast(pa.float64()))
        elif _is_text(field.type):
            encoded = table.column(j).cast(pa.large_string()).dictionary_encode()
            table = table.set_column(j, field.name, encoded)
    frame = table.to_pandas()
    # An index is data if it has a name. pandas may have kept a copy among the columns.
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame, unordered


def _read_stata(source: Source) -> tuple[pd.DataFrame, list[str]]:
    """A column whose values all have labels is a factor, in the order of its codes."""
    content = source.read_bytes() if isinstance(source, Path) else source.getvalue()
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
            labelled = pd.read_stata(io.BytesIO(content))
    except (ValueError, LookupError, struct.error) as error:
        raise DataError(f"it is not a readable Stata file ({str(error).strip()[:200]}).") from None
    text = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "string"]
    frame = frame.astype(dict.fromkeys(text, "category"))
    for name, column in labelled.select_dtypes("category").items():
        if column.cat.categories.inferred_type == "string":
            frame[name] = column
    return frame, text


TYPED_READERS = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".feather": _read_feather,
    ".arrow": _read_feather,
    ".dta": _read_stata,
}
"""Each gives the table, with its text as categoricals, and the columns whose order is chance."""


def read_typed(source: Source, ending: str, options: Reading) -> tuple[pd.DataFrame, dict]:
    """The table, and what is wrong with each column whose labels seem to be mistyped."""
    if isinstance(source, Path):
        source.stat()  # Arrow's own error for an absent file gives no reason.
    frame, unordered = TYPED_READERS[ending](source)
    frame, unordered = frame.rename(columns=clean_name), [clean_name(name) for name in unordered]
    frame.index = index = pd.RangeIndex(1, len(frame) + 1)
    gaps, doubts = ("", *(word.lower() for word in options.missing or ())), {}
    for j, (name, column) in enumerate(list(frame.items())):
        declared_text = name in (options.text or ())
        if column.dtype == "category" and column.cat.categories.inferred_type == "string":
            levels = pa.array(column.cat.categories, pa.large_string())
            labels = Labels(levels, column.cat.codes.to_numpy()).tidied(gaps)
            is_text = name in unordered
            frame.isetitem(j, labels.as_factor(index, sort=is_text, ordered=column.cat.ordered))
            if is_text and not declared_text and (doubt := labels.look_alikes(index)):
                doubts[name] = f"column {name!r}, {doubt}"
        elif declared_text and column.dtype.kind in "iuf":
            text = pa.array(column, from_pandas=True).cast(pa.large_string())
            frame.isetitem(j, Labels.of(text).tidied(gaps).as_factor(index))
    return frame, doubts
