"""Deviances and log-likelihoods of the built-in families, with R's conventions.

A log-likelihood here is that of the saturated model less half the scaled deviance, which stays
finite however extreme the linear predictor is.
"""

import numpy as np
from numpy import ndarray
from scipy.special import gammaln, xlogy

from jaxreg.losses.definition import Density


def _negative_entropy(share: ndarray) -> ndarray:
    return xlogy(share, share) + xlogy(1 - share, 1 - share)


def _normal_deviance(value: ndarray, y: ndarray) -> ndarray:
    return value


def _normal_loglik(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    n = counts.sum()
    return (counts @ np.log(weights) - n * (np.log(2 * np.pi * deviance / n) + 1)) / 2


def _binomial_deviance(value: ndarray, y: ndarray) -> ndarray:
    return 2 * (value + _negative_entropy(y))


def _binomial_loglik(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    ways = gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)
    return counts @ (ways + weights * _negative_entropy(y)) - deviance / 2


def _poisson_deviance(value: ndarray, y: ndarray) -> ndarray:
    return 2 * (value + xlogy(y, y) - y)


def _poisson_loglik(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    return (counts * weights) @ (xlogy(y, y) - y - gammaln(y + 1)) - deviance / 2


def _gamma_deviance(value: ndarray, y: ndarray) -> ndarray:
    return 2 * (value - 1 - np.log(y))


def _gamma_loglik(deviance: float, y: ndarray, weights: ndarray, counts: ndarray) -> float:
    shape = counts @ weights / deviance
    saturated = shape * np.log(shape) - shape - gammaln(shape) - np.log(y)
    return (counts * weights) @ saturated - shape * deviance / 2


def _tweedie_deviance(value: ndarray, y: ndarray, power: float) -> ndarray:
    return 2 * (value - y ** (2 - power) / ((power - 1) * (2 - power)))


def _negative_binomial_deviance(value: ndarray, y: ndarray, shape: float) -> ndarray:
    return 2 * (value + (y + shape) * _negative_entropy(y / (y + shape)))


def _negative_binomial_loglik(
    deviance: float, y: ndarray, weights: ndarray, counts: ndarray, shape: float
) -> float:
    ways = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
    saturated = ways + (y + shape) * _negative_entropy(y / (y + shape))
    return (counts * weights) @ saturated - deviance / 2


NORMAL = Density(_normal_deviance, _normal_loglik)
BINOMIAL = Density(_binomial_deviance, _binomial_loglik)
POISSON = Density(_poisson_deviance, _poisson_loglik)
GAMMA = Density(_gamma_deviance, _gamma_loglik)
TWEEDIE = Density(_tweedie_deviance, None)
NEGATIVE_BINOMIAL = Density(_negative_binomial_deviance, _negative_binomial_loglik)
