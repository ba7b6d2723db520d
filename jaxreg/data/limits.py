"""The limits on the size of a design. Each is checked before the memory is spent."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxreg.errors import DataError

MAX_COLUMNS = 5_000
"""Of a formula, which can ask for far more than its writer meant."""
MAX_CELLS = 2_000_000_000
MAX_ARRAY_COLUMNS = 20_000


class TermSize(NamedTuple):
    levels: Sequence[int]
    """The number of levels of each factor in the term."""
    numeric: int = 1
    """The number of numeric columns that the levels are crossed with."""

    @property
    def columns(self) -> int:
        return math.prod(self.levels) * self.numeric


def is_too_large(n_columns: int, n_rows: int) -> bool:
    return n_columns > MAX_COLUMNS or n_columns * n_rows > MAX_CELLS


def check_terms(sizes: Mapping[str, TermSize], n_rows: int) -> None:
    """Refuse the terms of a formula if they make too large a design."""
    total = sum(size.columns for size in sizes.values())
    if is_too_large(total, n_rows):
        widest = max(sizes, key=lambda term: sizes[term].columns)
        raise DataError(
            f"The formula expands to {total:,} columns on {n_rows:,} rows, past the limit of "
            f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. The term {widest!r} alone makes "
            f"{sizes[widest].columns:,}: group its levels, or leave it out."
        )


def check_array(n_columns: int) -> None:
    if n_columns > MAX_ARRAY_COLUMNS:
        raise DataError(
            f"The model has {n_columns:,} columns, past the limit of {MAX_ARRAY_COLUMNS:,}."
        )
