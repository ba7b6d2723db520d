"""Gram matrices of blocks of rows, in tiles and whole."""

import numpy as np
import pytest

from jaxreg.linalg import gram


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("shape", [(700, 15), (512, 16), (700, 25), (1283, 49), (600, 320)])
@pytest.mark.parametrize("least_weight", [-1, 0, 2])
def test_each_way_gives_the_weighted_products_of_the_columns(
    monkeypatch, tiled, shape, least_weight
):
    monkeypatch.setattr(gram, "_has_small_products", lambda: tiled)
    random = np.random.default_rng(0)
    block, weights = random.normal(size=shape), random.uniform(least_weight, 2, shape[0])
    expected = np.einsum("i,ij,ik->jk", weights, block, block)
    np.testing.assert_allclose(gram.block_gram(block, weights), expected, rtol=0, atol=1e-10)
