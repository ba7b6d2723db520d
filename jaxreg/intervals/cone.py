"""Projects many points on one cone: the QPs of intervals and tests under constraints."""

import numpy as np

from jaxreg.core.box_qp import BoxQP, active_set
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.small import diagonal_scale, exceeds
from jaxreg.runtime.threads import in_parallel

BATCH_CELLS = 2_000_000
"""Of the matrices that are solved at once: 16 MB."""
RUN_CELLS, LEAST_RUN = 100_000, 250
"""A core takes points with so many multipliers at a time, and at least so many points."""
FEW_ROWS = 8
"""Up to this many relations, a smaller system saves less than it costs to pick out."""
INVERTIBLE = 1e-8
"""A unit Gram matrix with no eigenvalue below this is inverted with half of the digits left."""
ROUNDING = 1e-10
"""Of the right side's largest entry: a multiplier or a slack less negative than this is zero."""
BLOCK_PASSES = 25
"""On a chain, block pivoting pools violators as isotonic regression does, in a few passes."""


class Cone:
    """For each row of r, finds the x that minimises `x @ Q @ x / 2 - r @ x`, with `x >= 0`.

    With `Q = A @ inv(H) @ A.T`, these are the multipliers that project a point on the feasible set.
    In an `equality`, x has any sign.
    """

    def __init__(self, Q: np.ndarray, equality: np.ndarray | None = None) -> None:
        self.Q, self.scale = Q, diagonal_scale(Q)
        self.equality = np.zeros(len(Q), bool) if equality is None else equality
        self.unit, self.inverse = Q / self.scale / self.scale[:, None], None
        if len(Q) > FEW_ROWS and exceeds(self.unit, INVERTIBLE):
            self.inverse = np.linalg.inv(self.unit)
        else:
            self.unit = self.unit + ROUNDING * np.eye(len(Q))

    def project(self, r: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Shape (points, relations). `start` is a guess of the answer."""
        x = np.zeros_like(r) if start is None else start.copy()
        runs = blocks(len(r), max(LEAST_RUN, RUN_CELLS // len(self.Q)))
        list(in_parallel(lambda run: self._project_into(x[run], r[run]), runs))
        return x

    def _project_into(self, x: np.ndarray, r: np.ndarray) -> None:
        m = len(self.Q)
        pending = np.arange(len(r)) if m <= FEW_ROWS else self._by_blocks(r, x)
        box = np.where(self.equality, -np.inf, 0), np.full(m, np.inf)
        for part in (pending[run] for run in blocks(len(pending), max(1, BATCH_CELLS // m**2))):
            x[part] = active_set(BoxQP(self.Q, r[part], *box), x[part]).x

    def _by_blocks(self, r: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Block principal pivoting, into `x`. It may cycle, so it returns the unfinished points."""
        r, pending, binds = r / self.scale, np.arange(len(r)), (x > 0) | self.equality
        for _ in range(BLOCK_PASSES):
            found, slack = self._solve(r, binds)
            least = -ROUNDING * np.abs(r).max(axis=1, keepdims=True)
            wrong = (np.where(binds, found, slack) < least) & ~self.equality
            done = ~wrong.any(axis=1)
            x[pending[done]] = np.where(self.equality, found, found.clip(0))[done] / self.scale
            r, pending, binds = r[~done], pending[~done], (binds ^ wrong)[~done]
            if not len(pending):
                break
        return pending

    def _solve(self, r: np.ndarray, binds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The multipliers and slacks if these rows bind, from the smaller of the two sets."""
        x, slack = np.empty((2, *r.shape))
        most = (2 * binds.sum(axis=1) > len(self.Q)) & (self.inverse is not None)
        x[~most] = _solve_within(self.unit, r[~most], binds[~most])
        slack[~most] = x[~most] @ self.unit - r[~most]
        if self.inverse is not None:
            slack[most] = _solve_within(self.inverse, -r[most] @ self.inverse, ~binds[most])
            x[most] = (r[most] + slack[most]) @ self.inverse * binds[most]
        return x, slack


def _solve_within(matrix: np.ndarray, right: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each row: the solution on its `chosen` rows and columns, and zeros elsewhere."""
    found, sizes = np.zeros_like(right), chosen.sum(axis=1)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        for run in blocks(len(alike), max(1, BATCH_CELLS // size**2)):
            rows = alike[run, None]
            places = np.nonzero(chosen[alike[run]])[1].reshape(-1, size)
            systems = matrix.take(places[:, :, None] * len(matrix) + places[:, None, :])
            found[rows, places] = np.linalg.solve(systems, right[rows, places, None])[..., 0]
    return found
