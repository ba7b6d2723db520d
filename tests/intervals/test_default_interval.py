"""The bootstrap's default interval, its p-values, and functions of the coefficients."""

import functools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.special import expit

import jaxreg
from jaxreg.intervals.cone import Cone
from tests.support import ABC, assert_within, design, quietly, table

pytestmark = quietly
FRAME = table().eval("rare = index < 3")
X = design(FRAME)


@functools.cache
def bootstrap(constraints=None):
    return jaxreg.fit("event" + ABC, FRAME, loss="logistic", constraints=constraints).bootstrap(400)


def test_each_side_is_the_longer_of_the_replicates_and_the_sandwichs():
    boot = bootstrap()
    moved = boot.replicates.quantile([0.025, 0.975]) - boot.replicates.median() + boot.fit.coef
    usual = boot.fit.conf_int()
    expected = np.minimum(moved.iloc[0], usual.lower), np.maximum(moved.iloc[1], usual.upper)
    assert_allclose(boot.conf_int().T, expected)


@pytest.mark.parametrize("method", ["auto", "percentile", "basic", "normal", "bca", "studentized"])
def test_at_its_p_value_an_interval_ends_at_zero(method):
    boot = jaxreg.fit("real ~ a + b + w + shift + rare", FRAME).bootstrap(400, scheme="bayesian")
    p_values = boot.table(method=method).p_value
    # A level of 0.1 or less would be refused, as a significance level.
    p_values = p_values[["w", "shift", "rare"]].loc[lambda p: p < 0.9]
    assert len(p_values) >= 2
    for term, p_value in p_values.items():
        limits = boot.conf_int(1 - p_value, method).loc[term]
        assert limits.abs().min() < 1e-5 * boot.se[term]


@pytest.mark.parametrize("constraints", [None, "c >= 0"])
def test_a_monotone_function_gets_the_transformed_limits(constraints):
    boot = bootstrap(constraints)
    found = boot.interval(lambda coef: np.exp(-3 * coef))
    assert_allclose(found[["upper", "lower"]], np.exp(-3 * boot.conf_int()), 1e-4)


def test_the_square_of_a_term_on_its_bound_has_the_squared_limits():
    boot = bootstrap("c >= 0")
    found = boot.interval(lambda coef: coef.c**2).iloc[0]
    assert boot.fit.coef["c"] == 0
    assert_allclose(found[["lower", "upper"]], boot.conf_int().loc["c"] ** 2, 1e-3)


@pytest.mark.parametrize("constraints", [None, "c >= 0"])
def test_a_function_in_steps_gets_about_its_replicates_quantiles(constraints):
    def approved(coef):
        return np.mean(X @ coef.to_numpy() < 0)

    boot = bootstrap(constraints)
    low, high = boot.replicates.apply(approved, axis=1).quantile([0.025, 0.975])
    assert_allclose(boot.interval(approved, method="percentile").iloc[0, 1:], [low, high])
    found = boot.interval(approved).iloc[0]
    assert found.lower <= low < high <= found.upper
    assert found.upper - found.lower < 1.3 * (high - low)


def test_a_thin_level_leaves_an_average_its_clustered_interval():
    random = np.random.default_rng(0)
    frame = FRAME.assign(y=FRAME.real + 2 * random.standard_normal(25)[FRAME.firm])
    rows = np.c_[np.ones(250), frame.a, frame.rare]
    boot = jaxreg.fit("y ~ a + rare", frame, cluster="firm").bootstrap(400)
    found = boot.interval(lambda coef: np.mean(rows @ coef.to_numpy())).iloc[0]
    expected = jaxreg.fit("y ~ 1", frame, cluster="firm").conf_int().iloc[0]
    assert boot.thin_terms == ["rare"]
    assert_allclose(found[1:], expected, atol=0.05 * np.ptp(expected))


def test_a_rare_baseline_does_not_spoil_the_difference_of_two_other_levels():
    frame = FRAME.assign(g=np.where(FRAME.rare, "a", FRAME.band))
    fits = (jaxreg.fit(f"real ~ C(g, Treatment('{base}'))", frame) for base in ("a", "low"))
    first, second = (fit.bootstrap(400) for fit in fits)
    found = first.interval(lambda coef: coef.iloc[2] - coef.iloc[1]).iloc[0, 1:]
    assert_allclose(found, second.conf_int().iloc[2], atol=0.02 * second.se.iloc[2])


def test_errors_allow_for_small_strata_and_for_leverage():
    strata, pairs = np.arange(250) // 2, FRAME.assign(pair=np.arange(250) // 2)
    fit = jaxreg.fit("real" + ABC, FRAME)
    assert_allclose(fit.bootstrap(2000, strata=strata).se, fit.se, 0.15)
    for scheme, kind in (("wild", "HC2"), ("residual", "classical")):
        panel = jaxreg.fit("real ~ a | pair", pairs, cov_type=kind)
        assert_allclose(panel.bootstrap(2000, scheme=scheme).se, panel.se, 0.03)


def test_short_blocks_give_an_interval_for_the_long_run_variance():
    y = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal(4000))
    boot = jaxreg.fit("y ~ 1", {"y": y}).bootstrap(400, scheme="moving_block", block_length=4)
    assert np.ptp(boot.conf_int().to_numpy()) == pytest.approx(3.92 * 5 / 4000**0.5, 0.1)


