import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import CONFIGS, needs_shared, shared_json

pytestmark = needs_shared
EXPECTED = shared_json("core/expected.json", {})


def fit_case(name, **options):
    frame = pd.read_csv(CONFIGS / f"data/{name}.csv")
    return jaxreg.fit(EXPECTED[name]["formula"], frame, **options), EXPECTED[name], frame


def test_site_minutes_by_least_squares():
    fit, expected, _ = fit_case("site_minutes", cov_type="classical")
    assert list(fit.terms) == expected["terms"]
    assert_allclose(fit.coef, expected["coef"], 1e-10)
    assert_allclose(fit.se, expected["se"], 1e-10)
    assert fit.r_squared == pytest.approx(expected["r_squared"], 1e-12)
    # Four times the simulation error of a standard error from 20,000 replicates.
    assert_allclose(fit.bootstrap(20_000).se, expected["pairs_bootstrap_se"], 0.025)


@pytest.mark.parametrize("alpha", ["0.1", "1", "10"])
def test_site_minutes_by_ridge(alpha):
    fit, expected, _ = fit_case("site_minutes", penalty=jaxreg.ridge(float(alpha)))
    assert_allclose(fit.coef, expected["ridge_coef"][alpha], 1e-10)


def test_iris():
    fit, expected, frame = fit_case("iris", loss="logistic")
    assert_allclose(fit.coef, expected["coef"], 1e-9)
    assert_allclose(fit.se, expected["se"], 1e-8)
    assert fit.loglik == pytest.approx(expected["loglik"], 1e-12)
    assert np.mean(fit.predict(frame, "class") == frame.virginica) == expected["accuracy"]


def test_credit_lags():
    chains = EXPECTED["credit_lags"]["constraints"]
    fit, expected, _ = fit_case("credit_lags", loss="logistic", constraints=chains)
    assert_allclose(fit.coef, expected["coef"], 1e-9)
    assert fit.objective == pytest.approx(expected["mean_loss"], 1e-13)
    assert fit.active == expected["active"]
