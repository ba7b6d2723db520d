"""Finds what rests on a handful of rows, events or clusters, where no resampling is valid."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.inference.estimate import Estimate
from jaxreg.solvers import linear

HANDFUL = 10
"""Fewer rows or events than this are a handful."""
HANDFUL_OF_CLUSTERS = 3
PLENTY = 200
"""From here on, the count makes no difference to an interval."""


class Support(NamedTuple):
    """Small sets of rows that alone determine a direction of the coefficients."""

    directions: np.ndarray
    """Shape (sets, coefficients), with unit length when multiplied by `scale`."""
    scale: np.ndarray
    sizes: np.ndarray
    """The rows, events or clusters in each set, whichever are fewest."""
    thin: np.ndarray

    @property
    def thin_directions(self) -> np.ndarray:
        return self.directions[self.thin]

    def _touches(self, rows: np.ndarray) -> np.ndarray:
        lengths = np.linalg.norm(rows / self.scale, axis=1, keepdims=True)
        return np.abs(rows @ self.directions.T) > 1e-7 * lengths

    def is_thin(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of `rows @ coef` rests on a handful."""
        return (self._touches(rows) & self.thin).any(axis=1)

    def size(self, rows: np.ndarray) -> np.ndarray:
        """What each of `rows @ coef` rests on; infinite if that is plenty."""
        return np.min(np.where(self._touches(rows), self.sizes, np.inf), axis=1, initial=np.inf)


def support(estimate: Estimate, clusters: Sequence[np.ndarray] = ()) -> Support:
    problem = estimate.problem
    # An event is a row off a limit of y: the rows on it alone would send the estimate to infinity.
    limits = [
        limit for limit in estimate.loss.y_range if np.isfinite(limit) and problem.y.ndim == 1
    ]
    counted = np.array([problem.counts, *(problem.counts * (problem.y != x) for x in limits)])
    found, sizes, thin = [], [], []
    for column in _sparse_columns(estimate.design.centred):
        inside = column != 0
        units = (counted @ inside).min()
        groups = min((np.count_nonzero(np.bincount(c[inside])) for c in clusters), default=np.inf)
        if inside.any() and min(units, groups) < PLENTY:
            found.append((problem.combine(column), column @ column))
            sizes.append(min(units, groups))
            thin.append(units < HANDFUL or groups < HANDFUL_OF_CLUSTERS)
    p, directions, scale = problem.n_coef, [], np.sqrt(problem.column_squares())
    scale[scale == 0] = 1
    inverse = linear.inverse(problem.gram(np.ones(len(problem.y)))) if found else None
    for cross, square in found:
        direction = inverse @ cross
        in_span = cross @ direction > (1 - 1e-9) * square
        directions.append(in_span * direction / np.linalg.norm(direction * scale))
    if (overall := counted.sum(axis=1).min()) < PLENTY:
        directions += list(np.eye(p) / scale)
        sizes, thin = sizes + [overall] * p, thin + [overall < HANDFUL] * p
    return Support(np.reshape(directions, (-1, p)), scale, np.array(sizes), np.array(thin, bool))


def _sparse_columns(centred: np.ndarray) -> Iterator[np.ndarray]:
    """Columns that are mostly one value, both sides of each dummy, and each factor's baseline."""
    probe = centred[:: max(1, len(centred) // 256)]
    baseline = None
    for j in np.flatnonzero((probe == 0).mean(axis=0) > 0.25):
        column = np.ascontiguousarray(centred[:, j])
        high = column == column.max()
        if not (high | (column == column.min())).all():
            yield column
            continue
        yield from (high * 1.0, ~high * 1.0)
        # Neighbouring dummies that never overlap are the levels of one factor.
        if baseline is not None and (high & ~baseline).any():
            yield baseline * 1.0
            baseline = None
        baseline = ~high if baseline is None else baseline & ~high
    if baseline is not None:
        yield baseline * 1.0
