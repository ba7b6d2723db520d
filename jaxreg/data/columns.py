"""Turns frames and columns of any usual kind into pandas and NumPy, without changing them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import DataError, suggestion


def is_frame(value: object) -> bool:
    """Whether a value is a dict of columns, or a table of pandas, polars, Arrow or their kin."""
    if isinstance(value, pd.DataFrame):
        return True
    if isinstance(value, Mapping):
        return not hasattr(value, "tocsr")  # SciPy's dok_array is a dict of cells.
    if isinstance(value, np.ndarray | pd.Series | list | tuple):
        return False
    import narwhals  # Those who have only pandas and NumPy need not wait for it.

    # narwhals takes Arrow's tables, but not its batches.
    return narwhals.dependencies.is_into_dataframe(value) or hasattr(value, "column_names")


def as_frame(table: Any, needed: Collection[str] = ()) -> pd.DataFrame:
    """A pandas frame with text column names, from pandas, polars, Arrow or a dict of columns.

    To convert a column is to copy it, so the frame may have only the `needed` ones, if any are.
    """
    if not is_frame(table):
        raise DataError(
            "The data must be a pandas or polars DataFrame, or a dict of columns, "
            f"not {type(table).__name__}."
        )
    if isinstance(table, Mapping):
        is_one_row = table and all(map(pd.api.types.is_scalar, table.values()))
        try:
            table = pd.DataFrame([dict(table)] if is_one_row else dict(table))
        except ValueError as error:
            raise DataError(f"The columns do not make a table: {error}.") from None
    elif not isinstance(table, pd.DataFrame):
        table = _in_order(_only(table, needed).to_pandas())
    return table if table.columns.inferred_type == "string" else table.rename(columns=str)


def table_of(new: Any) -> pd.DataFrame:
    """New rows as a frame. Those of an array have no named columns."""
    return as_frame(new) if is_frame(new) else pd.DataFrame(index=range(np.shape(new)[0]))


def is_foreign(table: Any) -> bool:
    """Whether a table is of polars or Arrow, whose columns never change in place."""
    return is_frame(table) and not isinstance(table, pd.DataFrame | Mapping)


def column_names(table: Any) -> pd.Index:
    return as_frame(table[:0] if is_foreign(table) else table).columns


def _only(table: Any, needed: Collection[str]) -> Any:
    """The table without its other columns, unless an error will have to name one of them."""
    import narwhals

    if not needed or not narwhals.dependencies.is_into_dataframe(table):
        return table
    names = column_names(table)
    if names.has_duplicates or not set(names).issuperset(needed):
        return table
    # A column that is not among the names holds the index that a pandas frame once had.
    frame, others = narwhals.from_native(table, eager_only=True), set(names).difference(needed)
    return frame[:, [name for name in frame.columns if name not in others]].to_native()


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow's unordered levels come in order of appearance, which must not decide the baseline."""
    for name, column in table.select_dtypes("category").items():
        if not column.cat.ordered:
            table[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return table


def column_of(frame: pd.DataFrame, name: str, role: str = "The data") -> pd.Series:
    """The column `name`, or an error with the nearest name."""
    if name not in frame.columns:
        raise DataError(f"{role}: there is no column {name!r}. {_hint(name, frame.columns, role)}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise DataError(f"{role}: {column.shape[1]} columns are named {name!r}. Rename them.")
    return column


def _hint(name: str, columns: pd.Index, role: str) -> str:
    """The nearest name to that of a computation is a part of it, which would fit another model."""
    logged = re.fullmatch(r"(?:np\.)?(?:log|ln)[(_ ]*(.+?)[) ]*", str(name))
    if role in ("offset", "exposure") and logged and logged[1] in columns:
        return f"Give exposure={logged[1]!r}, whose log is added to eta."
    parts = re.findall(r"[^-+*/:^,~() ]+", str(name))
    if role == "cluster" and parts[1:] and re.search("[+,]", name) and set(parts) <= set(columns):
        return f"For two-way clusters, give a list: cluster={parts!r}."
    if re.search(r"[+*/:^(]", str(name)) and any(part in columns for part in parts):
        return "It takes a name, not a formula: compute the column first."
    return suggestion(name, columns)


def as_table(value: Any, role: str, frame: pd.DataFrame, labelled: bool) -> pd.DataFrame:
    """One or more columns that go with the rows of `frame`, from names or from values.

    `labelled` says that the index of `frame` is the user's own, which a pandas `value` must share.
    """
    if isinstance(value, str):
        return column_of(frame, value, role).to_frame()
    if isinstance(value, list | tuple) and len(value) in (1, 2) and len(value) != len(frame):
        parts = [as_table(part, role, frame, labelled) for part in value]
        return pd.concat(parts, axis=1)
    if isinstance(value, pd.Series):
        table = value.to_frame(role if value.name is None else str(value.name))
    elif is_frame(value):
        table = as_frame(value)
    elif isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        table = pd.Series(value).to_frame(role)
    elif hasattr(value, "to_pandas"):
        # A column of polars or Arrow, whose levels may have an order.
        table = _in_order(pd.DataFrame({role: value.to_pandas()}))
    else:
        array = np.asanyarray(value, dtype=object if _has_text(value) else None)
        if array.ndim not in (1, 2):
            raise DataError(f"{role} must have one value a row, but has shape {array.shape}.")
        table = pd.DataFrame(array, copy=False)  # pandas makes gaps of masked values.
        table.columns = pd.Index([role] if table.shape[1] == 1 else [f"{role}{j}" for j in table])
    if len(table) != len(frame):
        raise DataError(f"{role} has length {len(table):,}, but the data have {len(frame):,} rows.")
    if labelled and isinstance(value, pd.Series | pd.DataFrame):
        _check_index(role, table.index, frame.index)
    return table.set_axis(frame.index)


def as_column(value: Any, role: str, frame: pd.DataFrame, labelled: bool) -> pd.Series:
    """Like `as_table`, where only one column makes sense."""
    table = as_table(value, role, frame, labelled)
    if table.shape[1] != 1:
        raise DataError(f"{role} must be one column, not {table.shape[1]}.")
    return table.iloc[:, 0]


def _has_text(value: Any) -> bool:
    """NumPy would turn the gaps in a list of labels into the text "nan"."""
    return isinstance(value, list | tuple) and any(isinstance(item, str) for item in value)


def _check_index(role: str, index: pd.Index, expected: pd.Index) -> None:
    if not index.equals(expected):
        row = next((i for i, (a, b) in enumerate(zip(index, expected)) if a != b), 0)
        raise DataError(
            f"The index of {role} differs from that of the data, first at position {row}: "
            f"{label(index, row)} against {label(expected, row)}. Align them with .loc, or pass "
            ".to_numpy() to pair rows by position."
        )


def label(values: pd.Index | pd.Series, position: int) -> str:
    """The entry at `position`, as it should read in a message."""
    return repr(values.take([position]).tolist()[0])


def refuse_rows(bad: np.ndarray, column: pd.Series, problem: str) -> None:
    """Raise an error that names the column and its first bad row, if there is one."""
    if bad.any():
        first = int(np.argmax(bad))
        raise DataError(
            f"Column {column.name!r} {problem}: row {label(column.index, first)} has "
            f"{label(column, first)}"
            + (f", the first of {bad.sum():,} such rows." if bad.sum() > 1 else ".")
        )


def as_floats(column: pd.Series) -> np.ndarray:
    """A column as float64, with NaN for gaps. Text and dates are errors."""
    if column.dtype.kind in "mMc":
        raise DataError(
            f"Column {column.name!r} holds {column.dtype} values. Turn them into real numbers "
            "first, such as days since a start."
        )
    numbers = column
    if column.dtype.kind not in "biuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        refuse_rows((numbers.isna() & column.notna()).to_numpy(), column, "must hold numbers")
    if isinstance(numbers.dtype, np.dtype):
        return numbers.to_numpy(np.float64)
    return numbers.to_numpy(np.float64, na_value=np.nan)


def as_numbers(column: pd.Series) -> np.ndarray:
    """Like `as_floats`, where an infinity is an error too."""
    values = as_floats(column)
    refuse_rows(np.isinf(values), column, "must be finite")
    return values


def holds_levels(column: pd.Series) -> bool:
    """Whether a column is a factor: categorical, or text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "biufmMc":
        return False
    if len(column) and isinstance(column.iloc[0], str):
        return True
    numeric = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
    return pd.api.types.infer_dtype(column, skipna=True) not in numeric


def holds_amounts(column: pd.Series) -> bool:
    """Whether a column is of numbers, and not of levels, booleans or times."""
    return not (holds_levels(column) or column.dtype.kind in "bmM")


def holds_text(column: pd.Series) -> bool:
    if column.dtype.kind in "biufmMc":
        return False
    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    return pd.api.types.infer_dtype(values) == "string"


def as_codes(column: pd.Series) -> np.ndarray:
    """Groups numbered from 0, in order of first appearance."""
    return pd.factorize(column)[0]
