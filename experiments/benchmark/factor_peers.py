"""Other libraries' ways to fit a tariff. Coefficients come in the order of `Tariff.terms`."""

import functools
import importlib.util

import numpy as np
import tabmat
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import PoissonRegressor

from experiments.benchmark import exact
from experiments.benchmark.peers import coefficients

TINY_RIDGE = 1e-13
"""Keeps a replicate's Hessian invertible when it draws no row of a level."""


def fitters(tariff):
    """Each takes a tolerance, and starts from the frame with categoricals."""
    frame = tariff.frame

    def glum(tolerance):
        model = GeneralizedLinearRegressor(
            family="poisson", alpha=0, drop_first=True, gradient_tol=tolerance
        )
        X = frame[tariff.numeric + tariff.factors]
        return coefficients(model.fit(X, frame.claims, offset=np.log(frame.exposure)))

    def sklearn(tolerance):
        model = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=tolerance)
        X = exact.columns(frame, tariff.numeric, tariff.factors)
        return coefficients(model.fit(X, frame.claims / frame.exposure, frame.exposure))

    found = {"glum": glum, "scikit-learn newton-cholesky": sklearn}
    if importlib.util.find_spec("superglm"):
        found["superglm"] = functools.partial(_superglm, tariff)
    return found


def _superglm(tariff, tolerance):
    import superglm

    frame = tariff.frame
    features = {name: superglm.Numeric() for name in tariff.numeric}
    features |= {name: superglm.Categorical("first") for name in tariff.factors}
    options = {"tol": tolerance, "retain_fit_state": False, "separation": "ignore"}
    model = superglm.SuperGLM("poisson", features=features, **options)
    offset = np.log(frame.exposure.to_numpy())
    result = model.fit(frame[list(features)], frame.claims.to_numpy(), None, offset).result
    return np.r_[result.intercept, result.beta]


def refitters(tariff, start):
    """Each takes weights and a tolerance. Matrices are built and scaled beforehand.

    superglm is left out, since it takes neither a start nor a matrix.
    """
    frame, numeric = tariff.frame.copy(), tariff.numeric
    centre, scale = frame[numeric].mean().to_numpy(), frame[numeric].std().to_numpy()
    frame[numeric] = (frame[numeric] - centre) / scale
    slopes, start = slice(1, 1 + len(numeric)), start.copy()
    start[0] += centre @ start[slopes]
    start[slopes] *= scale
    y, exposure = frame.claims.to_numpy(float), frame.exposure.to_numpy()
    coded = tabmat.from_df(frame[numeric + tariff.factors], drop_first=True)
    one_hot, offset = exact.columns(frame, numeric, tariff.factors), np.log(exposure)

    def unscaled(model):
        coef = coefficients(model)
        coef[slopes] /= scale
        coef[0] -= centre @ coef[slopes]
        return coef

    def glum(weights, tolerance):
        rows = np.flatnonzero(weights)
        model = GeneralizedLinearRegressor(
            family="poisson", alpha=TINY_RIDGE, start_params=start.copy(), gradient_tol=tolerance
        )
        return unscaled(model.fit(coded[rows, :], y[rows], weights[rows], offset[rows]))

    def sklearn(weights, tolerance):
        rows = np.flatnonzero(weights)
        model = PoissonRegressor(
            alpha=TINY_RIDGE, solver="newton-cholesky", tol=tolerance, warm_start=True
        )
        model.intercept_, model.coef_ = start[0], start[1:].copy()
        rates, sizes = y[rows] / exposure[rows], weights[rows] * exposure[rows]
        return unscaled(model.fit(one_hot[rows], rates, sizes))

    return {"glum": glum, "scikit-learn newton-cholesky": sklearn}
