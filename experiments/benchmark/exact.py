"""Exact answers by Newton's method in SciPy. They share no code with jaxreg or with a peer."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

DECREMENT = 1e-16
"""Stop when the squared length of a step, in standard errors, is below this."""
MAX_STEPS = 50


def dummies(codes):
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def columns(frame, numeric, factors):
    """The numeric columns, and then each categorical's dummies but the first."""
    parts = [dummies(frame[name].cat.codes.to_numpy())[:, 1:] for name in factors]
    return sparse.hstack([sparse.csr_array(frame[numeric].to_numpy(float)), *parts], "csr")


def gap(found, expected, se):
    """The largest error in standard errors, over the terms that have a finite exact value."""
    finite = np.isfinite(expected)
    errors = np.abs(np.asarray(found, float)[finite] - expected[finite]) / se[finite]
    return np.nan_to_num(errors, nan=np.inf).max()


def within_promise(errors):
    """Whether replicates with these errors are as accurate as jaxreg's must be."""
    return max(errors) <= 0.01 and np.median(errors) <= 0.001


class Effects(NamedTuple):
    """The minimum for `eta = Z @ slopes + effects[codes] + offset`."""

    slopes: np.ndarray
    effects: np.ndarray
    """NaN for a level without rows or, in a Poisson model, without events."""
    information: np.ndarray
    """Each level's sum of curvatures."""
    means: np.ndarray
    """Of Z in each level, weighted by the curvature."""
    covariance: np.ndarray
    """Of the slopes, for a dispersion of 1."""
    residuals: np.ndarray

    def with_baseline(self):
        """The intercept, the slopes, and the other levels against the first."""
        return np.r_[self.effects[0], self.slopes, self.effects[1:] - self.effects[0]]

    def errors_with_baseline(self):
        means = np.vstack([self.means[0], self.means[1:] - self.means[0]])
        own = 1 / self.information[0] + np.r_[0, 1 / self.information[1:]]
        levels = own + np.sum(means @ self.covariance * means, axis=1)
        return np.sqrt(np.r_[levels[0], np.diag(self.covariance), levels[1:]])


def with_effects(loss, Z, codes, y, offset=0.0, weights=1.0, start=None):
    """Squared or Poisson. The effects have a closed form given the slopes, and are profiled out."""
    levels, slopes = dummies(codes).T.tocsr(), np.zeros(Z.shape[1]) if start is None else start
    weights = weights * np.ones(len(y))
    totals = levels @ (weights * y)
    for _ in range(MAX_STEPS):
        eta = Z @ slopes + offset
        with np.errstate(all="ignore"):
            if loss == "poisson":
                effects = np.log(totals / (levels @ (weights * np.exp(eta))))
            else:
                effects = (totals - levels @ (weights * eta)) / (levels @ weights)
        known = np.isfinite(effects)
        eta += np.where(known, effects, 0)[codes]
        mean, used = np.exp(eta) if loss == "poisson" else eta, weights * known[codes]
        curvature, residuals = used * mean if loss == "poisson" else used, used * (y - mean)
        weighted, information = sparse.diags_array(curvature) @ Z, levels @ curvature
        sums = (levels @ weighted).toarray()
        means = sums / np.where(known, information, 1)[:, None]
        covariance = np.linalg.inv((Z.T @ weighted).toarray() - sums.T @ means)
        score = Z.T @ residuals - means.T @ (levels @ residuals)
        if score @ (step := covariance @ score) < DECREMENT:
            effects = np.where(known, effects, np.nan)
            return Effects(slopes, effects, information, means, covariance, residuals)
        slopes = slopes + step
    raise ArithmeticError("The exact answer did not converge.")


class ExactTariff:
    """Coefficients and classical errors in the order of `Tariff.terms`."""

    def __init__(self, tariff):
        frame, (*others, largest) = tariff.frame, tariff.factors
        Z, codes = columns(frame, tariff.numeric, others), frame[largest].cat.codes.to_numpy()
        self.rows = Z, codes, frame.claims.to_numpy(float), np.log(frame.exposure.to_numpy())
        self.fit = with_effects("poisson", *self.rows)
        self.coef, self.se = self.fit.with_baseline(), self.fit.errors_with_baseline()

    def refit(self, weights):
        return with_effects("poisson", *self.rows, weights, self.fit.slopes).with_baseline()


def largest_score(tariff, coef):
    """Where an exact fit is too costly: the largest score, in its standard deviations.

    Every score is zero at the minimum. `coef` is in the order of `Tariff.terms`.
    """
    frame, first = tariff.frame, 1 + len(tariff.numeric)
    X = frame[tariff.numeric].to_numpy()
    eta = coef[0] + X @ coef[1:first]
    for name in tariff.factors:
        last = first + len(frame[name].cat.categories) - 1
        eta += np.r_[0, coef[first:last]][frame[name].cat.codes]
        first = last
    mean = frame.exposure.to_numpy() * np.exp(eta)
    residuals = frame.claims.to_numpy() - mean
    scores = [residuals @ X / np.sqrt(mean @ X**2)]
    for codes in (frame[name].cat.codes for name in tariff.factors):
        scores.append(np.bincount(codes, residuals) / np.sqrt(np.bincount(codes, mean)))
    return np.abs(np.concatenate(scores)).max()


def ridge_logistic(X, y, alpha, start):
    """Coefficients and errors for a sparse X, with the Hessian at `start` for every step."""
    X, coef = sparse.hstack([np.ones((len(y), 1)), X], "csr"), np.array(start)
    ridge, mean = 2 * alpha * len(y) * (np.arange(len(coef)) > 0), expit(X @ coef)
    hessian = (X.T @ (sparse.diags_array(mean * (1 - mean)) @ X)).toarray() + np.diag(ridge)
    inverse = linalg.inv(hessian)
    for _ in range(MAX_STEPS):
        score = X.T @ (y - expit(X @ coef)) - ridge * coef
        if score @ (step := inverse @ score) < DECREMENT:
            return coef, np.sqrt(np.diag(inverse))
        coef += step
    raise ArithmeticError("The exact answer did not converge.")


def separable_logistic(X, y, weights):
    """Coefficients for a dense X with its ones; NaN for those that have no finite estimate.

    A separated term moves by about 1 in each step, so after 20 its rows weigh about 1e-9.
    """
    coef, seen = np.zeros(X.shape[1]), weights @ X**2 > 0
    for _ in range(20):
        mean, part = expit(X @ coef), X[:, seen]
        hessian = part.T * (weights * mean * (1 - mean)) @ part
        step = np.linalg.solve(hessian, (weights * (y - mean)) @ part)
        coef[seen] += step
    seen[seen] = np.abs(step) < 1e-3
    return np.where(seen, coef, np.nan)
