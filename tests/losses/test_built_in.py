import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxreg
from jaxreg import losses
from tests.support import ABC, assert_within, design, table

FAMILIES = {
    "squared": ("squared", "real", sm.families.Gaussian()),
    "logistic": ("logistic", "event", sm.families.Binomial()),
    "probit": ("probit", "event", sm.families.Binomial(sm.families.links.Probit())),
    "poisson": ("poisson", "count", sm.families.Poisson()),
    "gamma": ("gamma", "amount", sm.families.Gamma(sm.families.links.Log())),
    "tweedie": (losses.tweedie(1.3), "count", sm.families.Tweedie(var_power=1.3)),
    "negbin": (losses.negative_binomial(4), "count", sm.families.NegativeBinomial(alpha=0.25)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_with_weights_and_an_offset_matches_statsmodels(name):
    (loss, y, family), frame = FAMILIES[name], table()
    fit = jaxreg.fit(y + ABC, frame, loss=loss, weights="w", offset="shift", cov_type="classical")
    glm = sm.GLM(frame[y], design(frame), family, var_weights=frame.w, offset=frame["shift"])
    expected = glm.fit(tol=1e-14)
    assert_within(fit.coef, expected.params, expected.bse, 1e-6)
    assert_allclose(fit.se, expected.bse, 1e-6)
    assert_allclose(fit.predict(frame), expected.fittedvalues, 1e-6, 1e-8)
    assert fit.deviance == pytest.approx(expected.deviance, 1e-9)
    assert fit.null_deviance == pytest.approx(expected.null_deviance, 1e-7)


@pytest.mark.parametrize("name", ["logistic", "probit", "poisson", "negbin"])
def test_likelihood_tests_and_intervals_match_statsmodels(name):
    (loss, y, family), frame = FAMILIES[name], table()
    fit = jaxreg.fit(y + ABC, frame, loss=loss, cov_type="classical")
    expected = sm.GLM(frame[y], design(frame), family).fit(tol=1e-14)
    assert (fit.loglik, fit.aic) == pytest.approx((expected.llf, expected.aic), 1e-10)
    assert_allclose(fit.p_values, expected.pvalues, 1e-5)
    assert_allclose(fit.conf_int(0.9), expected.conf_int(0.1), 1e-5)


def test_proportions_with_trials_match_the_binomial_model():
    frame = table()
    wins = np.random.default_rng(1).binomial(frame.times, expit(frame.b / 4))
    fit = jaxreg.fit(
        "p" + ABC,
        frame.assign(p=wins / frame.times),
        loss="logistic",
        weights="times",
        cov_type="classical",
    )
    glm = sm.GLM(np.c_[wins, frame.times - wins], design(frame), sm.families.Binomial()).fit()
    assert_allclose(fit.se, glm.bse, 1e-6)
    assert fit.loglik == pytest.approx(glm.llf, 1e-9)


def test_huber_matches_statsmodels_and_ignores_the_units_of_y():
    frame = table()
    fit = jaxreg.fit("real" + ABC, frame, loss="huber")
    expected = sm.RLM(frame.real, design(frame)).fit(tol=1e-13, conv="coefs", maxiter=500)
    # statsmodels rounds the normal's median absolute deviation differently from R.
    assert_within(fit.coef, expected.params, expected.bse, 1e-4)
    for unit in (1e-9, 1e6, 1e12):
        other = jaxreg.fit(f"I(real * {unit})" + ABC, frame, loss="huber")
        assert_within(other.coef / unit, fit.coef, fit.se, 1e-7)


@pytest.mark.parametrize(
    ("loss", "eta", "y", "expected"),
    [
        (losses.logistic(), 0.0, 1.0, (np.log(2), -0.5, 0.25)),
        (losses.logistic(), 1000.0, 0.0, (1000, 1, 0)),
        (losses.logistic(), -1000.0, 1.0, (1000, -1, 0)),
        (losses.logistic(), 1000.0, 1.0, (0, 0, 0)),
        (losses.probit(), 0.0, 1.0, (np.log(2), -np.sqrt(2 / np.pi), 2 / np.pi)),
        (losses.probit(), -1000.0, 1.0, (500007.8266948, -1000.001, 0.999999)),
        (losses.probit(), 1000.0, 1.0, (0, 0, 0)),
        (losses.poisson(), -1000.0, 2.0, (2000, -2, 0)),
        (losses.gamma(), 1000.0, 2.0, (1000, 1, 0)),
        (losses.tweedie(1.9), -1000.0, 0.0, (0, 0, 0)),
        (losses.negative_binomial(1), 1000.0, 2.0, (1000, 1, 0)),
    ],
)
def test_losses_and_derivatives_are_right_at_extreme_predictors(loss, eta, y, expected):
    with jax.enable_x64(True):
        found = [f(eta, y) for f in (loss, jax.grad(loss), jax.hessian(loss))]
    assert_allclose(found, expected, 1e-6, 1e-30)


def test_relativities_have_base_levels_and_rates_leave_out_the_exposure():
    frame = table()
    fit = jaxreg.fit("count ~ band", frame, loss="poisson", exposure="w")
    sums = frame.groupby("band")[["count", "w"]].sum()
    rates = sums["count"] / sums.w
    found = fit.relativities().iloc[1:]
    assert list(found.index) == ["band[T.low]", "band[T.mid]", "band[T.top]"]
    assert_allclose(found.relativity, rates / rates["low"])
    assert_allclose(fit.predict(frame, "rate"), rates[frame.band])
    assert_allclose(fit.predict(frame), rates[frame.band].to_numpy() * frame.w)
