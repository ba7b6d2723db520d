"""Matrix products over all the rows, in blocks that stay in cache and need no copy of X."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace
from jaxreg.threads import cpu_cores, in_parallel

BLOCK_CELLS = 1 << 16
LARGE_CELLS = 1 << 20
"""From this size on, threads pay for themselves."""
TRACED_ROWS = 2048


def height(X: np.ndarray, cells: int = BLOCK_CELLS) -> int:
    """Rows that fit in cache or, if X is wide, that are enough for a fast Gram matrix."""
    p = max(1, X.shape[1])
    return max(1024, cells // p, min(8 * p, 2048))


def blocks(X: np.ndarray, size: int | None = None) -> list[slice]:
    size = size or height(X)
    return [slice(first, min(first + size, len(X))) for first in range(0, len(X), size)]


def over_blocks(
    function: Callable[[slice], Any],
    X: np.ndarray,
    join: Callable[[Iterable[Any]], Any] = sum,
    size: int | None = None,
) -> Any:
    """`join` of `function` on each block of rows. Each core joins a run of blocks first."""
    parts = blocks(X, size)
    if X.size < LARGE_CELLS:
        return join(map(function, parts))
    step = -(-len(parts) // cpu_cores())
    runs = [parts[first : first + step] for first in range(0, len(parts), step)]
    return join(in_parallel(lambda run: join(map(function, run)), runs))


def summed(parts: Iterable[list[Any]]) -> list[Any]:
    """The join for blocks that each give several sums."""
    return functools.reduce(lambda a, b: list(map(operator.add, a, b)), parts)


def _share(X: np.ndarray) -> int:
    """The rows for one core."""
    return len(X) if X.size < LARGE_CELLS else -(-len(X) // cpu_cores())


def _stacked(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(parts))


def times(X: Array, coef: Array) -> Array:
    """`X @ coef`."""
    if namespace(X, coef) is not np or X.size < LARGE_CELLS:
        return X @ coef
    result = np.empty((len(X), *coef.shape[1:]), np.result_type(X, coef))
    over_blocks(lambda rows: np.matmul(X[rows], coef, result[rows]), X, list, _share(X))
    return result


def combine(X: Array, values: Array) -> Array:
    """`values @ X`."""
    if namespace(X, values) is not np:
        if X.size < LARGE_CELLS or len(X) % TRACED_ROWS:
            return values @ X
        # XLA runs a batch of short products three times as fast as one long one.
        stacked = X.reshape(-1, TRACED_ROWS, X.shape[1])
        return jnp.einsum("bi,bij->bj", values.reshape(-1, TRACED_ROWS), stacked).sum(axis=0)
    # Unlike `@`, `dot` lets other threads run even when its result is small.
    return over_blocks(lambda rows: np.dot(values[rows], X[rows]), X, sum, _share(X))


def gram(X: Array, values: Array) -> Array:
    """`X.T @ diag(values) @ X`."""
    if namespace(X, values) is not np:
        return _traced_gram(X, values)
    return over_blocks(lambda rows: block_gram(X[rows], values[rows]), X)


def block_gram(block: np.ndarray, values: np.ndarray) -> np.ndarray:
    least = values.min()
    if not least >= 0:
        return (block.T * values) @ block
    # BLAS takes half the time when both factors are the same array.
    if least == values.max():
        return least * (block.T @ block)
    block = block * np.sqrt(values)[:, None]
    return block.T @ block


def _traced_gram(X: Array, values: Array) -> Array:
    """Under `vmap` each lane scales its own copy of the rows, so that is done a block at a time."""
    n, p = X.shape
    count = math.gcd(n, 64, 1 << (n // TRACED_ROWS).bit_length())
    if count == 1:
        return (X.T * values) @ X

    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        return total + (block[0].T * block[1]) @ block[0], None

    start = jnp.zeros((p, p), jnp.result_type(X, values))
    return jax.lax.scan(add, start, (X.reshape(count, -1, p), values.reshape(count, -1)))[0]


def column_squares(block: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", block, block)


def row_norms(X: Array, matrix: Array) -> Array:
    """`x @ matrix @ x` for each row x of X."""
    if namespace(X, matrix) is not np:
        return ((X @ matrix) * X).sum(axis=1)
    return over_blocks(lambda rows: np.einsum("ij,ij->i", X[rows] @ matrix, X[rows]), X, _stacked)


def transformed(
    X: np.ndarray, origin: np.ndarray, basis: np.ndarray, size: int, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """`X @ origin`; and `X @ basis` as `dtype`, with its first row repeated up to `size` rows."""
    # JAX shares a host array instead of copying it only if it starts on a 64-byte boundary.
    n_bytes = size * basis.shape[1] * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + 64, np.uint8)
    result: np.ndarray = memory[-memory.ctypes.data % 64 :][:n_bytes].view(dtype).reshape(size, -1)
    eta, both = np.empty(len(X)), np.column_stack([basis, origin])

    def fill(rows: slice) -> None:
        product = X[rows] @ both
        result[rows], eta[rows] = product[:, :-1], product[:, -1]

    over_blocks(fill, X, list)
    result[len(X) :] = result[0]
    return eta, result
