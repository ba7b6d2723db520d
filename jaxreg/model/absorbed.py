"""Absorbed effects as terms of the design: an intercept and each factor less its first level.

The terms are then: that intercept, the reported terms, and the absorbed ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, eye_array

from jaxreg.data.matrix import Absorbed, Coded, ModelMatrix

SHORT_PANEL = 30
"""The incidental-parameter bias is about one part in the rows of a level, so here 3%."""


def as_terms(matrix: ModelMatrix) -> ModelMatrix:
    """The matrix with a coded term for each absorbed factor, after its own columns."""
    if not matrix.absorbed:
        return matrix
    firsts = matrix.width + np.cumsum([0, *(len(part.levels) - 1 for part in matrix.absorbed)])
    width = int(firsts[-1])

    def widened(coding: csr_array, first: int) -> csr_array:
        arrays = coding.data, coding.indices + first, coding.indptr
        return csr_array(arrays, (coding.shape[0], width))

    coded = [part._replace(coding=widened(part.coding, 0)) for part in matrix.coded]
    for part, first in zip(matrix.absorbed, firsts):
        treatment = eye_array(len(part.levels), len(part.levels) - 1, k=-1, format="csr")
        coded.append(Coded(part.name, part.codes, None, widened(treatment, first), part.levels))
    return replace(matrix, coded=tuple(coded), width=width, absorbed=())


def effects(coef: np.ndarray, absorbed: Sequence[Absorbed]) -> tuple[np.ndarray, ...]:
    """Each factor's effects by level, from all the terms. The first factor has the intercept."""
    sizes = [len(part.levels) - 1 for part in absorbed]
    runs = np.split(coef[len(coef) - sum(sizes) :], np.cumsum(sizes))[:-1]
    return tuple(np.r_[0, run] + (coef[0] if k == 0 else 0) for k, run in enumerate(runs))


def count_nested(
    absorbed: Sequence[Absorbed], clusters: Sequence[np.ndarray], redundant: np.ndarray
) -> int:
    """The estimated effects of the factors whose levels each lie in one cluster."""
    n_effects, last = 0, len(redundant)
    for part in reversed(absorbed):
        first = last - (len(part.levels) - 1)
        for codes in clusters:
            of_level = np.zeros(len(part.levels), codes.dtype)
            of_level[part.codes] = codes
            if np.array_equal(of_level.take(part.codes), codes):
                n_effects += int((~redundant[first:last]).sum())
                break
        last = first
    return n_effects
