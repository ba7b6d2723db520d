"""The symmetric matrix that a design gives: dense, but for the levels of its largest factor."""

import numpy as np

from jaxreg.linalg.matrices import Runs, row_products
from jaxreg.runtime.backend import Array, by_row, namespace, pytree


@pytree
class Bordered:
    """`[[corner, edge.T], [edge, diag(diagonal)]]`.

    Coefficients come in two runs: the border, and then the levels. No row is in two levels, so
    their block is diagonal. A dense matrix is the case with no levels.
    """

    corner: Array
    """Shape (border, border)."""
    edge: Array
    """Shape (levels, border)."""
    diagonal: Array
    """Shape (levels,)."""

    @classmethod
    def of(cls, corner: Array, diagonal: Array | None = None) -> "Bordered":
        """The matrix with no edge."""
        xp = namespace(corner, diagonal)
        diagonal = xp.zeros(0, corner.dtype) if diagonal is None else diagonal
        return cls(corner, xp.zeros((len(diagonal), len(corner)), corner.dtype), diagonal)

    @property
    def n_border(self) -> int:
        return len(self.corner)

    @property
    def n_levels(self) -> int:
        return len(self.diagonal)

    def __add__(self, other: "Bordered") -> "Bordered":
        corner, edge = self.corner + other.corner, self.edge + other.edge
        return Bordered(corner, edge, self.diagonal + other.diagonal)

    def __mul__(self, factor: Array) -> "Bordered":
        return Bordered(self.corner * factor, self.edge * factor, self.diagonal * factor)

    def __matmul__(self, right: Array) -> Array:
        """For `right` of shape (coefficients,) or (coefficients, k)."""
        if not self.n_levels:
            return self.corner @ right
        border, levels = right[: self.n_border], right[self.n_border :]
        top = self.corner @ border + self.edge.T @ levels
        bottom = self.edge @ border + by_row(self.diagonal, levels) * levels
        return namespace(top).concatenate([top, bottom])

    def quadratic_forms(self, rows: Runs) -> Array:
        """`row @ self @ row` for each row. Their border is dense."""
        border, levels = rows
        found = row_products(border @ self.corner + 2 * (levels @ self.edge), border)
        return found + (levels * levels) @ self.diagonal

    def main_diagonal(self) -> Array:
        xp = namespace(self)
        return xp.concatenate([xp.diagonal(self.corner), self.diagonal])

    def dense(self) -> np.ndarray:
        return np.block([[self.corner, self.edge.T], [self.edge, np.diag(self.diagonal)]])
