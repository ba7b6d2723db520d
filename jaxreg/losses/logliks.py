"""Log-likelihoods of the built-in families, with R's conventions for weights and dispersions.

Each is that of the saturated model less half the scaled deviance, which stays finite however
extreme the linear predictor is.
"""

import numpy as np
from numpy import ndarray
from scipy.special import gammaln, xlogy


def _negative_entropy(share: ndarray) -> ndarray:
    return xlogy(share, share) + xlogy(1 - share, 1 - share)


def normal(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    n = counts.sum()
    return (counts @ np.log(weights) - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2


def binomial(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    ways = gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)
    return counts @ (ways + weights * _negative_entropy(y)) - deviance / 2


def poisson(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    return (counts * weights) @ (xlogy(y, y) - y - gammaln(y + 1)) - deviance / 2


def gamma(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    shape = counts @ weights / deviance
    saturated = shape * np.log(shape) - shape - gammaln(shape) - np.log(y)
    return (counts * weights) @ saturated - shape * deviance / 2


def negative_binomial(
    deviance: float, y: ndarray, weights: ndarray, counts: ndarray, shape: float
) -> float:
    ways = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
    saturated = ways + (y + shape) * _negative_entropy(y / (y + shape))
    return (counts * weights) @ saturated - deviance / 2
