"""On many rows the solvers take short cuts through some of them, which must not show."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import jaxreg
from tests.support import assert_within, quietly


def many_rows(n=40_000):
    random = np.random.default_rng(0)
    X = random.standard_normal((n, 40)) + random.standard_normal((n, 1))
    return X, X @ random.normal(0, 0.1, 40), random


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_least_squares_is_exact_with_or_without_refinement(noise):
    X, eta, random = many_rows()
    weights, offset = random.uniform(0.5, 2, (2, len(X)))
    y = eta + noise * random.standard_normal(len(X))
    expected = sm.WLS(y, sm.add_constant(X), weights).fit(method="qr")
    fit = jaxreg.fit(X, y + offset, weights=weights, offset=offset, cov_type="classical")
    assert_within(fit.coef, expected.params, expected.bse, 1e-6)
    np.testing.assert_allclose(fit.se, expected.bse, 1e-8)


@pytest.mark.parametrize("solver", ["newton", jaxreg.SGD(max_epochs=2)])
@pytest.mark.parametrize("shift", [0, -6])
def test_a_pilot_does_not_hide_separation(solver, shift):
    X, eta, random = many_rows()
    X[:, 0] = random.random(len(X)) < 0.05
    y = (random.random(len(X)) < expit(eta + shift)) & (X[:, 0] == 0)
    with pytest.raises(jaxreg.SeparationError, match="of x0 grow"):
        jaxreg.fit(X, y, loss="logistic", solver=solver)


def rare_level(X):
    X[:, 0] = np.arange(len(X)) % 10_000 == 1


def rare_baseline(X):
    X[:, 0] = np.arange(len(X)) % 10_000 != 1


def outliers(X):
    X[[1, 2, 3], 0] = 99_999


@quietly
@pytest.mark.parametrize("spoil", [rare_level, rare_baseline, outliers])
def test_what_a_pilot_may_miss_changes_no_answer(spoil):
    X, eta, random = many_rows()
    spoil(X)
    y = random.poisson(np.exp(1 + eta / 4))
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-12)
    for solver, errors in (("newton", 1e-6), ("sgd", 0.01)):
        fit = jaxreg.fit(X, y, loss="poisson", solver=solver)
        assert_within(fit.coef, expected.params, expected.bse, errors)


@quietly
@pytest.mark.parametrize("spoil", [len, rare_level])
def test_a_short_descent_reports_its_true_distance(spoil):
    X, eta, random = many_rows()
    spoil(X)
    y = eta + random.standard_normal(len(X))
    exact, fit = jaxreg.fit(X, y), jaxreg.fit(X, y, solver=jaxreg.SGD(max_epochs=1))
    stopped = re.search(r"stopped\s+(\S+)\s+standard", fit.summary())
    distance = ((fit.coef - exact.coef) / exact.se).abs().max()
    assert float(stopped[1]) == pytest.approx(distance, rel=0.2)


@quietly
def test_a_short_last_batch_does_not_undo_an_epoch():
    X, eta, random = many_rows(64 * 512 + 1)
    y = eta + random.standard_normal(len(X))
    fit = jaxreg.fit(X[:, :2], y, solver=jaxreg.SGD(max_epochs=1))
    assert fit.objective < 1.001 * jaxreg.fit(X[:, :2], y).objective


@pytest.mark.parametrize("seed", range(24))
def test_rare_flags_and_rare_events_always_converge(seed):
    """The sizes are past those at which the blocked sweep and the pilot switch on."""
    random = np.random.default_rng(seed)
    n, p = [(70_000, 2), (500_000, 2), (90_000, 25)][seed % 3]
    X, flagged = random.standard_normal((n, p)), random.integers(10, 60)
    X[:, 0] = np.arange(n) < flagged
    eta = random.uniform(-7, -5) + X[:, 1]
    y = random.random(n) < expit(eta)
    y[:flagged] = np.arange(flagged) < random.integers(1, flagged)
    losses = ["logistic", "poisson", "probit", lambda eta, y: jnp.logaddexp(0, eta) - y * eta]
    fit = jaxreg.fit(X, y * 1, loss=losses[seed % 4], cov_type="classical")
    link = sm.families.links.Probit() if seed % 4 == 2 else None
    family = sm.families.Poisson() if seed % 4 == 1 else sm.families.Binomial(link)
    model = sm.GLM(y * 1, sm.add_constant(X), family)
    step = np.linalg.solve(model.hessian(fit.coef.to_numpy()), model.score(fit.coef.to_numpy()))
    assert_within(step, 0, fit.se, 1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_heavy_tailed_columns_leave_a_fit_as_accurate(seed):
    X, _, random = many_rows()
    X = np.exp(X) if seed % 4 < 2 else X / random.random(X.shape) ** random.uniform(0.4, 0.9)
    eta = X @ (random.normal(0, 0.05, 40) * random.random(40) ** 3)
    events = random.random(len(X)) < expit(eta)
    y, loss = (
        (random.poisson(np.exp(eta.clip(-2, 2))), "poisson") if seed % 2 else (events, "logistic")
    )
    fit = jaxreg.fit(X, y * 1, loss=loss, cov_type="classical")
    X = sm.add_constant(X)
    mean = (np.exp if seed % 2 else expit)(X @ fit.coef.to_numpy())
    hessian = X.T * (mean if seed % 2 else mean * (1 - mean)) @ X
    assert_within(np.linalg.solve(hessian, (y - mean) @ X), 0, fit.se, 1e-6)


@quietly
def test_columns_that_only_an_outlier_makes_alike_keep_their_digits():
    X, eta, random = many_rows()
    X[1, :2] = 1e9
    y = random.poisson(np.exp(eta / 4))
    mixed = np.c_[X[:, 0] - X[:, 1], X[:, 1:]]
    fit, expected = (jaxreg.fit(x, y, loss="poisson", cov_type="classical") for x in (X, mixed))
    assert fit.se["x0"] == pytest.approx(expected.se["x0"], rel=1e-6)


def test_a_descent_on_many_sorted_rows_reaches_the_optimum():
    """So many are shuffled in groups of neighbours, the last of which is short and matters most."""
    X, _, random = many_rows(200_003)
    X = X[np.argsort(X[:, 0]), :20]
    y = X[:, 0] + random.standard_normal(len(X)) + 300 * (np.arange(len(X)) >= 200_000)
    fit, expected = jaxreg.fit(X, y, solver="sgd"), sm.OLS(y, sm.add_constant(X)).fit()
    assert_within(fit.coef, expected.params, expected.bse, 0.01)
