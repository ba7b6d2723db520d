"""Matrix products over all the rows, in blocks that stay in cache and need no copy of X."""

from collections.abc import Iterator

import numpy as np

from jaxreg.backend import Array, namespace

BLOCK_CELLS = 1 << 17


def blocks(X: np.ndarray) -> Iterator[slice]:
    size = max(1024, BLOCK_CELLS // max(1, X.shape[1]))
    return (slice(first, min(first + size, len(X))) for first in range(0, len(X), size))


def gram(X: Array, values: Array) -> Array:
    """`X.T @ diag(values) @ X`."""
    if namespace(X, values) is not np:
        return (X.T * values) @ X
    least, most = values.min(), values.max()
    if least == most:
        return least * (X.T @ X)
    if not least >= 0:
        return sum((X[rows].T * values[rows]) @ X[rows] for rows in blocks(X))
    roots = np.sqrt(values)[:, None]
    # BLAS takes half the time when both factors are the same array.
    return sum((part := X[rows] * roots[rows]).T @ part for rows in blocks(X))


def row_norms(X: Array, matrix: Array) -> Array:
    """`x @ matrix @ x` for each row x of X."""
    if namespace(X, matrix) is not np:
        return ((X @ matrix) * X).sum(axis=1)
    return np.concatenate([np.einsum("ij,ij->i", X[rows] @ matrix, X[rows]) for rows in blocks(X)])


def transformed(X: np.ndarray, basis: np.ndarray, size: int, dtype: type) -> np.ndarray:
    """`X @ basis` as `dtype`, with its first row repeated up to `size` rows."""
    # JAX shares a host array instead of copying it only if it starts on a 64-byte boundary.
    n_bytes = size * basis.shape[1] * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    result: np.ndarray = memory[-memory.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(size, -1)
    for rows in blocks(X):
        result[rows] = X[rows] @ basis
    result[len(X) :] = result[0]
    return result
