"""The calibration intercept and slope: a regression of the outcomes on their predictions.

It is Cox's logistic regression for probabilities, a Poisson regression on the log of the rate for
amounts, and otherwise least squares. Each needs only the mean to be right, whatever the loss was.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import logit

from jaxreg.model.ranking import ROUNDING
from jaxreg.model.scores import LEAST_CHANCE
from jaxreg.runtime.backend import Array

MAX_STEPS = 25
"""Newton's method takes about five. It never ends if the predictions separate the outcomes."""
TOLERANCE = 1e-6
"""Of the last step. What is left is its square."""
SAFE_STEP = 1.0
"""A Newton step that moves no `eta` by more than this lowers the loss, since the variance then
changes by a factor of e at most. Only a longer one needs a line search."""
FLAT = 1e-9
"""Predictions whose variance is below this share of their mean square are all the same."""


class Family(NamedTuple):
    """Of a canonical link, so that the loss is `cumulant(eta) - y * eta`."""

    cumulant: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    variance: Callable[[Array], Array]


def _expit(eta: Array) -> Array:
    """NumPy's `exp` is vectorised, and SciPy's `expit` is not."""
    return 1 / (1 + np.exp(-eta))


EVENTS = Family(lambda eta: np.logaddexp(0, eta), _expit, lambda mean: mean * (1 - mean))
AMOUNTS = Family(np.exp, np.exp, np.positive)
REALS = Family(lambda eta: eta**2 / 2, np.positive, np.ones_like)


class Calibration:
    """A `Measure` that is exact at the given `weights`, and one Newton step from there elsewhere.

    The intercept is that with the slope held at 1, which is called calibration in the large.
    """

    def __init__(self, scores: pd.DataFrame, weights: np.ndarray) -> None:
        y = scores["y"].to_numpy(float)
        if "probability" in scores:
            family, y = EVENTS, scores["event"].to_numpy(float)
            eta = score = logit(
                scores["probability"].to_numpy().clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
            )
        elif "exposure" in scores:
            family, eta = AMOUNTS, np.log(scores["mean"].to_numpy())
            score = eta - np.log(scores["exposure"].to_numpy())
        else:
            family, eta = REALS, scores["mean"].to_numpy()
            score = eta
        shares, ones = weights / weights.sum(), np.ones(len(y))
        centred = score - shares @ score
        self.spread = np.sqrt(shares @ centred**2)
        x = centred / self.spread if self.spread > FLAT * np.sqrt(shares @ score**2) else np.nan * y
        (self.intercept,) = _regression(family, ones[None], y, eta, shares)
        level, self.tilt = _regression(family, np.array([ones, x]), y, eta, shares)
        shifted, tilted = (
            family.mean(eta + self.intercept),
            family.mean(eta + level + self.tilt * x),
        )
        residual, variance = y - tilted, family.variance(tilted)
        in_the_large = y - shifted, family.variance(shifted)
        moments = residual, residual * x, variance, variance * x, variance * x**2
        self.rows = np.array([*in_the_large, *moments])

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return self._of_sums(self.rows @ weights)

    def changes(self, weights: np.ndarray, units: csr_array) -> dict[str, np.ndarray]:
        sums = self.rows @ weights[:, None]
        rest = sums - (units @ self.rows.T).T
        rest[:, ~(rest[1] > ROUNDING * sums[1])] = np.nan
        whole, without = self._of_sums(sums), self._of_sums(rest)
        return {name: without[name] - whole[name] for name in whole}

    def _of_sums(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        excess, information, residual, product, variance, first, second = sums
        determinant = variance * second - first**2
        determinant = np.where(determinant > FLAT * variance * second, determinant, np.nan)
        tilt = self.tilt + (variance * product - first * residual) / determinant
        return {
            "calibration_intercept": self.intercept + excess / information,
            "calibration_slope": 1 + tilt / self.spread,
        }


def _regression(
    family: Family, X: np.ndarray, y: np.ndarray, offset: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The coefficients of X, shape (columns, rows), by Newton's method; NaN if none are finite."""
    coef, reach = np.zeros(len(X)), np.abs(X).max(axis=1)

    def loss(coef: np.ndarray) -> float:
        eta = offset + coef @ X
        return shares @ (family.cumulant(eta) - y * eta)

    for _ in range(MAX_STEPS):
        mean = family.mean(offset + coef @ X)
        curvature, residuals = shares * family.variance(mean), shares * (y - mean)
        hessian, gradient = (X * curvature) @ X.T, X @ residuals
        if not np.linalg.det(hessian) > FLAT * np.diag(hessian).prod():
            break
        step = np.linalg.solve(hessian, gradient)
        if family is REALS or np.abs(step).max() < TOLERANCE:
            return coef + step
        while SAFE_STEP < reach @ np.abs(step) < np.inf and not loss(coef + step) <= loss(coef):
            step /= 2
        coef = coef + step
    return np.full(len(X), np.nan)
