"""ROC and Lorenz curves of scored rows, for many weightings of those rows at once."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

ROUNDING = 1e-12
"""The relative error of a sum of weights."""
MOST_STRANDS, LEAST_STRAND = 16, 256
"""`np.cumsum` adds one number at a time, and was most of the cost of a curve. So the points are
dealt like cards into strands of at least this length, and whole strands are added to each other."""


def rest_of(total: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The weight that is left without each unit, or NaN if the unit has it all."""
    return np.where(total - held > ROUNDING * total, total - held, np.nan)


class Curves(NamedTuple):
    """One for each weighting. Point i of a curve is at `[i % strands, i // strands]`."""

    height: np.ndarray
    """The share of the outcomes above each point, shape (strands, length, weightings)."""
    base: np.ndarray
    """The share of the base, in the same shape."""
    area: np.ndarray
    """Under each curve."""

    def widest_gap(self) -> np.ndarray:
        """From the diagonal: the Kolmogorov-Smirnov statistic."""
        widest = np.zeros(self.height.shape[1:])
        for height, base in zip(self.height, self.base):
            np.maximum(widest, np.abs(height - base), out=widest)
        return widest.max(axis=0)

    def height_at(self, share: float) -> np.ndarray:
        """Where the base reaches this share, which is between 0 and 1."""
        n_strands, _, n_curves = self.base.shape
        curves, column = np.arange(n_curves), (self.base[-1] < share).sum(axis=0)
        after = column * n_strands + (self.base[:, column, curves] < share).sum(axis=0)
        columns, strands = np.divmod([after - 1, after], n_strands)
        (low, high), (left, right) = (x[strands, columns, curves] for x in (self.height, self.base))
        return low + (high - low) * (share - left) / (right - left)


class Ranking:
    """Rows from the highest score down, grouped at the corners of their ROC or Lorenz curve."""

    def __init__(self, y: np.ndarray, score: np.ndarray, base: np.ndarray | None = None) -> None:
        """The curve has the share of `y` against that of the `base`: by default, non-events."""
        self.sides = y, 1 - y if base is None else base
        tie = np.unique(-score, return_inverse=True)[1]
        rises, runs = (np.bincount(tie, side) > 0 for side in self.sides)
        # Neighbours of one class lie on a straight part of the curve. Point 0 is its empty start.
        corner = np.diff(rises) | np.diff(runs) | (rises & runs)[1:]
        self.point = np.cumsum(np.r_[True, corner])[tie]
        self.n_points = int(self.point.max()) + 1
        n_strands = min(1 + self.n_points // LEAST_STRAND, MOST_STRANDS)
        self.shape = n_strands, -(-self.n_points // n_strands)
        columns, strands = np.divmod(self.point, n_strands)
        slots = strands * self.shape[1] + columns
        self.tallies = [_tally(side, slots, n_strands * self.shape[1]) for side in self.sides]

    def curves(self, weights: np.ndarray) -> Curves:
        """For weights of shape (rows, weightings)."""
        rises, runs = ((tally @ weights).reshape(*self.shape, -1) for tally in self.tallies)
        triangles = np.einsum("ijk,ijk->k", rises, runs) / 2
        height = _accumulate(rises)
        area = np.einsum("ijk,ijk->k", height, runs) - triangles
        base = _accumulate(runs)
        area /= height[-1, -1] * base[-1, -1]
        for sums in (height, base):
            sums /= sums[-1, -1].copy()
        return Curves(height, base, area)

    def curve(self, weights: np.ndarray) -> list[np.ndarray]:
        """The shares of `y` and of the base above each point, in order, for one weighting."""
        return [x[..., 0].T.ravel()[: self.n_points] for x in self.curves(weights[:, None])[:2]]

    def area_changes(self, weights: np.ndarray, units: csr_array) -> np.ndarray:
        """As in `Measure.changes`, from the means of DeLong's placement values on each side."""
        (events, others), at = self.curve(weights), self.point
        placements = 1 - (others[at] + others[at - 1]) / 2, (events[at] + events[at - 1]) / 2
        found = np.zeros(units.shape[0])
        for side, values in zip(self.sides, placements):
            total, held = weights @ side, units @ side
            centred = side * (values - (weights * side) @ values / total)
            found -= units @ centred / rest_of(total, held)
        return found


def _tally(values: np.ndarray, slots: np.ndarray, n_slots: int) -> csr_array:
    """The matrix that sums the rows' weights, times these values, into their slots."""
    rows = np.flatnonzero(values)
    return csr_array((values[rows], (slots[rows], rows)), (n_slots, len(values)))


def _accumulate(steps: np.ndarray) -> np.ndarray:
    """Turn steps, dealt into strands as in `Curves`, into their running sums, in place."""
    for strand in range(1, len(steps)):
        steps[strand] += steps[strand - 1]
    steps[:, 1:] += np.cumsum(steps[-1, :-1], axis=0)
    return steps
