"""`cut`: a number as ordered bands, each closed on the right, and a band for its gaps."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from jaxreg.data.columns import as_floats
from jaxreg.data.formula.quantiles import at_ranks
from jaxreg.errors import check_count

MISSING = "missing"
"""The label of the band of gaps. It comes last, and is no part of the order."""
MAX_BANDS = 1_000
FLOAT_DIGITS = 17


@stateful_transform
def cut(x: Any, bins: Any = 10, *, _counts: Any = None, _state: dict) -> pd.Series:
    """`bins` is a number of bands of equal size, or a list of edges. The outer bands are open."""
    column = pd.Series(x)
    values = as_floats(column)
    gaps = np.isnan(values)
    if not _state:
        known = np.sort(values[~gaps])
        if np.ndim(bins):
            edges = _given_edges(bins)
        else:
            counts = None if _counts is None else _counts[~gaps][np.argsort(values[~gaps])]
            edges = _quantile_edges(known, counts, bins)
        _state.update(edges=_without_empty_bands(edges, known), missing=bool(gaps.any()))
    labels = labels_of(_state["edges"])
    codes = np.searchsorted(_state["edges"], values)
    codes[gaps] = len(labels) if _state["missing"] else -1
    bands = pd.Categorical.from_codes(codes, labels + [MISSING] * _state["missing"], ordered=True)
    return pd.Series(bands, column.index)


def labels_of(edges: Sequence[float]) -> list[str]:
    """Such as "(-inf, 0.5]" and "(0.5, inf)". They state the edges exactly."""
    ends = ["-inf", *(repr(edge).removesuffix(".0") for edge in edges), "inf"]
    labels = [f"({low}, {high}]" for low, high in itertools.pairwise(ends)]
    return [*labels[:-1], f"({ends[-2]}, inf)"]


def spanning(first: str, last: str) -> str:
    """The label of the bands from one to another."""
    return f"{first.partition(',')[0]},{last.partition(',')[2]}"


def _given_edges(bins: Any) -> np.ndarray:
    edges = np.array(bins, float)
    if edges.ndim != 1 or np.isnan(edges).any() or not (np.diff(edges) > 0).all():
        raise ValueError("its edges must be numbers in increasing order, each once")
    check_count("the number of its edges", len(edges), 1, MAX_BANDS)
    return edges[np.isfinite(edges)]


def _quantile_edges(known: np.ndarray, counts: np.ndarray | None, bins: Any) -> np.ndarray:
    """Short numbers that divide the sorted values as their quantiles do."""
    n_bands = check_count("the number of its bands", bins, 2, MAX_BANDS)
    if not len(known) or known[0] == known[-1]:
        return np.zeros(0)
    n_rows = len(known) if counts is None else counts.sum()
    ranks = np.arange(1, n_bands) * (n_rows - 1) // n_bands
    below = known[ranks] if counts is None else at_ranks(known, counts, ranks)
    # No value lies above the greatest, so a quantile that is tied with it moves just below it.
    places = np.minimum(np.searchsorted(known, below, "right"), np.searchsorted(known, known[-1]))
    return np.array([_shortest(known[at - 1], known[at]) for at in np.unique(places)])


def _shortest(low: float, high: float) -> float:
    """A finite number with few digits that is at least `low`, and less than `high`."""
    if low <= 0 < high:
        return 0.0
    if math.isinf(low):
        return float(np.floor(2 * high - 1))
    middle = low if math.isinf(high) else low / 2 + high / 2
    rounded = (float(f"{x:.{n}g}") for n in range(1, FLOAT_DIGITS + 1) for x in (low, middle))
    return next(edge for edge in rounded if low <= edge < high)


def _without_empty_bands(edges: np.ndarray, known: np.ndarray) -> list[float]:
    """A band with no rows has no estimate, so it joins the next, or at the top the one before."""
    counts = np.searchsorted(known, edges, "right")
    kept = (np.diff(counts, prepend=0) > 0) & (counts < len(known))
    return (edges[kept] + 0.0).tolist()
