"""Absorbed effects give what dummy columns give, without reporting the effects as terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxreg
from tests.support import assert_replicates_match, assert_within, quietly

pytestmark = quietly
SLOPES = ["x", "z"]


def panel(n_firms=80, n_years=8, seed=0):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    effect = random.normal(0, 0.5, n_firms)[firm]
    x, z = effect + random.standard_normal((2, len(firm)))
    eta = 0.5 + effect + 0.1 * year + 0.3 * x - 0.2 * z
    frame = pd.DataFrame({"firm": firm, "year": 2000 + year, "x": x, "z": z, "size": effect})
    return frame.assign(
        real=eta + random.standard_normal(len(firm)),
        count=random.poisson(np.exp(eta)),
        event=(random.random(len(firm)) < expit(eta - 1)) * 1,
        amount=random.gamma(4, np.exp(eta) / 4),
    )


@pytest.mark.parametrize("n_firms", [20, 80])
@pytest.mark.parametrize(
    ("y", "options"),
    [
        ("real", {"cov_type": "HC3"}),
        ("amount", {"loss": "gamma"}),
        ("real", {"loss": "huber"}),
        ("count", {"loss": lambda eta, y: jaxreg.losses.poisson()(eta, y)}),
        ("count", {"loss": "poisson", "constraints": "x <= 0.2"}),
    ],
)
def test_it_equals_the_fit_with_dummies(n_firms, y, options, tmp_path):
    frame = panel(n_firms)
    fit = jaxreg.fit(f"{y} ~ x + z | firm + year", frame, **options)
    dummies = jaxreg.fit(f"{y} ~ x + z + C(firm) + C(year)", frame, **options)
    assert list(fit.terms) == SLOPES
    assert_within(fit.coef, dummies.coef[SLOPES], fit.se, 1e-5)
    assert_allclose(fit.se, dummies.se[SLOPES], 1e-5)
    by_hand = frame[SLOPES] @ fit.coef + sum(frame[k].map(v) for k, v in fit.absorbed.items())
    assert_allclose(by_hand, dummies.predict(kind="linear"), atol=1e-5)
    fit.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    assert_allclose(loaded.predict(frame), dummies.predict(), 1e-5, 1e-5)
    assert loaded.summary() == fit.summary()
    assert loaded.absorbed["firm"].equals(fit.absorbed["firm"])


def test_a_column_that_the_effects_explain_gets_nan_and_separate_groups_count_once():
    frame = panel()
    frame["year"] += 100 * (frame.firm < 30)
    with pytest.warns(jaxreg.JaxregWarning, match="or the absorbed effects, and get NaN: size"):
        fit = jaxreg.fit("real ~ size + x | firm + year", frame, cov_type="classical")
    # Each group of firms has a base year of its own.
    years = frame.year.where(frame.year != 2100, 2000)
    expected = smf.ols("real ~ x + C(firm) + C(year)", frame.assign(year=years)).fit()
    assert_allclose(fit.coef, [np.nan, expected.params["x"]])
    assert_allclose(fit.se, [np.nan, expected.bse["x"]])
    assert fit.df_resid == expected.df_resid


@pytest.mark.parametrize("penalty", [jaxreg.ridge(0.5), jaxreg.lasso(0.3)], ids=str)
def test_a_penalty_leaves_the_effects_alone(penalty):
    frame = panel()
    within = frame[["real", *SLOPES]] - frame.groupby("firm")[["real", *SLOPES]].transform("mean")
    expected = jaxreg.fit("real ~ x + z - 1", within, penalty=penalty)
    fit = jaxreg.fit("real ~ x + z | firm", frame, penalty=penalty)
    assert_allclose(fit.coef, expected.coef, atol=1e-8)


@pytest.mark.parametrize(
    ("y", "loss", "scheme"),
    [
        ("real", "squared", "cluster"),
        ("real", "squared", "wild_cluster"),
        ("count", "poisson", "cluster"),
        ("count", "poisson", "pairs"),
        ("event", "logistic", "pairs"),
    ],
)
def test_a_replicate_that_loses_a_level_is_an_exact_refit_and_has_not_failed(y, loss, scheme):
    frame, formula = panel(), f"{y} ~ x + z | firm + year"
    fit = jaxreg.fit(formula, frame, loss=loss, cluster="firm")
    boot, used = fit.bootstrap(100, scheme=scheme), frame.loc[fit.residuals.index]

    def refit(i):
        rows = used.assign(**{y: boot.resample_response(i)})
        return jaxreg.fit(formula, rows, loss=loss, frequency=boot.resample_weights(i)).coef

    assert not boot.failures
    assert not boot.thin_terms
    assert_replicates_match(boot, refit)
    if "cluster" in scheme:
        assert_allclose(boot.se, fit.se, 0.25)
        assert_allclose(boot.conf_int(0.8, "studentized"), fit.conf_int(0.8), atol=fit.se.max())


def test_a_bootstrap_predicts_with_the_effects():
    frame = panel()
    absorbed, dummies = (
        jaxreg.fit(formula, frame)
        .bootstrap(200, scheme="wild")
        .predict(frame[::50], method="percentile")
        for formula in ("real ~ x | firm + year", "real ~ x + C(firm) + C(year)")
    )
    assert_allclose(absorbed, dummies, atol=5e-3)


def test_a_short_binary_panel_says_that_it_is_biased():
    with pytest.warns(jaxreg.JaxregWarning, match="biased away from zero, by roughly 14%"):
        fit = jaxreg.fit("event ~ x | firm", panel(), loss="logistic")
    assert "incidental" in fit.summary()
    assert "incidental" not in jaxreg.fit("event ~ x | year", panel(), loss="logistic").summary()
    assert "incidental" not in jaxreg.fit("count ~ x | firm", panel(), loss="poisson").summary()


def test_the_summary_counts_the_levels_and_the_rows_left_out():
    frame = panel()[7:].copy()
    frame.loc[frame.firm == 5, "count"] = 0
    fit = jaxreg.fit("count ~ x | firm + year", frame, loss="poisson")
    text = " ".join(fit.summary().split())
    assert "1 left out for being alone in an absorbed level; 8 left out for an infinite" in text
    assert "firm (78 levels), year (8 levels)" in text
    assert_array_equal(fit.predict(frame).isna(), frame.firm.isin([0, 5]))


def test_two_very_large_factors_are_refused_with_the_limit():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(7000, size=(80_000, 2)), columns=["worker", "firm"])
    frame["x"], frame["y"] = random.standard_normal((2, len(frame)))
    with pytest.raises(
        jaxreg.DataError, match=r"limit of 5,000. The term '\w+' has [67],\d+ levels"
    ):
        jaxreg.fit("y ~ x | worker + firm", frame)
    with pytest.raises(jaxreg.OptionError, match="path cannot have absorbed"):
        jaxreg.path("y ~ x | worker", frame)


def test_levels_that_the_fit_cannot_compare_have_no_prediction(tmp_path):
    frame = panel().eval("year = year + 100 * (firm % 2)")
    fit = jaxreg.fit("real ~ x | firm + year", frame)
    fit.save(tmp_path / "model.json")
    new = pd.DataFrame({"x": 0.0, "firm": [0, 1, 0, 999], "year": [2001, 2101, 2101, 2001]})
    for model in fit, jaxreg.load(tmp_path / "model.json"):
        with pytest.warns(jaxreg.JaxregWarning) as caught:
            assert model.predict(new).isna().tolist() == [False, False, True, True]
        assert "'firm': 999" in str(caught[0].message)
        assert "does not determine" in str(caught[1].message)


@pytest.mark.parametrize("others", ["pair", "pair + year", "half:year"])
def test_the_order_of_the_factors_changes_no_clustered_error(others):
    frame = panel().eval("pair = firm // 2").eval("half = firm // 8")
    for cluster in "firm", "half":
        first, second = (
            jaxreg.fit(f"real ~ x | {effects}", frame, cluster=cluster).se
            for effects in (f"firm + {others}", f"{others} + firm")
        )
        assert_allclose(first, second, 1e-9)


def test_rows_that_two_factors_together_predict_perfectly_change_no_term():
    frame = panel()
    # These rows alone join two new firms, in new years, to the rest, and they have no events.
    apart = panel(2, seed=1).eval("firm = firm + 100").eval("year = year + 100")
    apart["count"] += 1
    bridge = apart.iloc[[0, 8]].assign(year=2001, count=0)
    formula, options = "count ~ x + z | firm + year", {"loss": "poisson", "cov_type": "classical"}
    expected = jaxreg.fit(formula, pd.concat([frame, apart]), **options)
    with pytest.warns(jaxreg.JaxregWarning, match="together predict"):
        fit = jaxreg.fit(formula, pd.concat([frame, apart, bridge]), **options)
    assert_within(fit.coef, expected.coef, expected.se, 1e-5)
    assert_allclose(fit.se, expected.se, 1e-5)


def test_a_date_like_number_is_dropped_only_if_the_effects_explain_it():
    frame = panel().eval("day = 20240600 + year % 100").eval("half = firm % 2")
    assert jaxreg.fit("real ~ x + day | firm + year", frame).coef.isna().tolist() == [False, True]
    with pytest.raises(jaxreg.DataError, match="Subtract a typical value"):
        jaxreg.fit("real ~ C(half):day | firm", frame)
