import jax
import numpy as np
import pytest

from jaxreg.linalg.small import ELIMINATION_SIZE, solve_positive
from jaxreg.runtime.backend import float64


@pytest.mark.parametrize("size", [1, 7, ELIMINATION_SIZE, ELIMINATION_SIZE + 1])
@float64()
def test_lanes_of_lanes_solve_as_numpy_does_and_an_indefinite_one_gives_nan(size):
    random = np.random.default_rng(size)
    roots, right = random.normal(size=(2, 3, size, 2 * size)), random.normal(size=(3, size, 2))
    matrices = roots @ roots.mT
    expected = np.linalg.solve(matrices, right)
    matrices[1, 2, -1, -1], expected[1, 2] = -1, np.nan
    found = jax.jit(jax.vmap(jax.vmap(solve_positive), (0, None)))(matrices, right)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
