"""The loop over blocks of rows, which keeps a block in cache while all its work is done."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxreg.runtime.backend import Array, Tree
from jaxreg.runtime.threads import cpu_cores, in_parallel

THREADED_CELLS = 1 << 20
"""From this many cells of a design on, threads pay for themselves."""
PROBE_ROWS = 256
"""A typical value of a column is taken from about this many evenly spaced rows."""


class Window(NamedTuple):
    """A slice in a trace: `size` rows from a traced `first`."""

    first: Array
    size: int


Rows: TypeAlias = Any
"""A slice, a `Window`, or an array of positions. On the host it may also be a mask."""


def take(array: Array, rows: Rows) -> Array:
    if isinstance(rows, Window):
        return jax.lax.dynamic_slice_in_dim(array, rows.first, rows.size)
    return array[rows]


def blocks(n_rows: int, height: int) -> list[slice]:
    return [slice(first, min(first + height, n_rows)) for first in range(0, n_rows, height)]


def evenly(n_rows: int, wanted: int = PROBE_ROWS) -> slice:
    """Evenly spaced rows: at least so many, or else all."""
    return slice(None, None, max(1, n_rows // wanted))


def sum_over_blocks(
    function: Callable[[slice], Tree], n_rows: int, height: int, threaded: bool = False
) -> Tree:
    """On the host, the sum of `function` over blocks of rows, leaf by leaf.

    A function with a result for each row writes it into an array of its own, and may return None.
    """

    def total(results: Iterable[Tree]) -> Tree:
        return functools.reduce(functools.partial(jax.tree.map, operator.add), results)

    parts = blocks(n_rows, height) or [slice(0, 0)]
    if not threaded:
        return total(map(function, parts))
    runs = [parts[run] for run in blocks(len(parts), -(-len(parts) // cpu_cores()))]
    return total(in_parallel(lambda run: total(map(function, run)), runs))


def fold_over_blocks(
    add: Callable[[Window, Tree], Tree], total: Tree, n_rows: int, height: int, end: Array = None
) -> Tree:
    """In a trace, `add` the blocks up to row `end` to `total`. `height` divides `n_rows`."""
    if height == n_rows:
        return add(Window(0, height), total)

    # An unsigned position spares each slice a test for a negative one.
    def step(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
        first, total = carry
        return first + height, add(Window(first, height), total)

    end = n_rows if end is None else end
    return jax.lax.while_loop(lambda carry: carry[0] < end, step, (jnp.uint32(0), total))[1]
