"""Many rows and many coefficients take other paths through the code, to the same answers."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxreg
from tests.support import assert_replicates_match, assert_within

FAMILIES = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}
MANY_ROWS = 2 * 65_536 + 77
"""Two whole blocks of rows and a short one."""


def simulated(loss, n, p):
    """Correlated, unscaled columns. The effects of x0, x2, ... are positive, the rest negative."""
    random = np.random.default_rng(0)
    Z = random.standard_normal((n, p)) + 0.5 * random.standard_normal((n, 1))
    eta = Z @ (0.4 * (-0.8) ** np.arange(p)) - 0.3
    y = {
        "squared": eta + random.standard_normal(n),
        "logistic": 1.0 * (random.random(n) < expit(eta)),
        "poisson": random.poisson(np.exp(eta)),
    }[loss]
    return (Z + 2) * np.geomspace(0.5, 20, p), y, random


@pytest.mark.parametrize("p", [3, 24])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_fit_of_many_rows_equals_statsmodels(loss, weighted, p):
    X, y, random = simulated(loss, MANY_ROWS, p)
    weights, offset = random.uniform(0.2, 1, (2, len(X))) if weighted else (None, None)
    model = sm.GLM(y, sm.add_constant(X), FAMILIES[loss], offset=offset, var_weights=weights)
    expected = model.fit(tol=1e-12)
    fit = jaxreg.fit(X, y, loss=loss, weights=weights, offset=offset, cov_type="classical")
    assert_within(fit.coef, expected.params, expected.bse, 1e-6)
    assert_allclose(fit.se, expected.bse, 1e-6)
    assert fit.deviance == pytest.approx(expected.deviance, 1e-10)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_constrained_fit_of_many_rows_meets_the_optimality_conditions(loss):
    X, y, random = simulated(loss, MANY_ROWS, 6)
    weights, offset = random.uniform(0.2, 1, (2, len(X)))
    options = {"family": FAMILIES[loss], "offset": offset, "var_weights": weights}
    constraints = ["x0 >= 0", "x1 >= 0", "x4 >= x2"]
    fit = jaxreg.fit(X, y, loss=loss, weights=weights, offset=offset, constraints=constraints)
    assert fit.active == constraints[1:]

    # With x1 = 0 and x4 = x2 the model has no constraints, and both multipliers must be positive.
    tie = np.eye(7)[:, [0, 1, 3, 4, 6]]
    tie[5, 2] = 1
    reduced = sm.GLM(y, sm.add_constant(X) @ tie, **options).fit(tol=1e-12)
    expected = tie @ reduced.params
    assert_within(fit.coef, expected, np.maximum(tie @ reduced.bse, reduced.bse.min()), 1e-6)
    score = sm.GLM(y, sm.add_constant(X), **options).score(expected)
    assert score[2] < 0 and score[5] < 0 < expected[1]


@pytest.mark.parametrize("loss", FAMILIES)
def test_replicates_of_many_coefficients_equal_statsmodels(loss):
    X, y, _ = simulated(loss, 1000, 20)
    boot = jaxreg.fit(X, y, loss=loss).bootstrap(100)

    def refit(i):
        model = sm.GLM(y, sm.add_constant(X), FAMILIES[loss], freq_weights=boot.resample_weights(i))
        return model.fit(tol=1e-12).params

    assert not boot.failures
    assert_replicates_match(boot, refit, 30)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("kind", ["constrained", "lasso"])
def test_replicates_of_many_relations_equal_cvxpy(kind, loss):
    X, y, _ = simulated(loss, 400, 16)
    X = X / X.std(axis=0)
    if kind == "lasso":
        alpha, options = 0.01, {"penalty": jaxreg.lasso(0.01)}
    else:
        alpha, options = 0, {"constraints": [f"x{j} >= 0" for j in range(16)] + ["x0 >= x2 >= x4"]}
    boot = jaxreg.fit(X, y, loss=loss, **options).bootstrap(100)
    coef = cp.Variable(17)
    eta = coef[0] + X @ coef[1:]
    rows = cp.square(y - eta) if loss == "squared" else cp.logistic(eta) - cp.multiply(y, eta)
    rules = [] if alpha else [coef[1:] >= 0, coef[1] >= coef[3], coef[3] >= coef[5]]

    def refit(i):
        goal = boot.resample_weights(i) @ rows + len(y) * alpha * cp.norm1(coef[1:])
        problem = cp.Problem(cp.Minimize(goal), rules)
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        return coef.value

    # A term that is zero in every replicate has no spread, so the free fit's errors are the unit.
    errors = sm.GLM(y, sm.add_constant(X), FAMILIES[loss]).fit().bse
    unit = np.where(boot.se > 0, np.minimum(boot.se, errors), errors)
    gaps = (abs(boot.replicates[:8] - np.array([refit(i) for i in range(8)])) / unit).max(axis=1)
    assert not boot.failures
    assert gaps.max() <= 0.01
    assert gaps.median() <= 0.001
    assert (boot.replicates[:8] == 0).any(axis=None)
