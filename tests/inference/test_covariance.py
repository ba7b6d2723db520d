import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, design, table


@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_weighted_least_squares_matches_statsmodels(kind):
    frame = table()
    fit = jaxreg.fit("real" + ABC, frame, weights="w", cov_type=kind)
    model = sm.WLS(frame.real, design(frame), frame.w)
    expected = model.fit(cov_type=kind.replace("classical", "nonrobust"), use_t=True)
    assert_allclose(fit.cov, expected.cov_params(), 1e-9)
    assert_allclose(fit.conf_int(), expected.conf_int(), 1e-9)
    assert (fit.r_squared, fit.loglik) == pytest.approx((expected.rsquared, expected.llf))
    assert kind in fit.summary()


@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"]])
def test_clustered_errors_match_statsmodels(cluster):
    frame = table()
    groups = {"groups": frame[cluster].to_numpy()}
    expected = sm.OLS(frame.real, design(frame)).fit(cov_type="cluster", cov_kwds=groups)
    assert_allclose(
        jaxreg.fit("real" + ABC, frame, cluster=cluster, cov_type="CR1").se, expected.bse, 1e-9
    )


def test_the_summary_points_out_overdispersion():
    frame = table()
    options = {"loss": "poisson", "cov_type": "classical"}
    assert "disagree" not in jaxreg.fit("count" + ABC, frame, **options).summary()
    summary = jaxreg.fit("I(count * 5)" + ABC, frame, **options).summary()
    assert "overdispersed" in summary
    assert "disagree" in summary


def test_the_errors_of_a_median_are_those_of_theory():
    y = np.random.default_rng(0).standard_normal(4000)
    fit = jaxreg.fit("y ~ 1", {"y": y}, loss="quantile")
    assert fit.se.item() == pytest.approx(np.sqrt(np.pi / 2 / len(y)), 0.1)


def test_a_penalised_fit_shows_no_interval():
    fit = jaxreg.fit("real" + ABC, table(), penalty=jaxreg.ridge(0.1))
    with pytest.warns(jaxreg.JaxregWarning, match="biases"):
        assert fit.conf_int().isna().all(axis=None)
    assert fit.p_values.isna().all()
    assert "lower" not in fit.summary()


def test_a_quantile_s_error_for_a_rare_level_does_not_fall_with_the_other_rows():
    n, rare, errors = 20_000, 40, []
    for seed in range(12):
        y = np.random.default_rng(seed).standard_normal(n)
        errors.append(jaxreg.fit(np.arange(n) < rare, y, loss="quantile").se.iloc[1])
    ratios = np.array(errors) / np.sqrt(np.pi / 2 / rare)
    assert 0.7 < ratios.min() <= ratios.max() < 1.7
