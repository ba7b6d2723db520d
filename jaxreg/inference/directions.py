"""Directions of the coefficients, and which contrasts they move."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxreg.linalg.matrices import Matrix, row_norms, scale_columns, scale_rows

ORTHOGONAL = 1e-7
"""A cosine below this is rounding error."""


class Directions(NamedTuple):
    vectors: csr_array
    """Shape (k, coefficients). Each has length 1 when it is multiplied by `scale`."""
    scale: np.ndarray
    """The norm of each column of the design."""

    @classmethod
    def of(cls, vectors: Matrix, scale: np.ndarray) -> "Directions":
        vectors = csr_array(vectors)
        lengths = row_norms(scale_columns(vectors, scale))
        return cls(scale_rows(vectors, 1 / np.where(lengths > 0, lengths, 1)), scale)

    @property
    def size(self) -> int:
        return self.vectors.shape[0]

    def take(self, chosen: np.ndarray) -> "Directions":
        return self._replace(vectors=self.vectors[chosen])

    def signs(self, contrasts: Matrix, tolerance: float = ORTHOGONAL) -> csr_array:
        """Whether each contrast rises (1) or falls (-1) along each, shape (contrasts, k)."""
        # Directions in the border alone are only ever asked about contrasts that are so too.
        contrasts = csr_array(contrasts[:, : len(self.scale)])
        lengths = row_norms(scale_columns(contrasts, 1 / self.scale))
        found = contrasts @ self.vectors.T
        least = tolerance * np.repeat(lengths, np.diff(found.indptr))
        found.data = np.sign(found.data) * (np.abs(found.data) > least)
        found.eliminate_zeros()
        return found

    def moves(self, contrasts: Matrix, tolerance: float = ORTHOGONAL) -> np.ndarray:
        """Which of `contrasts @ coef` change along any of them."""
        if not self.size:
            return np.zeros(contrasts.shape[0], bool)
        return np.diff(self.signs(contrasts, tolerance).indptr) > 0

    def part_of(self, coef: np.ndarray) -> np.ndarray:
        """The projection on them, if they are orthogonal."""
        return self.vectors.T @ (self.vectors @ (coef * self.scale**2))
