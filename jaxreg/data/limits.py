"""The limits on the size of a design. Each is checked before the memory is spent."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxreg.errors import DataError

MAX_LEVELS = 1_000_000
"""Of the largest factor, whose cost grows with its levels and not with their square."""
MAX_COLUMNS = 5_000
"""Of the rest of a formula."""
MAX_CELLS = 2_000_000_000
"""Of a formula's numeric columns. A factor takes a code a row, however many levels it has."""
MAX_ARRAY_COLUMNS = 20_000
MAX_TABLE_CELLS = 500_000_000
"""Of a table of results for each row, which then takes 4 GB."""


class TermSize(NamedTuple):
    levels: Sequence[int]
    """The number of levels of each factor in the term."""
    numeric: int = 0
    """The number of numeric columns, with which the levels are crossed."""
    sparse: bool = True
    """Whether its contrasts have only a few entries a level."""

    @property
    def columns(self) -> int:
        return math.prod(self.levels) * max(self.numeric, 1)

    @property
    def is_one_factor(self) -> bool:
        """Whether it can count as the largest factor. Its layout takes 2**factors steps."""
        few = 0 < len(self.levels) <= math.log2(MAX_COLUMNS)
        return few and self.numeric <= 1 and self.sparse


def is_too_large(n_numeric: int, n_rows: int) -> bool:
    return n_numeric > MAX_COLUMNS or n_numeric * n_rows > MAX_CELLS


def check_levels(term: str, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise DataError(
            f"The term {term!r} has {n_levels:,} levels, past the limit of {MAX_LEVELS:,}. Group "
            "its levels, or leave it out."
        )


def check_terms(sizes: Mapping[str, TermSize], n_rows: int) -> None:
    """Refuse the terms of a formula if they make too large a design."""
    columns, besides = {term: size.columns for term, size in sizes.items()}, ""
    if factors := [term for term, size in sizes.items() if size.is_one_factor]:
        largest = max(factors, key=columns.__getitem__)
        check_levels(largest, columns.pop(largest))
        besides = f" besides its largest factor, {largest!r}"
    if (total := sum(columns.values())) > MAX_COLUMNS:
        widest = max(columns, key=columns.__getitem__)
        raise DataError(
            f"The formula expands to {total:,} columns{besides}, past the limit of "
            f"{MAX_COLUMNS:,}. The term {widest!r} alone makes {columns[widest]:,}: group its "
            "levels, or leave it out."
        )
    if (n_numeric := sum(size.numeric for size in sizes.values())) * n_rows > MAX_CELLS:
        raise DataError(
            f"The formula has {n_numeric:,} numeric columns on {n_rows:,} rows, past the limit of "
            f"{MAX_CELLS:,} cells."
        )


def check_array(n_columns: int) -> None:
    if n_columns > MAX_ARRAY_COLUMNS:
        raise DataError(
            f"The model has {n_columns:,} columns, past the limit of {MAX_ARRAY_COLUMNS:,}."
        )
