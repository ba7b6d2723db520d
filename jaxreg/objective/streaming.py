"""Sums over the rows for many replicates at once, a block of rows at a time."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.backend import Array
from jaxreg.objective.derivatives import ridge_gradient
from jaxreg.objective.problem import ROW_FIELDS, Problem

PAIR_CELLS = 1 << 17


def gradient(problem: Problem, coef: Array, block: int, guarded: bool) -> Array:
    """The gradient of the smooth part, for use under `vmap`. Rows keep the precision of X.

    `block` divides the number of rows. With `guarded`, a point at which the loss is NaN gives NaN,
    though its derivative may be finite (as that of log is below zero).
    """

    @jax.custom_batching.custom_vmap
    def summed(problem: Problem, coef: Array) -> Array:
        unbatched = jax.tree.map(lambda _: False, (problem, coef))
        return _over_lanes(block, guarded, 1, unbatched, problem, coef)[0]

    @summed.def_vmap
    def rule(size: int, batched: Any, problem: Problem, coef: Array) -> tuple[Array, bool]:
        return _over_lanes(block, guarded, size, batched, problem, coef), True

    return summed(problem, coef) / problem.total + ridge_gradient(problem, coef)


def _over_lanes(
    block: int, guarded: bool, size: int, batched: Any, problem: Problem, coef: Array
) -> Array:
    """Summed gradients, shape (lanes, coefficients).

    Left to itself `vmap` puts the lanes first. With rows first, the products run twice as fast.
    """
    varies, coef_varies = batched

    def lanes_second(array: Array, is_batched: bool) -> Array:
        return jnp.moveaxis(array, 0, 1) if is_batched else array[:, None]

    X, dtype = problem.X, problem.X.dtype
    coef = lanes_second(coef, coef_varies).astype(dtype)
    counts, y = lanes_second(problem.counts, varies.counts), lanes_second(problem.y, varies.y)
    settings = {name: jnp.atleast_1d(value) for name, value in problem.settings.items()}
    width = max([coef.shape[1], y.shape[1], *map(len, settings.values())])
    settings = {name: jnp.broadcast_to(value, width) for name, value in settings.items()}
    kernel = jax.vmap(jax.vmap(problem.kernel), (0, 0, None))

    def add_block(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first, total = carry
        take = functools.partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=block)
        rows = take(X)
        eta = jnp.broadcast_to(rows @ coef + take(problem.offset)[:, None], (block, width))
        terms = kernel(eta, jnp.broadcast_to(take(y), (block, width, *y.shape[2:])), settings)
        slope = jnp.where(jnp.isnan(terms.value), jnp.nan, terms.slope) if guarded else terms.slope
        pulls = slope * take(problem.weights)[:, None] * take(counts).astype(dtype)
        return first + block, total + rows.T @ pulls

    start = jnp.uint32(0), jnp.zeros((X.shape[1], size))
    return lax.while_loop(lambda carry: carry[0] < len(X), add_block, start)[1].T


def grams(problem: Problem, values: Callable[[Problem], list[Array]]) -> Array:
    """For use under `vmap`: the Gram matrix for each of `values(block)`, over all blocks.

    The lanes share the products of each pair of columns, so a block takes one matrix product each.
    """
    n, p = problem.X.shape
    first, second = np.triu_indices(p)
    size = math.gcd(n, 1024, 1 << max(6, (PAIR_CELLS // len(first)).bit_length() - 1))

    def sums(number: Array) -> Array:
        rows: dict[str, Any] = {
            name: lax.dynamic_slice_in_dim(getattr(problem, name), number * size, size)
            for name in ROW_FIELDS
        }
        columns = rows["X"].T
        pairs = columns[first] * columns[second]
        # Stacked before the product, the values would not be computed with vector instructions.
        return jnp.stack([pairs @ each for each in values(replace(problem, **rows))])

    places = np.zeros((p, p), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    return lax.fori_loop(1, n // size, lambda k, total: total + sums(k), sums(0))[:, places]
