"""The solved replicates of a bootstrap, and which of their values have no estimate."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.inference.directions import ORTHOGONAL, Directions
from jaxreg.linalg.matrices import Matrix, dense
from jaxreg.resampling.diagnosis import Flaw

STATUSES = ("ok", "separated", "not identified", "not converged")
OK, SEPARATED, NOT_IDENTIFIED, NOT_CONVERGED = range(4)


class Lost(NamedTuple):
    """Which cells each replicate lost. Each matrix has shape (replicates, cells)."""

    falling: csr_array
    """The effect is minus infinity, or unknown."""
    rising: csr_array
    """The effect is infinity, or unknown. A cell with no rows is both."""


class Refits(NamedTuple):
    coef: np.ndarray
    """Working coefficients, shape (replicates, coefficients), or their border alone if nothing
    that is asked of them involves a level. They mean nothing along a lost cell or a flaw.
    """
    status: np.ndarray
    flaws: dict[int, Flaw]
    lost: Lost | None
    cells: Directions | None
    n_elsewhere: int = 0
    """How many lie in another local minimum than the fit's."""

    def take(self, order: np.ndarray) -> "Refits":
        """The same replicates in another order."""
        place = np.argsort(order)
        flaws = {int(place[i]): flaw for i, flaw in self.flaws.items()}
        lost = self.lost and Lost(*(side[order] for side in self.lost))
        return self._replace(
            coef=self.coef[order], status=self.status[order], flaws=flaws, lost=lost
        )

    def unknown(self, contrasts: Matrix, tolerance: float = ORTHOGONAL) -> tuple[np.ndarray, ...]:
        """The replicates and the contrasts that have no finite value, and what they have."""
        found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        if self.lost is not None and self.cells is not None:
            signs = self.cells.signs(contrasts, tolerance).T
            up, down = (signs > 0).astype(float), (signs < 0).astype(float)
            rises = self.lost.rising @ up + self.lost.falling @ down > 0
            falls = self.lost.falling @ up + self.lost.rising @ down > 0
            ways = (rises.astype(np.int8) + 2 * falls.astype(np.int8)).tocoo()
            found.append((ways.row, ways.col, np.array([0, np.inf, -np.inf, np.nan])[ways.data]))
        for i, flaw in self.flaws.items():
            moved = np.flatnonzero(flaw.flat.moves(contrasts, tolerance))
            values = np.copysign(np.inf, contrasts[moved][:, : len(flaw.drift)] @ flaw.drift)
            values[flaw.absent.moves(contrasts[moved], tolerance)] = np.nan
            found.append((np.full(len(moved), i), moved, values))
        return tuple(map(np.concatenate, zip(*found)))

    def mark(
        self, values: np.ndarray, contrasts: Matrix, tolerance: float = ORTHOGONAL
    ) -> np.ndarray:
        """Put NaN or an infinity where `values`, the contrasts by replicate, have no estimate."""
        replicates, columns, marks = self.unknown(contrasts, tolerance)
        values[replicates, columns] = 0
        np.add.at(values, (replicates, columns), marks)  # Opposite infinities make NaN.
        values[self.status == NOT_CONVERGED] = np.nan
        return values

    def can_lose(self, contrasts: Matrix, tolerance: float = ORTHOGONAL) -> np.ndarray:
        """Whether each contrast involves a cell that a replicate can lose."""
        if self.cells is None:
            return np.zeros(contrasts.shape[0], bool)
        return self.cells.moves(contrasts, tolerance)

    def moves(self, contrasts: Matrix, origin: np.ndarray) -> np.ndarray:
        """How far each contrast is from its value at `origin`, shape (replicates, contrasts)."""
        contrasts = contrasts[:, : (width := self.coef.shape[1])]
        return dense(contrasts @ self.coef.T).T - contrasts @ origin[:width]


def joined(parts: list[Refits], coef: np.ndarray | None = None) -> Refits:
    """One after another. `coef` is all their coefficients, if those are in one array already."""
    firsts = np.cumsum([0, *(len(part.status) for part in parts)])
    flaws = {int(first + i): f for first, part in zip(firsts, parts) for i, f in part.flaws.items()}
    coef = np.vstack([part.coef for part in parts]) if coef is None else coef
    each = [part.lost for part in parts if part.lost is not None]
    lost = Lost(*(scipy.sparse.vstack(side, "csr") for side in zip(*each))) if each else None
    status = np.concatenate([part.status for part in parts])
    return Refits(coef, status, flaws, lost, parts[0].cells, sum(x.n_elsewhere for x in parts))
