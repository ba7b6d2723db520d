import numpy as np
import pytest
import scipy.sparse

from jaxreg.data.matrix import Coded, ModelMatrix

EXPECTED = np.array([[0, 5, 0, 2], [1, 6, 0, -3], [0, 7, 1, 0], [1, 8, 0, -5]], float)


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_array])
def matrix(request):
    codes, levels = np.array([0, 1, 2, 1], np.uint8), ["a", "b", "c"]
    main = scipy.sparse.csr_array([[0.0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0]])
    slopes = scipy.sparse.csr_array([[0.0, 0, 0, 1], [0, 0, 0, -1], [0, 0, 0, 0]])
    coded = (
        Coded("g", codes, None, main, levels),
        Coded("g:x", codes, np.array([2.0, 3, 4, 5]), slopes, levels),
    )
    return ModelMatrix(request.param(EXPECTED[:, [1]]), np.array([1]), coded, 4)


def test_codes_stand_for_the_rows_of_their_coding(matrix):
    np.testing.assert_array_equal(matrix.dense(), EXPECTED)


@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_a_product_equals_that_of_the_dense_matrix(matrix, shape):
    coef = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(matrix @ coef, EXPECTED @ coef)


@pytest.mark.parametrize("rows", [np.array([3, 0, 3]), np.arange(4) > 1, slice(0)])
def test_taking_rows_keeps_codes_shared(matrix, rows):
    taken = matrix.take(rows)
    np.testing.assert_array_equal(taken.dense(), EXPECTED[rows])
    assert len(taken) == len(EXPECTED[rows]) and taken.coded[0].codes is taken.coded[1].codes


def test_numeric_columns_alone_are_not_copied():
    assert ModelMatrix.of(EXPECTED).dense() is EXPECTED
