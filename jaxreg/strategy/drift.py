"""A move of the coefficients that changes no row, which shows what the data leave open."""

import numpy as np

from jaxreg.data.matrix import ModelMatrix
from jaxreg.linalg.curvature import factorize
from jaxreg.strategy.conditioning import WorkingDesign
from jaxreg.strategy.sizes import mean_squares


def drift(matrix: ModelMatrix, working: WorkingDesign) -> np.ndarray:
    """A vector over the terms in the null space of the design, with a part of each dependence.

    The parts are random, so they do not cancel: the data determine `row @ coef` exactly if
    `row @ drift` is zero.
    """
    design, redundant = working.design, working.redundant
    first = len(redundant) - matrix.width  # 1 if there is an intercept.
    sizes = np.sqrt(np.r_[[1.0] * first, mean_squares(matrix, False)])
    move = redundant * np.random.default_rng(0).uniform(1, 2, len(sizes))
    move /= np.where(sizes > 0, sizes, 1)
    # The terms that were kept undo what the redundant ones do to the rows.
    gram = design.gram(np.ones(len(matrix)))
    undo = factorize(gram).solve(design.rmatvec(matrix @ move[first:]))
    return np.where(working.entangled, move - working.coordinates.basis @ undo, 0)
