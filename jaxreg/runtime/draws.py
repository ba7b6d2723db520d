"""Counter-based random numbers: a draw depends on its stream and its position alone.

The generator is SplitMix64. It is integer arithmetic, so every device draws the same numbers,
and XLA runs it on a CPU many times faster than JAX's own Threefry.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.runtime.backend import Array

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
LOW_BITS = np.uint64(0xFFFFFFFF)


def word(stream: Array, position: Array) -> Array:
    """The 64 random bits at each `position` of a stream. Both arguments are uint64."""
    z = stream + (position + 1) * GOLDEN_RATIO
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def streams(seed: int, indices: np.ndarray) -> np.ndarray:
    """The stream of each replicate in `indices`."""
    return word(np.random.SeedSequence(seed).generate_state(1, np.uint64), indices.astype("u8"))


def branch(stream: Array, number: int) -> Array:
    """A further stream, for a scheme that needs several."""
    return word(~stream, jnp.uint64(number))


def words(stream: Array, size: int) -> Array:
    """The first `size` words of a stream."""
    return word(stream, jnp.arange(size, dtype=jnp.uint64))


def below(bits: Array, limit: Array) -> Array:
    """Words turned into integers that are uniform on [0, limit)."""
    limit = jnp.asarray(limit, jnp.uint64)
    scaled = (bits >> 32) * limit + (((bits & LOW_BITS) * limit) >> 32)
    return (scaled >> 32).astype(jnp.int32)


def uniform(bits: Array) -> Array:
    """Words turned into float32 numbers that are uniform on (0, 1)."""
    return ((bits >> 41).astype(jnp.int32).astype(jnp.float32) + 0.5) * np.float32(2.0**-23)


def key(stream: Array) -> Array:
    """A JAX key for the stream, for the distributions that only `jax.random` has."""
    halves = jnp.stack([stream >> 32, stream & LOW_BITS]).astype(jnp.uint32)
    return jax.random.wrap_key_data(halves, impl="threefry2x32")


def shuffle(stream: Array, n: Array, size: int) -> Array:
    """A random order of range(n), followed by range(n, size).

    `jax.random.permutation` sorts, which costs more than an epoch of SGD. This is a Feistel
    network on a grid of `size` cells; a value that lands at `n` or beyond goes through again.
    """
    width = min(size & -size, 1 << (size.bit_length() // 2))
    height = size // width

    def scramble(cell: Array) -> Array:
        row, column = cell // width, cell % width
        for turn in range(3):
            row = row + below(word(branch(stream, 2 * turn), column.astype(jnp.uint64)), height)
            row = jnp.where(row < height, row, row - height)
            column ^= below(word(branch(stream, 2 * turn + 1), row.astype(jnp.uint64)), width)
        return row * width + column

    cells = jnp.arange(size, dtype=jnp.int32)
    table = scramble(cells)
    return jax.lax.while_loop(
        lambda order: jnp.any((order >= n) & (cells < n)),
        lambda order: jnp.where((order >= n) & (cells < n), table[order], order),
        jnp.where(cells < n, table, cells),
    )
