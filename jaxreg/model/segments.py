"""The periods or segments of held-out rows, each of which gets its own tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data.levels import factorize
from jaxreg.errors import OptionError
from jaxreg.model.bins import MISSING, distinct
from jaxreg.model.held_out import SharedRows

ALL = "(all)"
Tables = dict[Any, pd.DataFrame]
"""By segment."""
MAX_SEGMENTS = 200


class Segments:
    """All the rows, and then those of each value of a column if there is one."""

    def __init__(self, column: pd.Series | None) -> None:
        self.name, self.labels = None if column is None else str(column.name), []
        if column is not None:
            codes, labels, _ = factorize(column).among(None)
            if len(labels) > MAX_SEGMENTS:
                raise OptionError(
                    f"by={self.name!r} has {len(labels):,} values, past the limit of "
                    f"{MAX_SEGMENTS}. Group them first, such as dates into quarters."
                )
            self.codes = codes.astype(int) % (len(labels) + 1)
            self.labels = [*(distinct(label, ALL, MISSING) for label in labels), MISSING]

    def places(self, rows: SharedRows) -> dict[Any, np.ndarray]:
        """Of each segment that has any of these rows, whose index is their place in the column."""
        found = {ALL: np.arange(len(rows.weights))}
        if self.labels:
            groups = pd.Series(found[ALL]).groupby(self.codes[rows.table.index]).indices
            found |= {self.labels[code]: groups[code] for code in sorted(groups)}
        return found

    def stacked(
        self, tables: Mapping[Any, pd.DataFrame], names: list[str], columns: tuple[str, ...]
    ) -> pd.DataFrame:
        if not tables:
            index = pd.MultiIndex.from_arrays([[]] * len(names), names=names)
            tables = {ALL: pd.DataFrame(index=index, columns=list(columns), dtype=float)}
        if self.name is None:
            return tables[ALL].rename_axis(names)
        return pd.concat(tables.values(), keys=pd.Index(tables, object)).rename_axis(
            [self.name, *names]
        )