def test_replicates_of_a_non_convex_loss_are_in_the_valley_that_a_new_fit_finds():
    random = np.random.default_rng(0)
    y = np.r_[random.normal(-3, 0.3, 52), random.normal(3, 0.3, 48)]
    loss = jaxreg.loss(lambda eta, y: jnp.log1p((y - eta) ** 2))
    boot = jaxreg.fit("y ~ 1", {"y": y}, loss=loss).bootstrap(24)
    grid = np.linspace(-4, 4, 8001)
    values = np.log1p((y - grid[:, None]) ** 2)
    best = [grid[np.argmin(values @ boot.resample_weights(i))] for i in range(24)]
    assert 3 < (boot.replicates.Intercept > 0).sum() < 21
    assert np.isclose(boot.replicates.Intercept, best, atol=2e-3).mean() > 0.85
    assert "lower minimum" in boot.summary()


def test_a_floor_on_a_grade_without_events_leaves_a_useful_upper_limit():
    sizes, events = [150, 400, 900, 800], [0, 0, 2, 12]
    y = np.concatenate([np.arange(n) < k for n, k in zip(sizes, events)])
    frame = pd.DataFrame({"grade": np.repeat(range(4), sizes), "y": y})
    constraints = [jaxreg.monotone("grade"), "Intercept >= -8"]
    fit = jaxreg.fit("y ~ C(grade)", frame, loss="logistic", constraints=constraints)
    # No default in the 550 rows that are at least as risky puts the exact limit at 0.7%.
    assert 0.002 < expit(fit.conf_int().upper["Intercept"]) < 0.025


def test_the_test_of_an_order_holds_its_size_with_few_clusters():
    level, group, rejected = np.arange(160) % 10, np.arange(160) // 20, 0
    for seed in range(100):
        random = np.random.default_rng(seed)
        y = random.standard_normal(160) + random.standard_normal((8, 10))[group, level] / 2
        options = {"constraints": jaxreg.monotone("g"), "cluster": group}
        fit = jaxreg.fit("y ~ C(g)", {"y": y, "g": level}, **options)
        rejected += fit.constraint_tests().rejected.item()
    assert rejected <= 7
    falling = jaxreg.fit("y ~ C(g)", {"y": y - level / 3, "g": level}, **options)
    assert falling.constraint_tests().rejected.item()


@pytest.mark.parametrize("rank", [40, 25])
@pytest.mark.parametrize("shift", [-2, 0, 2])
@np.errstate(all="ignore")
def test_projections_on_a_cone_equal_nonnegative_least_squares(rank, shift):
    random = np.random.default_rng(0)
    A = (np.eye(rank, 40) + 0.1 * random.standard_normal((rank, 40))) * random.lognormal(size=40)
    points = shift + random.standard_normal((30, rank))
    expected = [A @ nnls(A, point)[0] for point in points]
    assert_within(Cone(A.T @ A).project(points @ A) @ A.T, expected, 1, 1e-6)


@pytest.mark.parametrize("constraints", [None, jaxreg.monotone("g", "decreasing")], ids=str)
def test_a_replicate_that_loses_a_level_spoils_no_figure_of_the_portfolio(constraints):
    frame = FRAME.assign(g=np.where(FRAME.rare, 1, 2 * (FRAME.a < 3)))
    frame.loc[:2, "event"] = [0, 1, 1]
    options = {"loss": "logistic", "constraints": constraints}
    fit = jaxreg.fit("event ~ C(g) + b", frame, **options)
    boot, rows = fit.bootstrap(200), fit.design().to_numpy()
    assert np.isfinite(boot.replicates.drop(columns="C(g)[T.1]")).all(axis=None)
    absent = boot.status.eq("not identified").idxmax()
    others = frame.assign(n=boot.resample_weights(absent)).query("n > 0")
    expected = jaxreg.fit("event ~ C(g) + b", others, frequency="n", **options).coef
    assert_within(
        boot.replicates.loc[absent, expected.index], expected, fit.se[expected.index], 0.01
    )

    def figures(coef):
        eta = rows @ coef.to_numpy()
        return [np.mean(eta < 0), np.mean(eta >= 0), expit(eta).mean()]

    found = boot.interval(figures)
    assert_allclose(found.iloc[0, 1:], 1 - found.iloc[1, :0:-1], atol=0.02)
    tamed = [figures(coef) for _, coef in boot.replicates.fillna(0).clip(-30, 30).iterrows()]
    assert_allclose(found[["lower", "upper"]].T, np.quantile(tamed, [0.025, 0.975], 0), atol=0.02)


def test_a_small_p_value_respects_the_spread_of_the_replicates():
    heavy = FRAME.assign(y=FRAME.b > 0.1 * FRAME.real)
    heavy.loc[heavy.b.nlargest(4).index, "y"] = False
    boot = jaxreg.fit("y ~ b", heavy, loss="logistic").bootstrap(200)
    assert boot.se["b"] > 1.3 * boot.fit.se["b"]
    assert boot.p_values["b"] > 10 * boot.fit.p_values["b"]
