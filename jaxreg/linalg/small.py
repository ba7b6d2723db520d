"""Small dense linear algebra that does not depend on the units of the columns."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from scipy.linalg import lapack

from jaxreg.runtime.backend import Array, epsilon, namespace

ELIMINATION_SIZE = 32
"""On a CPU, up to this size, elimination across all the lanes beats a LAPACK call for each."""
FLAT = 1e-13
"""An eigenvalue of a float64 matrix with a unit diagonal that is below this is rounding error."""
DEPENDENT_ROWS = 1e-12
"""Equalities are taken to repeat each other if their unit Gram matrix has an eigenvalue below."""


def diagonal_scale(matrix: Array) -> Array:
    """The scale of each row that gives the matrix a unit diagonal. Leading axes are a batch."""
    xp = namespace(matrix)
    scale = xp.sqrt(xp.abs(xp.diagonal(matrix, axis1=-2, axis2=-1)))
    return xp.where(scale > 0, scale, 1)


def inverse_root(matrix: Array, scale: Array, floor: float = FLAT) -> Array:
    """`L` such that `L @ L.T` is the inverse of a symmetric matrix, made positive definite.

    Of the matrix over `outer(scale, scale)`, negative eigenvalues change sign and tiny ones rise
    to `floor`, so Newton's step goes downhill.
    """
    xp = namespace(matrix)
    if not len(matrix):
        return matrix
    unit, floor = matrix / xp.outer(scale, scale), max(floor, epsilon(matrix))
    if xp is np:
        if not np.isfinite(unit).all():
            return np.full_like(unit, np.nan)
        triangle, failed = lapack.dpotrf(unit)
        root = lapack.dtrtri(triangle)[0]
        if not failed and (root**2).sum() * floor < 1:
            return root / scale[:, None]
    values, vectors = (
        np.linalg.eigh(unit) if xp is np else _lapack(lambda m: jnp.linalg.eigh(m), unit)
    )
    return vectors / xp.outer(scale, xp.sqrt(xp.maximum(xp.abs(values), floor)))


def square_root(matrix: np.ndarray) -> np.ndarray:
    """On the host, `L` such that `L @ L.T` is a symmetric matrix that may be singular.

    Leading axes are a batch.
    """
    scale = diagonal_scale(matrix)[..., None]
    values, vectors = np.linalg.eigh(matrix / scale.mT / scale)
    return scale * (vectors * np.sqrt(values.clip(0))[..., None, :]) @ vectors.mT


def principal_axes(rows: Array) -> tuple[Array, Array]:
    """In a trace: the singular values and right singular vectors, of at least as many rows."""
    _, values, axes = _lapack(lambda m: tuple(jnp.linalg.svd(m, full_matrices=False)), rows)
    return values, axes.T


def triangle(rows: Array) -> Array:
    """In a trace: R of the QR factorisation."""
    return _lapack(lambda m: jnp.linalg.qr(m, mode="r"), rows)


def convex_inverse(matrix: Array, scale: Array, floor: float = FLAT) -> Array:
    """The same inverse for a traced matrix without negative eigenvalues, which is far cheaper."""
    eye, units = jnp.eye(len(matrix), dtype=matrix.dtype), jnp.outer(scale, scale)
    return solve_positive(matrix / units + max(floor, epsilon(matrix)) * eye, eye) / units


def solve_positive(matrix: Array, right: Array, wanted: Array = None) -> Array:
    """Solve positive definite systems, shape (..., m, m), for right sides of shape (..., m, k).

    Under `vmap`, a lane that is not `wanted` may be skipped, and its result then means nothing.
    """
    if namespace(matrix, right) is np:
        return np.linalg.solve(matrix, right)
    if not len(matrix):
        return right
    if len(matrix) <= ELIMINATION_SIZE:
        return jax.lax.platform_dependent(matrix, right, cpu=_eliminate, default=_by_cholesky)
    if wanted is None:
        return _lapack(_by_cholesky, matrix, right)
    return _lapack(_if_wanted, wanted, matrix, right)


def _if_wanted(wanted: Array, matrix: Array, right: Array) -> Array:
    return jax.lax.cond(wanted, _by_cholesky, lambda _, right: right, matrix, right)


def _by_cholesky(matrix: Array, right: Array) -> Array:
    return cho_solve((jnp.linalg.cholesky(matrix, symmetrize_input=False), True), right)


@jax.custom_batching.custom_vmap
def _eliminate(matrix: Array, right: Array) -> Array:
    """Gaussian elimination without pivoting, of a symmetric matrix.

    Shapes are (m, m, ...) and (m, k, ...). With lanes last, each step is a vector instruction.
    A matrix that is not positive definite gives NaN.
    """
    size, loop, table = len(matrix), jax.lax.fori_loop, jnp.hstack([matrix, right])

    def reduce_row(k: Array, U: Array) -> Array:
        return U.at[k].set(loop(0, k, lambda j, row: row - (U[j, k] / U[j, j])[None] * U[j], U[k]))

    def substitute(done: Array, X: Array) -> Array:
        k = size - 1 - done
        rest = loop(k + 1, size, lambda j, row: row - U[k, j][None] * X[j], U[k, size:])
        return X.at[k].set(rest / U[k, k][None])

    U = loop(0, size, reduce_row, table)
    solution = loop(0, size, substitute, jnp.zeros_like(right, table.dtype))
    return jnp.where((jnp.diagonal(U) > 0).all(axis=-1)[None, None], solution, jnp.nan)


@_eliminate.def_vmap
def _eliminate_lanes(n_lanes: int, batched: Any, *operands: Array) -> tuple[Array, bool]:
    lanes_last = (
        jnp.moveaxis(x, 0, -1) if varies else jnp.broadcast_to(x[..., None], (*x.shape, n_lanes))
        for x, varies in zip(operands, batched)
    )
    return jnp.moveaxis(_eliminate(*lanes_last), -1, 0), True


def _lapack(function: Callable[..., Any], *arrays: Array) -> Any:
    """Call a factorisation, on a CPU for one lane at a time.

    jaxlib splits a batched LAPACK call over its thread pool and waits inside that pool, so two
    programs that do so at once can deadlock.
    """
    one_by_one = jax.custom_batching.sequential_vmap(function)
    return jax.lax.platform_dependent(*arrays, cpu=one_by_one, default=function)


def triangle_places(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix is in its upper triangle, taken row by row."""
    places, (first, second) = np.zeros((size, size), int), np.triu_indices(size)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def log_determinant(matrix: Array) -> Array:
    """Of a positive definite matrix."""
    if namespace(matrix) is np:
        return np.linalg.slogdet(matrix)[1]
    return 2 * jnp.log(jnp.diagonal(_lapack(lambda m: jnp.linalg.cholesky(m), matrix))).sum()


def exceeds(matrix: np.ndarray, least: float) -> bool:
    """Whether every eigenvalue of a symmetric matrix is above `least`."""
    try:
        np.linalg.cholesky(matrix - least * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True


def restrict(inverse: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """An inverse Hessian over the directions that leave `rows @ coef` as it is."""
    if not len(rows):
        return inverse
    across = inverse @ rows.T
    scale = diagonal_scale(rows @ across)
    across, rows = across / scale, rows / scale[:, None]
    return inverse - across @ np.linalg.pinv(rows @ across, DEPENDENT_ROWS, True) @ across.T
