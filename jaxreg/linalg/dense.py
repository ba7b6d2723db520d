"""A design that holds every cell, and whose products are BLAS's."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.linalg.blocks import THREADED_CELLS, Rows, Window, fold_over_blocks, take
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import Curvature
from jaxreg.linalg.design import Design
from jaxreg.linalg.gram import block_gram
from jaxreg.linalg.matrices import Matrix, Runs, dense, indicators, row_products
from jaxreg.runtime.backend import NO_TRITON, Array, empty_aligned, namespace, pytree
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.devices import memory_budget
from jaxreg.runtime.memory import send

CACHE_CELLS = 1 << 16
"""A block of this many cells and its scaled copy fit in a core's second-level cache."""
STREAM_CELLS = 1 << 19
"""Where a block takes several short calls, with fewer cells the threads wait for each other."""
TRACED_ROWS = 2048
"""XLA runs a batch of products of this length three times as fast as one long one."""
CARD_COPIES = 4
"""A card whitens X only if it has room for this many copies: X, its results, and a product."""


def cache_height(width: int, cells: int = CACHE_CELLS) -> int:
    """Rows that fit in cache or, if there are many columns, enough for a fast Gram matrix."""
    return max(1024, cells // max(1, width), min(8 * width, 2048))


@pytree
class Dense(Design):
    X: Array
    """Shape (rows, coefficients)."""

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_coef(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> Any:
        return self.X.dtype

    @property
    def row_cost(self) -> int:
        return self.n_coef

    @property
    def block_height(self) -> int:
        return cache_height(self.n_coef, STREAM_CELLS)

    @property
    def is_dense(self) -> bool:
        return True

    def tables(self, coef: Array) -> Array:
        return coef.astype(self.dtype)

    def gather(self, tables: Array) -> Array:
        return self.X @ tables

    def scatter(self, values: Array, totals: Array = None) -> Array:
        X = self.X
        if namespace(X, values) is np:
            # Unlike `@`, `dot` lets other threads run even when its result is small.
            sums = np.dot(values.T, X).T
        elif values.ndim == 1 and X.size >= THREADED_CELLS and len(X) % TRACED_ROWS == 0:
            stacked = X.reshape(-1, TRACED_ROWS, X.shape[1])
            sums = jnp.einsum("bi,bij->bj", values.reshape(-1, TRACED_ROWS), stacked).sum(axis=0)
        else:
            sums = values @ X if values.ndim == 1 else X.T @ values
        return sums if totals is None else totals + sums

    def no_totals(self, lanes: int) -> Array:
        return jnp.zeros((self.n_coef, lanes))

    def collect(self, totals: Array) -> Array:
        return totals

    def gram(self, weights: Array) -> Bordered:
        X = self.X
        if namespace(X, weights) is not np:
            return Bordered.of(_traced_gram(X, weights))
        cells = STREAM_CELLS if X.size >= THREADED_CELLS else 2 * CACHE_CELLS
        height = cache_height(self.n_coef, cells)
        return Bordered.of(
            self.over_blocks(lambda rows: block_gram(X[rows], weights[rows]), height)
        )

    def leverage(self, curvature: Curvature) -> Array:
        X, inverse = self.X, curvature.inverse
        if namespace(X, inverse) is not np:
            return row_products(X @ inverse, X)
        found = np.empty(len(X))

        def fill(rows: slice) -> None:
            found[rows] = row_products(X[rows] @ inverse, X[rows])

        self.over_blocks(fill, cache_height(self.n_coef))
        return found

    def take(self, rows: Rows) -> "Dense":
        return Dense(take(self.X, rows))

    def group_sums(self, values: np.ndarray, groups: np.ndarray, n_groups: int) -> Runs:
        return Runs.of(indicators(groups, n_groups, values).T @ self.X, self.n_coef)

    def matrix(self) -> np.ndarray:
        return self.X

    def column_squares(self, factors: Array = 1.0) -> np.ndarray:
        return factors * self.over_blocks(lambda rows: column_squares(self.X[rows]))

    def times(self, basis: Matrix) -> "Dense":
        return Dense(self.matvec(dense(basis)))

    def sent_to(self, card: jax.Device) -> "Dense":
        # The host whitens a small matrix sooner than a program for it could be compiled.
        pays = self.X.size >= THREADED_CELLS
        fits = pays and CARD_COPIES * self.X.nbytes <= memory_budget(card, self.X.size)
        return Dense(send(self.X, card)) if fits else self

    def for_device(
        self, coordinates: Coordinates, size: int, dtype: type
    ) -> tuple[np.ndarray, "Dense"]:
        both = np.column_stack([dense(coordinates.basis), coordinates.origin])
        if namespace(self.X) is not np:
            eta, moved = move_on_device(self.X, both, size, dtype)
            return np.asarray(eta), Dense(moved)
        eta, moved = np.empty(self.n_rows), empty_aligned((size, both.shape[1] - 1), dtype)

        def fill(rows: slice) -> None:
            product = self.X[rows] @ both
            moved[rows], eta[rows] = product[:, :-1], product[:, -1]

        self.over_blocks(fill, cache_height(self.n_coef))
        moved[self.n_rows :] = moved[0]
        return eta, Dense(moved)


@functools.partial(jit, static_argnums=(2, 3), compiler_options=NO_TRITON)
def move_on_device(X: Array, both: Array, size: int, dtype: type) -> tuple[Array, Array]:
    """`Dense.for_device` where X lies. The columns of `both` are the basis and then the origin."""
    product = X @ both
    moved = product[:, :-1].astype(dtype)
    return product[:, -1], jnp.vstack([moved, jnp.repeat(moved[:1], size - len(X), axis=0)])


def column_squares(block: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", block, block)


def _traced_gram(X: Array, weights: Array) -> Array:
    """Under `vmap` each lane scales its own copy of the rows, so that is done a block at a time."""
    n, p = X.shape
    n_blocks = math.gcd(n, 64, 1 << (n // TRACED_ROWS).bit_length())

    def add(rows: Window, total: Array) -> Array:
        block = take(X, rows)
        return total + (block.T * take(weights, rows)[None, :]) @ block

    return fold_over_blocks(add, jnp.zeros((p, p), jnp.result_type(X, weights)), n, n // n_blocks)
