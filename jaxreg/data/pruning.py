"""Finds the rows that absorbed effects fit exactly, and which say nothing about the other terms.

They are those of a level with one row, and of a level whose responses are all on the same limit of
their range, so that its effect is infinite. Leaving them out can make more such levels.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxreg.data.levels import Levels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Informative(NamedTuple):
    kept: np.ndarray
    n_singletons: int
    n_infinite: int


def informative_rows(
    groups: Sequence[Levels],
    y: np.ndarray,
    y_range: tuple[float, float],
    frequency: np.ndarray | None,
) -> Informative:
    """The rows that remain once no such level does. A row that is both counts as a singleton."""
    # The levels of all the factors are numbered as one list.
    starts = np.cumsum([0, *(len(group.labels) for group in groups)])
    limits = [limit for limit in y_range if np.isfinite(limit) and y.ndim == 1]
    # What each row adds to the size of its levels, and to their counts of rows off each limit.
    amounts = [frequency, *(y != limit for limit in limits)]
    totals = np.array(
        [
            np.concatenate([np.bincount(x.codes, amount, len(x.labels)) for x in groups])
            for amount in amounts
        ],
        float,
    )

    def doomed(levels: np.ndarray) -> np.ndarray:
        size, *off_limits = totals[:, levels]
        return levels[(size > 0) & np.any([size <= 1, *(off == 0 for off in off_limits)], axis=0)]

    kept, n_singletons = np.ones(len(y), bool), 0
    if not len(levels := doomed(np.arange(starts[-1]))):
        return Informative(kept, 0, 0)

    def levels_of(rows: np.ndarray | slice) -> np.ndarray:
        return np.column_stack([x.codes[rows] + start for x, start in zip(groups, starts)])

    is_doomed, rows_of = np.bincount(levels, minlength=starts[-1]) > 0, None
    while len(levels):
        if kept.all():
            own = [(is_doomed[a:b], x.codes) for x, a, b in zip(groups, starts, starts[1:])]
            rows = np.flatnonzero(np.any([flags.take(x) for flags, x in own if flags.any()], 0))
        else:
            # A later round reads only the rows that go, so a long chain costs no more than them.
            rows_of = (
                _rows_of_levels(levels_of(slice(None)), starts[-1]) if rows_of is None else rows_of
            )
            rows = np.unique(rows_of[levels].indices)
        rows = rows[kept[rows]]
        touched = levels_of(rows)
        n_singletons += int((totals[0, touched] <= 1).any(axis=1).sum())
        kept[rows] = False
        for total, amount in zip(totals, amounts):
            np.subtract.at(total, touched, 1.0 if amount is None else amount[rows, None] * 1.0)
        levels = doomed(np.unique(touched))
    return Informative(kept, n_singletons, int((~kept).sum()) - n_singletons)


def _rows_of_levels(levels_of: np.ndarray, n_levels: int) -> "csr_array":
    """Shape (levels, rows), with an entry where the row has the level."""
    import scipy.sparse

    starts = np.arange(0, levels_of.size + 1, levels_of.shape[1])
    entries = np.ones(levels_of.size, bool), levels_of.ravel(), starts
    return scipy.sparse.csc_array(entries, (n_levels, len(levels_of))).tocsr()
