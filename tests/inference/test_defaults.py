"""The default errors against their definitions, computed directly from n by n matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jaxreg
from jaxreg.inference import cluster_leverage, satterthwaite
from jaxreg.strategy import representation
from tests.support import ABC, design, quietly, table

FRAME = table().assign(uneven=np.sqrt(np.arange(250)).astype(int))


def by_definition(X, residuals, groups, power=0.5):
    """Bell and McCaffrey's covariance and degrees of freedom, from weighted rows and residuals."""
    X, residuals, bread = np.asarray(X), np.asarray(residuals), np.linalg.inv(X.T @ X)
    annihilator, influence, mixtures = np.eye(len(X)) - X @ bread @ X.T, [], []
    for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        root = (
            vectors * np.where(values > 1e-9, np.abs(values) + 1e-300, np.inf) ** -power @ vectors.T
        )
        influence.append(bread @ X[rows].T @ root @ residuals[rows])
        mixtures.append(bread @ X[rows].T @ root @ annihilator[rows])
    products = np.einsum("gjn,hjn->jgh", mixtures, mixtures)
    df = np.trace(products, axis1=1, axis2=2) ** 2 / (products**2).sum(axis=(1, 2))
    return np.transpose(influence) @ influence, df


@pytest.mark.parametrize("cluster", ["firm", "uneven", "band"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_cr2_and_its_degrees_of_freedom_equal_their_definition(loss, cluster):
    fit = jaxreg.fit("count" + ABC, FRAME, loss=loss, weights="w", cluster=cluster)
    variance = fit.predict() if loss == "poisson" else 1
    X = design(FRAME) * np.sqrt(FRAME.w * variance).to_numpy()[:, None]
    cov, df = by_definition(X, fit.residuals * np.sqrt(FRAME.w / variance), FRAME[cluster])
    assert_allclose(fit.cov, cov, 1e-7)
    assert_allclose(fit.df, np.clip(df, 1, FRAME[cluster].nunique() - 1), 1e-7)
    assert_allclose(fit.conf_int().T, stats.t.interval(0.95, fit.df, fit.coef, fit.se))
    assert 'cov_type="CR1"' in fit.summary()


@pytest.mark.parametrize("cluster", ["firm", "uneven"])
@pytest.mark.parametrize("effects", ["| firm + year", "+ C(firm) + C(year)"])
def test_cr2_allows_for_effects_within_and_across_the_clusters(effects, cluster):
    fit = jaxreg.fit(f"real ~ a + b {effects}", FRAME, cluster=cluster, cov_type="CR2")
    dummies = (pd.get_dummies(FRAME[x], dtype=float) for x in ("firm", "year"))
    X = np.column_stack([FRAME[["a", "b"]], *dummies])[:, :-1]
    cov, df = by_definition(X, fit.residuals, FRAME[cluster])
    assert_allclose(fit.se[["a", "b"]], np.sqrt(np.diag(cov))[:2], 1e-7)
    assert_allclose(fit.df[["a", "b"]], df[:2], 1e-7)


@pytest.mark.parametrize("cluster", ["firm", "year", "many"])
def test_the_short_cuts_for_large_data_change_cr2_little(cluster, monkeypatch):
    frame = table(n=3000).assign(firm=np.arange(3000) // 12, year=np.arange(3000) % 12)
    frame = frame.assign(many=np.arange(3000) % 701).eval("rare = index % 400 == 0")

    def fitted():
        fit = jaxreg.fit("real ~ a + rare | firm", frame, cluster=cluster)
        return fit.se, fit.df

    se, df = fitted()
    monkeypatch.setattr(cluster_leverage, "SMALL_CELLS", 0)
    monkeypatch.setattr(cluster_leverage, "CHUNK_CELLS", 200)
    rough_se, rough_df = fitted()
    assert_allclose(rough_se, se, 0.02)
    assert_allclose(stats.t.ppf(0.975, rough_df), stats.t.ppf(0.975, df), 0.06)


def test_a_row_type_with_clusters_is_its_clustered_counterpart():
    fit = jaxreg.fit("real" + ABC, FRAME, cluster="uneven", cov_type="HC3")
    assert_allclose(fit.cov, by_definition(design(FRAME), fit.residuals, FRAME.uneven, 1)[0], 1e-7)
    plain = jaxreg.fit("real" + ABC, FRAME, cluster="uneven", cov_type="HC0")
    assert_allclose(
        plain.cov, by_definition(design(FRAME), fit.residuals, FRAME.uneven, 0)[0], 1e-7
    )
    with pytest.raises(jaxreg.OptionError, match="would ignore cluster"):
        jaxreg.fit("real" + ABC, FRAME, cluster="firm", cov_type="classical")


def test_rows_get_hc3_and_nearly_the_exact_degrees_of_freedom():
    frame = FRAME.eval("a = exp(a - 3)")
    fit, X = jaxreg.fit("real" + ABC, frame), design(frame)
    assert_allclose(fit.se, sm.OLS(frame.real, X).fit().HC3_se, 1e-9)
    exact = by_definition(X, fit.residuals, np.arange(250))[1]
    assert ((0.75 * np.minimum(exact, 10) < fit.df) & (fit.df <= exact)).all()
    even = jaxreg.fit("real ~ w + shift", FRAME)
    X = np.c_[np.ones(250), FRAME[["w", "shift"]]]
    assert_allclose(even.df, by_definition(X, even.residuals, np.arange(250))[1], 0.02)
    assert 'cov_type="classical"' in fit.summary()


def test_the_levels_of_a_large_factor_get_the_df_of_their_size(monkeypatch):
    monkeypatch.setattr(representation, "STRUCTURE_PAYS", 0)
    monkeypatch.setattr(satterthwaite, "LEVEL_CELLS", 0)
    sizes = np.arange(3, 40)
    level = np.repeat(np.arange(len(sizes)), sizes)
    y = np.random.default_rng(0).uniform(size=len(level))
    assert_allclose(jaxreg.fit("y ~ C(g) - 1", {"y": y, "g": level}).df, sizes - 1, 1e-3)


def test_an_effect_for_each_pair_of_rows_does_not_double_the_variance():
    frame = table(n=2000).assign(pair=np.arange(2000) // 2)
    usual, unbiased = (jaxreg.fit("real ~ a | pair", frame, cov_type=x) for x in (None, "HC2"))
    assert 1 < usual.se["a"] / unbiased.se["a"] < 1.02


def test_two_way_errors_are_no_less_than_either_ways():
    one, other, both = (
        jaxreg.fit("real" + ABC, FRAME, cluster=x).se for x in ("firm", "year", ["firm", "year"])
    )
    assert (both >= np.maximum(one, other) - 1e-12).all()
    assert (both <= np.hypot(one, other)).all()


def test_plain_events_keep_classical_errors_unless_they_are_weighted():
    usual, classical = (
        jaxreg.fit("event" + ABC, FRAME, loss="logistic", cov_type=x) for x in (None, "classical")
    )
    assert usual.table().equals(classical.table())
    weighted = (
        jaxreg.fit("event" + ABC, FRAME, loss="logistic", weights=k * FRAME.w).se for k in (1, 50)
    )
    assert_allclose(*weighted, 1e-7)


def test_a_single_treated_cluster_gets_the_variance_of_the_others():
    means = FRAME.groupby("firm").real.transform("mean")
    frame = FRAME.assign(y=FRAME.real + 5 * means, treated=FRAME.firm == 0)
    fit, others = jaxreg.fit("y ~ treated", frame, cluster="firm"), frame[frame.firm > 0]
    assert fit.se.iloc[1] == pytest.approx(others.groupby("firm").y.mean().std() * (25 / 24) ** 0.5)
    assert fit.df.iloc[1] == pytest.approx(23)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("real ~ C(firm)", {"cluster": "firm"}),
        ("real ~ alone", {}),
        ("none ~ few", {}),
        ("none ~ few", {"loss": "logistic", "penalty": jaxreg.firth(), "cluster": "firm"}),
    ],
)
def test_an_error_that_has_no_residuals_to_go_on_is_the_models(formula, options):
    frame = FRAME.eval("alone = index == 0").eval("few = index < 40").eval("none = event * ~few")
    fit = jaxreg.fit(formula, frame, **options)
    classical = jaxreg.fit(formula, frame, **options | {"cluster": None, "cov_type": "classical"})
    assert (fit.se[1:] / classical.se[1:]).between(0.99, 1.1).all()
    assert "a handful" in jaxreg.fit(formula, frame, **options, cov_type="HC1").summary()


def test_amounts_get_the_same_errors_in_any_unit():
    frame = FRAME.eval("alone = index == 0")
    small, large = (
        jaxreg.fit(f"I({unit} * amount) ~ a + alone", frame, loss="poisson") for unit in (1e-3, 1e6)
    )
    assert_allclose(small.table()[1:], large.table()[1:], 1e-5)


def test_skewed_residuals_cost_degrees_of_freedom_and_the_summary_says_so():
    mild, wild = (jaxreg.fit(f"I(exp({k} * real)) ~ w", FRAME) for k in (0.1, 3))
    assert mild.df.min() > 100
    assert_allclose(wild.df, 4)
    assert "skewness" in wild.summary()
    assert "skewness" not in mild.summary()


def test_with_few_events_a_term_the_interval_is_centred_near_firths_estimate():
    random = np.random.default_rng(1)
    X = random.standard_normal((200, 20))
    y = random.random(200) < expit(X[:, 0] + X[:, 1])
    fit, firth = (jaxreg.fit(X, y, loss="logistic", penalty=x) for x in (None, jaxreg.firth()))
    assert (abs(fit.conf_int().mean(axis=1) - firth.coef) < 0.15 * fit.se).all()
    assert (abs(fit.coef - firth.coef) > 0.6 * fit.se).any()
    assert fit.conf_int(1 - fit.p_values["x5"]).loc["x5"].abs().min() < 1e-9


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile", "poisson", "gamma"])
def test_a_constant_response_has_no_p_values(loss):
    assert jaxreg.fit("y" + ABC, FRAME.assign(y=2.7), loss=loss).p_values.isna().all()


@pytest.mark.parametrize("lags", [0, 3, 40])
def test_newey_west_matches_statsmodels_in_any_number_of_blocks(lags, monkeypatch):
    monkeypatch.setattr("jaxreg.inference.sandwiches.CHUNK_CELLS", 200)
    expected = sm.OLS(FRAME.real, design(FRAME)).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    fit = jaxreg.fit("real" + ABC, FRAME, cov_type="HAC", lags=lags)
    assert_allclose(fit.cov, expected.cov_params(), 1e-8)
    assert fit.bootstrap(8).scheme == "moving_block"


@quietly
@pytest.mark.parametrize("empty", [("low", True), ("top", False)])
def test_a_prediction_that_the_data_do_not_determine_is_nan(empty, tmp_path):
    frame = FRAME.eval("high = a > 3").eval("twice = 2 * b")
    kept = (frame.band != empty[0]) | (frame.high != empty[1])
    fit = jaxreg.fit("real ~ band * high + b + twice", frame[kept])
    fit.save(tmp_path / "model.json")
    for model in (fit, jaxreg.load(tmp_path / "model.json")):
        with pytest.warns(jaxreg.JaxregWarning, match="does not determine"):
            assert model.predict(frame).notna().equals(kept)
        assert model.predict(frame.eval("twice = twice + 0.01")).isna().all()


def test_a_small_table_of_shares_pools_its_residuals():
    cells = FRAME.eval("high = a > 3").groupby(["band", "high"]).event.agg(["mean", "size"])
    options = {"loss": "logistic", "weights": "size"}
    fit = jaxreg.fit("mean ~ band + high", cells.reset_index(), **options)
    X = np.c_[np.ones(6), np.repeat(np.eye(3), 2, axis=0)[:, 1:], np.arange(6) % 2]
    glm = sm.GLM(cells["mean"], X, sm.families.Binomial(), var_weights=cells["size"])
    assert_allclose(fit.se, np.maximum(glm.fit().bse, glm.fit(scale="X2").bse), 1e-5)
    assert_allclose(fit.df, 2)


def test_nested_clusters_count_as_the_coarser():
    frame = FRAME.eval("region = firm // 4")
    both, coarser = (
        jaxreg.fit("real ~ a", frame, cluster=x) for x in (["firm", "region"], "region")
    )
    assert_allclose(both.table(), coarser.table())


def test_the_df_of_a_prediction_do_not_rise_with_a_columns_distance_from_zero():
    frame = FRAME.assign(size=np.where(FRAME.firm < 3, 30, 1) * FRAME.a, far=FRAME.year + 2000)
    near, far = (
        jaxreg.fit(f"real ~ size + {year}", frame, cluster="firm").predict_interval(frame[:3])
        for year in ("year", "far")
    )
    assert_allclose(far.upper - far.lower, near.upper - near.lower, 0.05)


@pytest.mark.parametrize("tau", [0.01, 0.99])
def test_a_quantile_with_next_to_no_rows_beyond_it_has_no_standard_errors(tau):
    fit = jaxreg.fit("real ~ a", FRAME, loss=jaxreg.losses.quantile(tau))
    assert fit.se.isna().all()
    assert "too few rows" in fit.summary()


def test_skewness_costs_a_large_sample_next_to_nothing():
    random = np.random.default_rng(0)
    claims = (random.random(200_000) < 0.02) * random.exponential(size=200_000)
    assert jaxreg.fit("y ~ 1", {"y": claims}, loss="tweedie").df.item() > 200
