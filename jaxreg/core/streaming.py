"""Sums over the rows for many replicates at once, a block of rows at a time.

Left to itself `vmap` puts the lanes first. With the rows first, a row of the design is read once
for all the lanes, a level's effect is one vector, and the products run twice as fast.
"""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.derivatives import penalty_terms
from jaxreg.core.problem import Problem
from jaxreg.linalg.blocks import Window, fold_over_blocks, take
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.small import triangle_places
from jaxreg.runtime.backend import STATIC, Array, pytree, side_by_side

PAIR_CELLS = 1 << 17
"""A block's products of pairs of columns have at most this many cells, to stay in cache."""


@pytree
class Stream:
    """How to pass over the rows."""

    n_rows: Array
    """Those after these are padding, and whole blocks of them are skipped."""
    block: int = field(metadata=STATIC)
    """Divides the number of rows with their padding."""
    guarded: bool = field(metadata=STATIC)
    """A point where the loss is NaN gives NaN, though its slope may be finite, as a log's is."""


def gradient(problem: Problem, coef: Array, stream: Stream) -> tuple[Array, Array]:
    """Under `vmap`: the gradient of the smooth part, and the loss's curvature for each level.

    The rows keep the precision of the design.
    """

    @jax.custom_batching.custom_vmap
    def summed(*arguments: Any) -> Any:
        unbatched = jax.tree.map(lambda _: False, arguments)
        return tuple(sums[0] for sums in _over_lanes(1, unbatched, *arguments))

    @summed.def_vmap
    def rule(size: int, batched: Any, *arguments: Any) -> Any:
        return _over_lanes(size, batched, *arguments), (True, True)

    slopes, curvatures = (sums / problem.total for sums in summed(problem, coef, stream))
    return slopes + penalty_terms(problem, coef).gradient, curvatures


def _over_lanes(
    size: int, batched: Any, problem: Problem, coef: Array, stream: Stream
) -> tuple[Array, Array]:
    """The sums, of shapes (lanes, coefficients) and (lanes, levels)."""
    varies, coef_varies, _ = batched

    def lanes_second(array: Array, is_batched: bool) -> Array:
        return jnp.moveaxis(array, 0, 1) if is_batched else array[:, None]

    design, coef = problem.design, lanes_second(coef, coef_varies)
    counts, y = lanes_second(problem.counts, varies.counts), lanes_second(problem.y, varies.y)
    settings = {name: jnp.atleast_1d(value) for name, value in problem.settings.items()}
    # Lanes that differ only in their counts share one evaluation of the loss.
    shape = stream.block, max([coef.shape[1], y.shape[1], *map(len, settings.values())])
    settings = {name: jnp.broadcast_to(value, shape[1]) for name, value in settings.items()}
    kernel = jax.vmap(jax.vmap(problem.kernel.of_numbers), (0, 0, None))
    tables, k = design.tables(coef), math.prod(design.predictor_shape)

    def apart(eta: Array) -> list[Array]:
        return [eta[:, j] for j in range(k)] if design.predictor_shape else [eta]

    def together(parts: list[Array]) -> Array:
        """XLA takes these straight to the design's products, and never stacks them."""
        return side_by_side(parts) if design.predictor_shape else parts[0]

    def add(rows: Window, totals: tuple[Any, Array]) -> tuple[Any, Array]:
        block, (slopes, curvatures) = design.take(rows), totals
        parts = zip(apart(block.gather(tables)), apart(take(problem.offset, rows)))
        etas = [jnp.broadcast_to(eta + offset[:, None], shape) for eta, offset in parts]
        value, *terms = kernel(
            etas, jnp.broadcast_to(take(y, rows), (*shape, *y.shape[2:])), settings
        )
        if stream.guarded:
            terms[0] = jnp.where(jnp.isnan(value), jnp.nan, terms[0])

        def weighted(values: Array) -> Array:
            values = values * take(problem.weights, rows)[:, None]
            values *= take(counts, rows).astype(values.dtype)
            return jnp.broadcast_to(values, (shape[0], size))

        if design.n_levels:
            curvatures = block.level_sums(weighted(terms[k]), curvatures)
        return block.scatter(together(list(map(weighted, terms[:k]))), slopes), curvatures

    zeros = design.no_totals(size), jnp.zeros((design.n_levels + 1, size), design.dtype)
    slopes, curvatures = fold_over_blocks(add, zeros, problem.n_rows, stream.block, stream.n_rows)
    return design.collect(slopes).T, curvatures[:-1].T.astype(coef.dtype)


def dense_grams(problem: Problem, weights: Callable[[Problem], list[Array]]) -> list[Bordered]:
    """Under `vmap`, for a dense design: the Gram matrix for each of `weights(block)`.

    The lanes share the products of each pair of columns, so a block takes one matrix product each.
    """
    n, p = problem.n_rows, problem.n_coef
    first, second = np.triu_indices(p)
    height = math.gcd(n, 1024, 1 << max(6, (PAIR_CELLS // len(first)).bit_length() - 1))

    def add(rows: Window, totals: Array) -> Array:
        block = problem.take(rows)
        columns = block.design.matrix().T
        pairs = columns[first] * columns[second]
        # Stacked before the product, the weights would not be computed with vector instructions.
        return totals + jnp.stack([pairs @ each for each in weights(block)])

    places = triangle_places(p)
    zeros = jnp.zeros((len(jax.eval_shape(weights, problem)), len(first)))
    return [Bordered.of(sums[places]) for sums in fold_over_blocks(add, zeros, n, height)]
