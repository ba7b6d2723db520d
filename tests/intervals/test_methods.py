import functools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxreg
from jaxreg.intervals import methods, replicated
from jaxreg.resampling import refit
from tests.support import ABC, assert_within, design, table

FRAME = table()
X, Y = design(FRAME), FRAME.amount.to_numpy()


@functools.cache
def bootstrap():
    return jaxreg.fit("amount" + ABC, FRAME).bootstrap(1000)


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_an_interval_matches_scipy_on_the_same_replicates(method):
    boot = bootstrap()
    given = type("Result", (), {"bootstrap_distribution": boot.replicates.to_numpy().T})
    expected = stats.bootstrap(
        (np.arange(len(Y)),),
        lambda rows: np.linalg.lstsq(X[rows], Y[rows])[0],
        n_resamples=0,
        method=method,
        bootstrap_result=given,
        vectorized=False,
    )
    assert_within(boot.conf_int(method=method).T, expected.confidence_interval, boot.se, 1e-6)


def test_normal_and_studentised_intervals_follow_their_definitions():
    boot, coef = bootstrap(), bootstrap().fit.coef.to_numpy()
    expected = stats.norm.interval(0.9, coef, boot.replicates.std())
    assert_allclose(boot.conf_int(0.9, "normal").T, expected)

    def errors(counts):
        rows = np.repeat(np.arange(len(Y)), counts.astype(int))
        return sm.OLS(Y[rows], X[rows]).fit().HC0_se

    pivots = (boot.replicates - coef) / np.array(
        [errors(boot.resample_weights(i)) for i in range(1000)]
    )
    expected = coef - errors(np.ones(len(Y))) * np.quantile(pivots, [0.975, 0.025], axis=0)
    assert_within(boot.conf_int(method="studentized").T, expected, boot.se, 1e-3)


def test_a_one_sided_limit_is_that_of_twice_the_tail():
    for result in (bootstrap(), bootstrap().fit):
        found = result.conf_int(0.95, side="lower")
        assert_allclose(found.lower, result.conf_int(0.9).lower)
        assert np.isposinf(found.upper).all()


def test_a_simultaneous_band_holds_whole_replicates():
    band = bootstrap().conf_int(0.9, "percentile", simultaneous=True, terms=["a", "b", "c"])
    replicates = bootstrap().replicates[band.index]
    inside = ((replicates >= band.lower) & (replicates <= band.upper)).all(axis=1)
    assert inside.mean() == pytest.approx(0.9, abs=0.01)


def test_functions_and_predictions_get_intervals():
    boot = bootstrap()
    found = boot.interval(lambda coef: {"ratio": coef.a / coef.b}, method="percentile")
    ratios = boot.replicates.eval("a / b")
    assert_allclose(found.loc["ratio", "lower":], ratios.quantile([0.025, 0.975]))
    same = boot.interval(lambda coef: coef.a, method="bca")
    assert_allclose(same.iloc[0, 1:], boot.conf_int(method="bca").loc["a"], 1e-6)

    counts = jaxreg.fit("count" + ABC, FRAME, loss="poisson").bootstrap(201)
    means = np.exp(counts.replicates @ X[:5].T)
    found = counts.predict(FRAME[:5], method="percentile")
    assert_allclose(found[["lower", "upper"]].T, means.quantile([0.025, 0.975]))


def test_the_stated_noise_is_the_spread_of_a_limit_between_seeds():
    fit = bootstrap().fit
    tables = [fit.bootstrap(1000, seed=seed).table(method="percentile") for seed in range(200)]
    spread = np.std([found[["lower", "upper"]] for found in tables], axis=0, ddof=1).max(axis=1)
    ratio = np.mean([found.noise for found in tables], axis=0) / spread
    # The noise is the greater of two rough estimates, one for each limit, which adds up to 15%.
    # The spread over 200 seeds is itself known to 5%, and twice that is allowed.
    assert ((ratio > 0.9) & (ratio < 1.25)).all()


def test_a_long_run_in_slabs_gives_the_same_as_in_one_piece(monkeypatch):
    whole = bootstrap().fit.bootstrap(20_000)
    expected = whole.conf_int(method="bca")
    monkeypatch.setattr(refit, "SLAB_CELLS", 1)
    monkeypatch.setattr(methods, "SORT_CELLS", 1)
    sliced = bootstrap().fit.bootstrap(20_000)
    assert_allclose(sliced.replicates, whole.replicates, 1e-12)
    assert_allclose(sliced.conf_int(method="bca"), expected, 1e-12)


def test_failed_replicates_count_against_both_limits():
    values = np.arange(101.0)[:, None]
    values[40:43] = np.nan
    assert_allclose(replicated.percentile(values, 0.05)[:, 0], [2, 98])
    assert_allclose(replicated.percentile(values, 0.02)[:, 0], [-np.inf, np.inf])
