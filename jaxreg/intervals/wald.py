"""Quantiles and p-values of the t distribution, which is the normal when `df` is infinite."""

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxreg.runtime.backend import Array


def critical(tail: Array, df: Array = np.inf) -> Array:
    """The value that is exceeded with probability `tail`."""
    return -stdtrit(df, tail)


def p_values(statistics: Array, df: Array = np.inf) -> Array:
    return 2 * stdtr(df, -np.abs(statistics))


def limits(estimate: np.ndarray, se: np.ndarray, tail: Array, df: Array = np.inf) -> np.ndarray:
    """Lower and upper limits, shape (2, k), each missed with probability `tail`."""
    return estimate + np.array([[-1], [1]]) * critical(tail, df) * se
