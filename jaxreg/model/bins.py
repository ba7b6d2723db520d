"""A column in a few bins, and the shares that the training rows have in them."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.levels import codes_in, factorize

N_BANDS = 10
MAX_LEVELS = 25
"""The smaller levels of a larger factor share a bin."""
MISSING, OTHER = "(missing)", "(other)"


def distinct(label: Any, *reserved: str) -> Any:
    """A label from the data, in quotes if the table has its own use for that text."""
    return f"'{label}'" if isinstance(label, str) and label in reserved else label


def as_labels(values: np.ndarray) -> list[str]:
    """Different numbers as different texts, which are of six digits or more."""
    for digits in range(6, 18):
        rounded = [float(f"{value:.{digits}g}") + 0.0 for value in values]
        if len(set(rounded)) == len(set(values)):
            break
    return [repr(value).removesuffix(".0") for value in rounded]


def quantile_edges(values: np.ndarray, weights: np.ndarray, n_bands: int) -> np.ndarray:
    """The upper ends of all but the last of some bands of equal weight. Ties make fewer."""
    shares = np.arange(1, n_bands) / n_bands
    edges = np.unique(np.quantile(values, shares, method="inverted_cdf", weights=weights))
    return edges[edges < values.max()]


class Bins(NamedTuple):
    """Bands between `edges`; or else `levels`, and then all others. The last bin is for gaps."""

    edges: np.ndarray | None
    levels: list[Any]

    @classmethod
    def of(cls, column: pd.Series, weights: np.ndarray, is_factor: bool = False) -> "Bins":
        if not is_factor and col.holds_amounts(column) and column.nunique() > N_BANDS:
            return cls.of_numbers(col.as_floats(column), weights)
        codes, labels, _ = factorize(column)
        sizes = np.bincount(codes[codes >= 0], weights[codes >= 0], len(labels))
        largest = np.argsort(-sizes, kind="stable")[:MAX_LEVELS]
        kept = labels[np.sort(largest[sizes[largest] > 0])].tolist()
        return cls(None, [x if type(x) in (bool, int, float) else str(x) for x in kept])

    @classmethod
    def of_numbers(cls, values: np.ndarray, weights: np.ndarray) -> "Bins":
        finite = np.isfinite(values)
        return cls(quantile_edges(values[finite], weights[finite], N_BANDS), [])

    @property
    def n_bins(self) -> int:
        return len(self.levels if self.edges is None else self.edges) + 2

    @property
    def labels(self) -> list[str]:
        if self.edges is None:
            names = (str(x).removesuffix(".0") if type(x) is float else str(x) for x in self.levels)
            return [*(distinct(name, OTHER, MISSING) for name in names), OTHER, MISSING]
        ends = ["-inf", *as_labels(self.edges)]
        inner = (f"({low}, {high}]" for low, high in itertools.pairwise(ends))
        return [*inner, f"({ends[-1]}, inf)", MISSING]

    def codes(self, column: pd.Series) -> np.ndarray:
        if self.edges is None:
            found = codes_in(factorize(column), self.levels)
            found, gaps = np.where(found < 0, len(self.levels), found), column.isna().to_numpy()
        else:
            values = col.as_floats(column)
            found, gaps = np.searchsorted(self.edges, values), np.isnan(values)
        return np.where(gaps, self.n_bins - 1, found).astype(np.int8)


class Shares(NamedTuple):
    bins: Bins
    shares: np.ndarray
    size: float
    """The number of independent rows of equal weight that would give shares as exact."""
    least_size: float
    """The same for the contrast of the shares that clusters make the least exact."""


class Profile(NamedTuple):
    """All that stability needs of the training rows."""

    score: Shares
    columns: dict[str, Shares]
