"""Curvature for a loss that is kinked, or nearly so, at the scale of the estimate's own noise.

The curvature at the minimum then rests on the few rows that happen to lie at a kink. Its average
over a band of `eta` is the density that the sandwich needs, as in Powell's kernel estimate.
"""

from typing import NamedTuple

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.smoothing import first_width
from jaxreg.linalg.curvature import Curvature, factorize
from jaxreg.losses.kernel import RowTerms

NO_NOISE = 1e-9
"""Noise below this share of `eta` is a perfect fit, where a difference of slopes has no digits."""
ROUGH = 0.4
"""Of a possible 2: a fifth of the curvature has moved. A smooth loss moves a few percent."""
LEAST_BANDWIDTH = 1.5
"""In standard errors of `eta`. A narrower band would see only the rows that the fit put there."""
BANDWIDTH_ROUNDS = 8
"""Each halves the error in the logarithm of the width."""
RARE_LEVERAGE = 3
"""A row with this many times the mean leverage belongs to a rare level."""
CURVATURE_FLOOR = 1e-3
"""Of the mean. It keeps a direction with no row in the band from having no curvature at all."""
ROWS_A_TERM = 2.5
"""The least that the band must hold. With fewer, the errors were far too small in simulations."""
TAIL_ROWS_A_TERM = 1.5
"""The same for the rows beyond an extreme quantile."""
BESIDE_KINK = 1e-7
"""In widths of the smoothing: more than the solvers' error, and less than any real residual."""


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
    if noise <= NO_NOISE * np.abs(eta).mean():
        return False
    here, around = terms.curvature, derivatives.smooth(problem, eta, noise).curvature
    moved = shares @ np.abs(here / (shares @ np.abs(here)) - around / (shares @ np.abs(around)))
    return bool(moved > ROUGH)


def average_curvature(problem: Problem, eta: np.ndarray, terms: RowTerms) -> Band:
    n, p = problem.counts.sum(), problem.n_coef
    # For a quantile this is the n**(-1/3) bandwidth of Hall and Sheather.
    multiple = max(2 * n ** (1 / 6) / np.sqrt(p), LEAST_BANDWIDTH)
    width = first_width(problem, eta)
    curvature = derivatives.smooth(problem, eta, width).curvature
    for _ in range(BANDWIDTH_ROUNDS):
        wanted = multiple * _noise(problem, terms.slope, curvature)
        if not 0 < wanted < np.inf:
            return Band(width, np.ones(len(eta)), False)
        width = float(np.sqrt(width * wanted))
        curvature = derivatives.smooth(problem, eta, width).curvature
    # The rows of a rare level get the width of a sample as small as theirs.
    excess = n * leverage(problem, np.ones(len(eta))) - RARE_LEVERAGE * p
    curvature = derivatives.smooth(problem, eta, width * np.cbrt(np.maximum(excess, 1))).curvature
    mass = problem.counts @ np.abs(curvature)
    inside, floor = mass**2 / (problem.counts @ curvature**2), CURVATURE_FLOOR * mass / n
    # The fit itself puts p rows on a kink, which would overstate the density there.
    own = leverage(problem, np.abs(curvature) + floor)
    curvature = curvature * np.maximum(1 - own, 1 / 2) + floor
    in_tail = min(_rows_in_tail(problem, eta + side * BESIDE_KINK * width) for side in (-1, 1))
    return Band(
        width, curvature, bool(inside >= ROWS_A_TERM * p and in_tail >= TAIL_ROWS_A_TERM * p)
    )


def _rows_in_tail(problem: Problem, eta: np.ndarray) -> float:
    """About how many rows give the slopes their variance: for a quantile, those beyond it."""
    slope = problem.terms(eta).slope
    squares = (slope - problem.counts @ slope / problem.counts.sum()) ** 2
    return (problem.counts @ squares) ** 2 / (problem.counts @ squares**2) if np.ptp(slope) else 0


def leverage(problem: Problem, by_row: np.ndarray, whole: Curvature | None = None) -> np.ndarray:
    """Of one occurrence of each row, given each row's curvature and perhaps the `whole`."""
    whole = whole or factorize(derivatives.hessian(problem, by_row))
    return problem.weights * by_row * problem.design.leverage(whole) / problem.total
