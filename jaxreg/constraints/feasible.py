"""The set of coefficients that some relations allow: whether it is empty, and how far it goes."""

import functools
from typing import NamedTuple

import numpy as np


class Polyhedron(NamedTuple):
    """`G @ x <= h`, with equality in the marked rows. G has shape (m, k), and no row of zeros."""

    G: np.ndarray
    h: np.ndarray
    equality: np.ndarray

    def take(self, rows: np.ndarray) -> "Polyhedron":
        return Polyhedron(self.G[rows], self.h[rows], self.equality[rows])

    @property
    def contains_zero(self) -> bool:
        return bool((self.h >= 0).all() and not self.h[self.equality].any())


def conflict(whole: Polyhedron) -> np.ndarray:
    """Rows that contradict each other, each of which is part of the conflict; or none."""

    def is_empty(part: Polyhedron) -> bool:
        if len(part.h) < 2 or part.contains_zero:
            return False
        return _minimize(np.zeros(part.G.shape[1]), part) == np.inf

    rows = np.arange(len(whole.h))
    if not is_empty(whole):
        return rows[:0]
    # Leave out what is not needed: halves first, then quarters, and single rows last.
    size = len(rows)
    while size > 1:
        size = (size + 1) // 2
        for part in np.split(rows, range(size, len(rows), size)):
            if is_empty(whole.take(others := np.setdiff1d(rows, part))):
                rows = others
    return rows


def ranges(whole: Polyhedron) -> np.ndarray:
    """The least and the greatest value of each coordinate, shape (2, k)."""
    entries = np.count_nonzero(whole.G, axis=1)
    if ((entries == 1) | ((entries == 2) & (whole.G.sum(axis=1) == 0))).all():
        return _ranges_of_differences(whole)
    return _ranges_by_programs(np.column_stack(whole).tobytes(), len(whole.h))


def _ranges_of_differences(whole: Polyhedron) -> np.ndarray:
    """For bounds and orders, `x[i] - x[j] <= gap`, the ranges are shortest paths (Bellman-Ford).

    A bound is a difference from one more coordinate, the last, which stays at 0.
    """
    G, h, equality = whole
    k = G.shape[1]
    above = np.where(G.max(axis=1) > 0, G.argmax(axis=1), k)
    below = np.where(G.min(axis=1) < 0, G.argmin(axis=1), k)
    gap = h / np.abs(G).max(axis=1)
    above, below = np.r_[above, below[equality]], np.r_[below, above[equality]]
    gap = np.r_[gap, -gap[equality]]

    def distances(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        found = np.r_[np.full(k, np.inf), 0]
        for _ in range(k):
            before = found.copy()
            np.minimum.at(found, target, before[source] + gap)
            found[k] = 0
            if (found == before).all():
                break
        return found[:k]

    return np.array([-distances(above, below), distances(below, above)]) + 0.0


@functools.lru_cache(maxsize=256)
def _ranges_by_programs(table: bytes, n_rows: int) -> np.ndarray:
    """Two linear programs a coordinate. Chains of the same pattern share the answer."""
    G, h, equality = np.split(np.frombuffer(table).reshape(n_rows, -1), [-2, -1], axis=1)
    whole, k = Polyhedron(G, h[:, 0], equality[:, 0] > 0), G.shape[1]
    return np.array(
        [[s * _minimize(s * np.eye(1, k, j)[0], whole) + 0.0 for j in range(k)] for s in (1, -1)]
    )


def _minimize(cost: np.ndarray, whole: Polyhedron) -> float:
    """The least `cost @ x`: inf if there is no x, -inf if it is unbounded."""
    from scipy.optimize import linprog

    # The solver's tolerances are absolute, so bring the rows and the bounds to size 1.
    sizes, equality = np.abs(whole.G).max(axis=1), whole.equality
    G, h = whole.G / sizes[:, None], whole.h / sizes
    unit = 2.0 ** np.round(np.log2(np.abs(h[h != 0])).mean()) if h.any() else 1.0
    bounds = h / unit
    result = linprog(
        cost, G[~equality], bounds[~equality], G[equality], bounds[equality], bounds=(None, None)
    )
    if result.status == 0:
        return float(result.fun * unit)
    return -np.inf if cost.any() else np.inf
