"""Curvature for a loss that is kinked, or nearly so, at the scale of the estimate's own noise.

The curvature at the minimum then rests on the few rows that happen to lie at a kink. Its average
over a band of `eta` is the density that the sandwich needs, as in Powell's kernel estimate.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.losses.tracing import RowTerms
from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.smoothing import first_width


class Band(NamedTuple):
    width: float
    curvature: np.ndarray
    enough: bool
    """Whether the band holds enough rows to give standard errors."""


def _noise(problem: Problem, slope: np.ndarray, curvature: np.ndarray) -> float:
    """The standard error of a typical row's `eta`."""
    variance = problem.shares @ slope**2 * problem.n_coef / problem.counts.sum()
    return np.sqrt(variance) / (problem.shares @ curvature)


def is_rough(problem: Problem, eta: np.ndarray, terms: RowTerms) -> bool:
    """Whether a shift of one standard error moves much of the curvature to other rows."""
    shares, noise = problem.shares, _noise(problem, terms.slope, terms.curvature)
    if not 0 <= noise < np.inf:
        return True
    if noise <= 1e-9 * np.abs(eta).mean():
        return False
    here, around = terms.curvature, derivatives.smooth(problem, eta, noise).curvature
    moved = shares @ np.abs(here / (shares @ np.abs(here)) - around / (shares @ np.abs(around)))
    return bool(moved > 0.4)


def average_curvature(problem: Problem, eta: np.ndarray, terms: RowTerms) -> Band:
    n, p = problem.counts.sum(), problem.n_coef
    # For a quantile this is the n**(-1/3) bandwidth of Hall and Sheather.
    multiple = max(2 * n ** (1 / 6) / np.sqrt(p), 1.5)
    width = first_width(problem, eta)
    curvature = derivatives.smooth(problem, eta, width).curvature
    for _ in range(8):
        wanted = multiple * _noise(problem, terms.slope, curvature)
        if not 0 < wanted < np.inf:
            return Band(width, np.ones(len(eta)), False)
        width = float(np.sqrt(width * wanted))
        curvature = derivatives.smooth(problem, eta, width).curvature
    # The rows of a rare level get the width of a sample as small as theirs.
    excess = n * _leverage(problem, np.ones(len(eta))) - 3 * p
    curvature = derivatives.smooth(problem, eta, width * np.cbrt(np.maximum(excess, 1))).curvature
    mass = problem.counts @ np.abs(curvature)
    inside = mass**2 / (problem.counts @ curvature**2)
    # The floor keeps a direction with no row in the band from having no curvature at all.
    floor = 1e-3 * mass / n
    # The fit itself puts p rows on a kink, which would overstate the density there.
    own = _leverage(problem, np.abs(curvature) + floor)
    return Band(width, curvature * np.maximum(1 - own, 0.5) + floor, bool(inside >= 2.5 * p))


def _leverage(problem: Problem, curvature: np.ndarray) -> np.ndarray:
    return problem.leverage(curvature, linear.inverse(derivatives.hessian(problem, curvature)))
