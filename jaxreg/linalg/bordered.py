"""The symmetric matrix that a design gives: dense, but for the levels of its largest factor."""

import numpy as np

from jaxreg.linalg.matrices import Runs, combined, row_products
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
    """Shape (levels, border). On the host, a vast one is a `LevelSums`."""
    diagonal: Array
    """Shape (levels,)."""

    @classmethod
    def of(cls, corner: Array, diagonal: Array | None = None) -> "Bordered":
        """The matrix with no edge."""
        xp = namespace(corner, diagonal)
        if diagonal is None:
            return cls(corner, xp.zeros((0, len(corner)), corner.dtype), xp.zeros(0, corner.dtype))
        shape = len(diagonal), len(corner)
        return cls(corner, xp.broadcast_to(xp.zeros((), corner.dtype), shape), diagonal)

    @property
    def has_edge(self) -> bool:
        """False for the zeros of `of` on the host, which take no memory until they are used."""
        return not isinstance(self.edge, np.ndarray) or any(self.edge.strides)

    @property
    def n_border(self) -> int:
        return len(self.corner)

    @property
    def n_levels(self) -> int:
        return len(self.diagonal)

    def __add__(self, other: "Bordered") -> "Bordered":
        edge = self.edge if self.has_edge else other.edge
        if self.has_edge and other.has_edge:
            edge = self.edge + other.edge
        return Bordered(self.corner + other.corner, edge, self.diagonal + other.diagonal)

    def __mul__(self, factor: Array) -> "Bordered":
        edge = self.edge * factor if self.has_edge else self.edge
        return Bordered(self.corner * factor, edge, self.diagonal * factor)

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
        images = border @ self.corner
        if self.has_edge:
            images = images + 2 * combined(levels, self.edge)
        return row_products(images, border) + (levels * levels) @ self.diagonal

    def main_diagonal(self) -> Array:
        xp = namespace(self)
        return xp.concatenate([xp.diagonal(self.corner), self.diagonal])

    def dense(self) -> np.ndarray:
        edge = np.asarray(self.edge)
        return np.block([[self.corner, edge.T], [edge, np.diag(self.diagonal)]])

    def held(self) -> "Bordered":
        """On the host, with its edge as an array, as a device needs it."""
        return Bordered(self.corner, np.asarray(self.edge), self.diagonal)
