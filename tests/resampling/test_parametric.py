import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import poisson

import jaxreg
from jaxreg.losses import samplers
from tests.support import ABC, assert_replicates_match, table

N = 20_000


@pytest.mark.parametrize(
    ("name", "mean", "dispersion", "settings", "variance"),
    [
        ("normal", 3.0, 2.0, {}, 2.0),
        ("binomial", 0.3, 0.2, {}, 0.3 * 0.7 / 5),
        ("binomial", 0.3, 1.0, {}, 0.3 * 0.7),
        ("poisson", 3.0, 2.0, {}, 6.0),
        ("poisson", 1e7, 1.0, {}, 1e7),
        ("poisson", 1e10, 1.0, {}, 1e10),
        ("gamma", 3.0, 0.5, {}, 4.5),
        ("tweedie", 3.0, 2.0, {"power": 1.3}, 2 * 3**1.3),
        ("negative_binomial", 3.0, 1.5, {"shape": 2.0}, 1.5 * (3 + 9 / 2)),
    ],
)
def test_a_sampler_has_its_familys_mean_and_variance(name, mean, dispersion, settings, variance):
    given = np.full(N, mean), np.full(N, dispersion)
    with jax.enable_x64():
        drawn = np.asarray(jax.jit(getattr(samplers, name))(jax.random.key(0), *given, **settings))
    for values, expected in ((drawn, mean), ((drawn - mean) ** 2, variance)):
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(N)
    if family := samplers.DISTRIBUTIONS.get(getattr(samplers, name)):
        units = drawn / family.unit(given[1])
        units = units.round() if family.discrete else units
        point = np.sort(units)[N // 3]
        expected = family.cdf(point, mean, given[1][0], **settings)
        assert abs(np.mean(units <= point) - expected) < 2 / np.sqrt(N)


def test_small_and_large_rates_side_by_side_give_poisson_counts():
    rates = np.array([0, 0.05, 2, samplers.SMALL_RATE - 0.1, samplers.SMALL_RATE, 300])
    with jax.enable_x64():
        drawn = np.asarray(jax.jit(samplers.count)(jax.random.key(0), np.tile(rates, (N, 1))))
    for counts, rate in zip(drawn.T, rates):
        shares = np.bincount(counts.astype(int)).cumsum() / N
        assert np.abs(shares - poisson.cdf(np.arange(len(shares)), rate)).max() < 2 / np.sqrt(N)


LADDER = "paid ~ C(year) + C(lag)"


def triangles():
    cells = pd.DataFrame([(i, j) for i in range(8) for j in range(8)], columns=["year", "lag"])
    past, future = cells[cells.year + cells.lag < 8], cells[cells.year + cells.lag >= 8]
    return past.assign(paid=500.0 * np.random.default_rng(0).poisson(600 * 0.7**past.lag)), future


def test_replicates_are_refits_to_their_outcomes():
    past, options = triangles()[0].eval("w = 1 + lag"), {"loss": "quasipoisson", "weights": "w"}
    fit = jaxreg.fit(LADDER, past, cov_type="classical", **options)
    boot = fit.bootstrap(2000, scheme="parametric")

    def refit(i):
        return jaxreg.fit(LADDER, past.assign(paid=boot.resample_response(i)), **options).coef

    assert_replicates_match(boot, refit, 6)
    assert_allclose(boot.replicates.std(), fit.se, rtol=0.07)


def test_a_reserve_has_the_analytic_prediction_error():
    past, future = triangles()
    fit = jaxreg.fit(LADDER, past, loss="quasipoisson", cov_type="classical")
    means = fit.predict(future)
    slopes = means @ fit.design(future)
    error = np.sqrt(fit.dispersion * means.sum() + slopes @ fit.cov @ slopes)
    totals = fit.bootstrap(2000, scheme="parametric").simulate(future).sum(axis=1, skipna=False)
    assert abs(totals.mean() - means.sum()) < 0.1 * error
    assert_allclose(totals.std(skipna=False), error, rtol=0.06)


def test_a_loss_without_a_sampler_is_refused():
    with pytest.raises(jaxreg.OptionError, match="sampler"):
        jaxreg.fit(f"real {ABC}", table(), loss="huber").bootstrap(10, scheme="parametric")
