"""Order statistics of values that each stand for a number of rows, without repeating them."""

from typing import Any

import numpy as np


def at_ranks(values: np.ndarray, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """`np.sort(np.repeat(values, counts))[ranks]`."""
    order = np.argsort(values)
    places = np.searchsorted(np.cumsum(counts[order]), ranks, "right")
    return values[order[places.clip(max=len(order) - 1)]]


def quantiles(values: np.ndarray, counts: np.ndarray | None, shares: Any) -> np.ndarray:
    """`np.quantile(np.repeat(values, counts), shares)`. None counts each value once."""
    if counts is None:
        return np.quantile(values, shares)
    ranks = np.multiply(shares, counts.sum() - 1)
    low, high = at_ranks(values, counts, np.array([np.floor(ranks), np.ceil(ranks)]))
    return low + (high - low) * (ranks % 1)
