"""The columns of one table, each looked up and factorised once however many roles it has."""

import numpy as np
import pandas as pd

from jaxreg.data.columns import column_of
from jaxreg.data.levels import Levels, factorize


class Source:
    def __init__(
        self, frame: pd.DataFrame, names: pd.Index | None = None, counts: np.ndarray | None = None
    ) -> None:
        """`names` are those of all the table's columns, if the frame has only some."""
        self.frame, self.names = frame, frame.columns if names is None else names
        self.counts = counts
        """Each row's frequency, once a fit has read one. Terms that learn count rows by it."""
        self._columns: dict[str, pd.Series] = {}
        self._levels: dict[str, Levels] = {}

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> pd.Series:
        if name not in self._columns:
            self._columns[name] = column_of(self.frame, name)
        return self._columns[name]

    def levels(self, name: str) -> Levels:
        if name not in self._levels:
            self._levels[name] = factorize(self.column(name))
        return self._levels[name]
