"""Finds what rests on a handful of rows, events or clusters, where no resampling is valid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.inference.cells import Partition, count_groups, find_cells
from jaxreg.inference.directions import Directions
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.matrices import Matrix, has_entries

HANDFUL = 10
"""Fewer rows or events than this are a handful."""
HANDFUL_OF_CLUSTERS = 3
PLENTY = 200
"""From here on, the count makes no difference to an interval."""


class Support(NamedTuple):
    """The cells that have less than plenty."""

    directions: Directions | None
    sizes: np.ndarray
    """The rows, events or clusters in each cell, whichever are fewest."""
    thin: np.ndarray
    overall: float
    """The rows or events of the whole sample, on which everything rests."""
    n_coef: int

    @property
    def thin_directions(self) -> csr_array:
        """Shape (k, coefficients)."""
        found = [csr_array((0, self.n_coef))]
        found += [] if self.directions is None else [self.directions.vectors[self.thin]]
        found += [scipy.sparse.eye_array(self.n_coef)] * bool(self.overall < HANDFUL)
        return scipy.sparse.vstack(found, "csr")

    def is_thin(self, contrasts: Matrix) -> np.ndarray:
        """Whether each of `contrasts @ coef` rests on a handful."""
        if self.overall < HANDFUL:
            return has_entries(contrasts)
        if self.directions is None or not self.thin.any():
            return np.zeros(contrasts.shape[0], bool)
        return self.directions.take(self.thin).moves(contrasts)

    def size(self, contrasts: Matrix) -> np.ndarray:
        """What each of `contrasts @ coef` rests on; infinite if that is plenty."""
        found = np.full(contrasts.shape[0], self.overall if self.overall < PLENTY else np.inf)
        if self.directions is not None:
            touched = self.directions.signs(contrasts).tocoo()
            np.minimum.at(found, touched.row, self.sizes[touched.col])
        return found


def support(
    solved: SolvedProblem, partitions: Sequence[Partition], clusters: Sequence[np.ndarray] = ()
) -> Support:
    problem = solved.problem
    # An event is a row off a limit of y: the rows on it alone would send the estimate to infinity.
    limits = [limit for limit in solved.loss.y_range if np.isfinite(limit) and problem.y.ndim == 1]
    counted = [problem.counts, *(problem.counts * (problem.y != x) for x in limits)]

    def measure(pattern: csr_array) -> np.ndarray:
        units = np.min([pattern @ counts for counts in counted], axis=0)
        groups = [count_groups(pattern, codes) for codes in clusters]
        return np.c_[units, np.min([np.full(len(units), np.inf), *groups], axis=0)]

    cells = find_cells(solved, partitions, measure, lambda sizes: sizes.min(axis=1) < PLENTY)
    overall = float(min(counts.sum() for counts in counted))
    if cells is None:
        return Support(None, np.zeros(0), np.zeros(0, bool), overall, problem.n_coef)
    thin = (cells.sizes[:, 0] < HANDFUL) | (cells.sizes[:, 1] < HANDFUL_OF_CLUSTERS)
    return Support(cells.directions, cells.sizes.min(axis=1), thin, overall, problem.n_coef)
