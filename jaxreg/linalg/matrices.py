"""Operations that read the same on a dense matrix and on a SciPy sparse one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from jaxreg.runtime.backend import Array

Matrix: TypeAlias = Any
"""A two-dimensional `Array` or, on the host, a SciPy sparse array."""


class Runs(NamedTuple):
    """A matrix over the coefficients, as its two runs of columns."""

    border: Matrix
    levels: Matrix

    @classmethod
    def of(cls, matrix: Matrix, n_border: int) -> "Runs":
        return cls(matrix[:, :n_border], matrix[:, n_border:])

    def matrix(self) -> Matrix:
        """It is dense only if the border is, and there are no levels."""
        if not self.levels.shape[1]:
            return self.border
        return scipy.sparse.hstack([scipy.sparse.csr_array(run) for run in self], "csr")

    def less_means(self, means: Array) -> Array:
        """The border, less each level's entry times that level's `means` of the border."""
        if not self.levels.size:  # Of a sparse matrix, that is the number of its entries.
            return dense(self.border)
        return dense(self.border) - combined(self.levels, means)

    def dense(self) -> np.ndarray:
        return np.hstack([dense(self.border), dense(self.levels)])


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    """One below another."""
    if scipy.sparse.issparse(matrices[0]):
        return scipy.sparse.vstack(matrices, "csr")
    return np.vstack(matrices)


def row_products(first: Matrix, second: Matrix) -> Array:
    """The inner product of each row of one with the same row of the other, shape (rows,)."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.einsum("ij,ij->i", first, second)
    return (first * second).sum(axis=1)


def row_norms(matrix: Matrix) -> np.ndarray:
    return np.sqrt(row_products(matrix, matrix))


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    if scipy.sparse.issparse(matrix):
        return scipy.sparse.diags_array(factors) @ matrix
    return matrix * factors[:, None]


def scale_columns(matrix: Matrix, factors: Array) -> Matrix:
    if scipy.sparse.issparse(matrix):
        return matrix @ scipy.sparse.diags_array(factors)
    return matrix * factors[None, :]


def has_entries(matrix: Matrix) -> np.ndarray:
    """Whether each row has an entry other than zero."""
    return (matrix != 0).sum(axis=1) > 0


def indicators(codes: np.ndarray, width: int, values: np.ndarray | None = None) -> Matrix:
    """The sparse matrix whose row i has `values[i]`, or 1, in column `codes[i]`."""
    n = len(codes)
    entries = np.ones(n) if values is None else values
    index = np.int32 if n < 2**31 else np.int64
    places = codes.astype(index, copy=False), np.arange(n + 1, dtype=index)
    return scipy.sparse.csr_array((entries, *places), (n, width))


def combined(levels: Matrix, by_level: Array) -> Array:
    """`levels @ by_level`. Of a `LevelSums`, a sparse matrix reads only the rows that it needs."""
    if isinstance(by_level, np.ndarray) or not scipy.sparse.issparse(levels):
        return levels @ by_level
    levels = levels.tocsr()
    needed, places = np.unique(levels.indices, return_inverse=True)
    shape = levels.shape[0], len(needed)
    return scipy.sparse.csr_array((levels.data, places, levels.indptr), shape) @ by_level[needed]
