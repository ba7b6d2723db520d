"""Decides, by a check against float64, whether the rows of a problem may be float32."""

import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.linalg.by_predictor import weighted

ROUNDING = 1e-4
"""The most that float32 may move an estimate, in standard errors."""
LARGEST = 1e15
"""Beyond this size or its reciprocal, a square or a long sum would leave the range of float32."""


def is_in_range(size: float) -> bool:
    return bool(1 / LARGEST < size < LARGEST)


def working_type(problem: Problem, eta: np.ndarray) -> type:
    """float32 if it gives nearly the same slopes at `eta`, else float64.

    Errors that differ from row to row add up like noise, and any common part like a bias.
    """
    kernel, weights = problem.kernel, problem.counts * problem.weights
    if kernel.program.in_type(np.dtype(np.float32)) is None:
        return np.float64
    exact = problem.terms(eta).slope
    # The nudge stands for the rounding of eta at nearby points, which is 0 if eta is itself round.
    signs = np.arange(len(eta)) % 2 * 2 - 1
    nudged = weighted(1 + float(np.finfo(np.float32).epsneg) * signs, eta)
    rounded = kernel.rows(nudged.astype(np.float32), problem.y.astype(np.float32), problem.settings)
    errors = rounded.slope - exact
    spread = (weights * problem.weights) @ errors**2 + (weights @ errors) ** 2
    sound = np.all(spread <= ROUNDING**2 * ((weights * problem.weights) @ exact**2))
    sizes = np.atleast_1d(np.abs(exact).max(axis=0))
    return np.float32 if sound and all(map(is_in_range, sizes)) else np.float64
