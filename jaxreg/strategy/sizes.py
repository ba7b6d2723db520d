"""The size of each column of a model matrix, without expanding its factors."""

import numpy as np
from scipy.sparse import csc_array

from jaxreg.data.matrix import ModelMatrix
from jaxreg.linalg.blocks import evenly
from jaxreg.linalg.matrices import dense
from jaxreg.strategy.conditioning import typical_values


def _mean_products(matrix: ModelMatrix, shares: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The weighted means of `x - centre` and of its square, shape (2, columns)."""
    found, numeric, own = np.zeros((2, matrix.width)), matrix.numeric, centre[matrix.positions]
    for part in matrix.coded:
        for power in (1, 2):
            weights = shares if part.values is None else shares * part.values**power
            by_level = np.bincount(part.codes, weights, part.coding.shape[0])
            found[power - 1] += by_level @ part.coding.power(power)
    if not isinstance(numeric, np.ndarray):
        found[:, matrix.positions] = shares @ numeric, shares @ numeric.power(2)
    found = np.array([found[0] - centre, found[1] - 2 * centre * found[0] + centre**2])
    if isinstance(numeric, np.ndarray):  # Subtracting first keeps the digits of a small spread.
        deviations = numeric - own
        squares = np.einsum("i,ij,ij->j", shares, deviations, deviations)
        found[:, matrix.positions] = shares @ deviations, squares
    return np.array([found[0], np.maximum(found[1], 0)])


def typical_row(matrix: ModelMatrix) -> np.ndarray:
    """The median of each column, which is 0 unless it is mostly filled."""
    probe = matrix.take(evenly(len(matrix)))
    rows, centre = csc_array(probe.sparse()), np.zeros(matrix.width)
    mostly_filled = 2 * np.diff(rows.indptr) >= len(probe)
    centre[mostly_filled] = typical_values(dense(rows[:, mostly_filled]))
    return centre


def mean_squares(matrix: ModelMatrix, centred: bool) -> np.ndarray:
    """Of each column, about a typical value if `centred`."""
    centre = typical_row(matrix) if centred else np.zeros(matrix.width)
    return _mean_products(matrix, np.full(len(matrix), 1 / len(matrix)), centre)[1]


def column_spreads(matrix: ModelMatrix, shares: np.ndarray) -> np.ndarray:
    """Each column's weighted standard deviation, or 1 if it is constant."""
    centre = typical_row(matrix)
    mean, square = _mean_products(matrix, shares, centre)
    variances = square - mean**2
    return np.where(variances > 1e3 * np.finfo(float).eps * square, np.sqrt(np.abs(variances)), 1)
