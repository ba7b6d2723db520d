"""Other libraries' ways to fit a case. Each takes (case, weights, start, tolerance).

`weights` and `start` may be None. Coefficients have the intercept first.
"""

import functools

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy.optimize import linprog
from scipy.special import expit
from sklearn import linear_model

GLUM_FAMILIES = {"squared": "normal", "logistic": "binomial", "poisson": "poisson"}


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def coefficients(model):
    return np.r_[model.intercept_, np.ravel(model.coef_)]


def _repeated(case, weights):
    rows = (
        slice(None) if weights is None else np.repeat(np.arange(len(weights)), weights.astype(int))
    )
    return case.y[rows], with_ones(case.X[rows])


def sklearn(solver, case, weights, start, tolerance):
    options = {"tol": tolerance, "warm_start": True, "max_iter": 300}
    if case.loss == "logistic":
        total = len(case.y) if weights is None else weights.sum()
        strength = total * (case.l1 + 2 * case.l2)
        options |= {"C": 1 / strength if strength else np.inf, "l1_ratio": float(case.l1 > 0)}
        model = linear_model.LogisticRegression(solver=solver, **options)
    elif case.loss == "poisson":
        model = linear_model.PoissonRegressor(alpha=0, solver=solver, **options)
    elif case.l1:
        model = linear_model.Lasso(case.l1 / 2, precompute=solver == "gram", **options)
    else:
        model = linear_model.Ridge(0, solver=solver)
    if start is not None:
        rows = start[None] if case.loss == "logistic" else start
        model.intercept_, model.coef_ = rows[..., 0].copy(), rows[..., 1:].copy()
    return coefficients(model.fit(case.X, case.y, sample_weight=weights))


def glum(case, weights, start, tolerance):
    """A chain is a sum of steps that are at least 0, so it becomes bounds on cumulative columns."""
    steps, lower = np.eye(case.X.shape[1] + 1), np.full(case.X.shape[1], -np.inf)
    for lags, sign in case.chains:
        steps[np.ix_(np.add(lags, 1), np.add(lags, 1))] = sign * np.triu(np.ones((len(lags),) * 2))
        lower[lags] = 0
    if start is not None and case.chains:
        start = np.maximum(np.linalg.solve(steps, start), np.r_[-np.inf, lower])
    model = GeneralizedLinearRegressor(
        family=GLUM_FAMILIES[case.loss],
        alpha=(case.l1 + 2 * case.l2) / (2 if case.loss == "squared" else 1),
        l1_ratio=float(case.l1 > 0),
        lower_bounds=lower if case.chains else None,
        start_params=None if start is None else start.copy(),
        gradient_tol=tolerance,
    )
    X = case.X @ steps[1:, 1:] if case.chains else case.X
    return steps @ coefficients(model.fit(X, case.y, sample_weight=weights))


def skglm(case, weights, start, tolerance):
    from skglm import Lasso, SparseLogisticRegression

    y, X = _repeated(case, weights)
    if case.loss == "squared":
        model = Lasso(case.l1 / 2, tol=tolerance, warm_start=True)
    else:
        model = SparseLogisticRegression(case.l1, tol=tolerance, warm_start=True)
    if start is not None:
        model.intercept_ = start[0]
        model.coef_ = start[1:].copy() if case.loss == "squared" else start[None, 1:].copy()
    return coefficients(model.fit(X[:, 1:], y))


def statsmodels(case, weights, start, tolerance):
    if case.loss == "squared":
        return sm.WLS(case.y, with_ones(case.X), 1.0 if weights is None else weights).fit().params
    if case.loss == "huber":
        return (
            sm.RLM(*_repeated(case, weights))
            .fit(start_params=start, conv="coefs", tol=tolerance)
            .params
        )
    if case.loss == "quantile":
        return sm.QuantReg(*_repeated(case, weights)).fit(p_tol=tolerance).params
    model = (sm.Logit if case.loss == "logistic" else sm.Poisson)(
        *_repeated(case, weights), check_rank=False
    )
    return model.fit(start, disp=0, tol=tolerance, skip_hessian=True).params


def highs(method, case, weights, start, tolerance):
    """The dual linear program of a median regression."""
    X, bounds = with_ones(case.X), np.outer(weights, [-0.5, 0.5])
    options = {"method": method, "options": {"presolve": False}}
    return -linprog(
        -case.y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=bounds, **options
    ).eqlin.marginals


def cvxpy(case, weights, start, tolerance):
    import cvxpy as cp

    coef = cp.Variable(case.X.shape[1] + 1)
    eta, rules = with_ones(case.X) @ coef, []
    for lags, sign in case.chains:
        rules.append(cp.diff(cp.hstack([sign * coef[np.add(lags, 1)], np.zeros(1)])) <= 0)
    loss = weights @ (cp.logistic(eta) - cp.multiply(case.y, eta))
    cp.Problem(cp.Minimize(loss), rules).solve(cp.CLARABEL)
    return coef.value


def tuned_loop(case, weights, start, tolerance):
    """What an expert would write: normal equations, or warm Newton. X has its ones already."""
    X, y, coef = case.X, case.y, start
    for _ in range(50):
        if case.loss == "squared":
            scaled = X * np.sqrt(weights)[:, None]
            return np.linalg.solve(scaled.T @ scaled, (weights * y) @ X)
        mean = expit(X @ coef) if case.loss == "logistic" else np.exp(X @ coef)
        variance = mean * (1 - mean) if case.loss == "logistic" else mean
        scaled, gradient = X * np.sqrt(weights * variance)[:, None], (weights * (mean - y)) @ X
        step = np.linalg.solve(scaled.T @ scaled, gradient)
        coef = coef - step
        if step @ gradient < 1e4 * tolerance:
            break
    return coef


def able_to_fit(case):
    """The peers that can do the job, by name."""

    def solvers(library, function, *names):
        return {f"{library} {name}": functools.partial(function, name) for name in names}

    if case.loss == "quantile":
        return solvers("SciPy", highs, "highs-ds", "highs-ipm") | {"statsmodels": statsmodels}
    if case.loss == "huber":
        return {"statsmodels": statsmodels}
    if case.chains:
        return {"glum": glum} | ({"cvxpy": cvxpy} if len(case.y) <= 1000 else {})
    if case.l1:
        names = ("gram", "cd") if case.loss == "squared" else ()
        return solvers("scikit-learn", sklearn, *names) | {"glum": glum, "skglm": skglm}
    names = ("cholesky",) if case.loss == "squared" else ("newton-cholesky", "lbfgs")
    found = solvers("scikit-learn", sklearn, *names) | {"glum": glum}
    return found if case.l2 else found | {"statsmodels": statsmodels}
