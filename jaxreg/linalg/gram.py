"""The Gram matrix of a block of rows, by the quickest way that the host's BLAS has."""

import functools

import numpy as np

from jaxreg.runtime.threads import blas_architectures

AVX_512 = {"SkylakeX", "Cooperlake", "SapphireRapids"}
"""There OpenBLAS multiplies small matrices in place, at twice the speed of its symmetric product.
Elsewhere it copies them first, and the symmetric product is the faster."""
TILE_ROWS, PANEL = 128, 24
TILED_WIDTHS = range(16, 321)
"""A product counts as small up to a million multiplications. Narrower ones gain nothing."""


def block_gram(block: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`block.T @ diag(weights) @ block`."""
    least = weights.min(initial=np.inf)
    if not 0 <= least < np.inf:
        return (block.T * weights) @ block
    if least == weights.max():
        return least * _square(block)
    return _square(block * np.sqrt(weights)[:, None])


@functools.cache
def _has_small_products() -> bool:
    return bool(blas_architectures()) and blas_architectures() <= AVX_512


def _square(block: np.ndarray) -> np.ndarray:
    """`block.T @ block`, of which only one triangle is computed."""
    n, p = block.shape
    may_tile = p in TILED_WIDTHS and n >= 4 * TILE_ROWS and block.flags.c_contiguous
    if not (may_tile and _has_small_products()):
        return block.T @ block
    n_tiled = n - n % TILE_ROWS
    tiles, rest = block[:n_tiled].reshape(-1, TILE_ROWS, p), block[n_tiled:]
    # NumPy would take a panel of all the columns for a symmetric product.
    found, width = np.empty((p, p)), min(PANEL, p - 1)
    for first in range(0, p, width):
        panel = slice(first, first + width)
        part = (tiles[..., panel].mT @ tiles[..., first:]).sum(axis=0)
        found[panel, first:], found[first:, panel] = part, part.T
    return found + rest.T @ rest
