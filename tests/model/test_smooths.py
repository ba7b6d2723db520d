"""Smooth and shrunk terms, and penalties on some terms, from the formula to a saved model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline

import jaxreg
from jaxreg import lasso, ridge
from tests.support import quietly, table


def policies(n=250, n_zones=12, seed=0):
    random = np.random.default_rng(seed)
    age, z = random.integers(18, 80, n), random.standard_normal(n)
    zone = np.r_[np.arange(n_zones), (n_zones * random.random(n - n_zones) ** 2).astype(int)]
    eta = np.sin(age / 12) + 0.3 * z + 0.5 * random.standard_normal(n_zones)[zone]
    columns = {
        "y": eta + 0.5 * random.standard_normal(n),
        "claims": random.poisson(np.exp(eta - 1)),
    }
    labels = {"zone": [f"z{k:03}" for k in zone], "fuel": random.choice(["gas", "oil"], n)}
    return pd.DataFrame({"age": age, "z": z, **columns, **labels})


def test_with_a_knot_at_each_value_a_smooth_is_scipys_smoothing_spline():
    random = np.random.default_rng(0)
    x = np.sort(random.lognormal(size=40))
    data = pd.DataFrame({"x": x, "y": np.log(x) + random.normal(0, 0.3, 40)})
    fit = jaxreg.fit("y ~ s(x, k=40, alpha=0.002)", data)
    spline, grid = make_smoothing_spline(x, data.y, lam=0.002 * 40), np.linspace(x[0], x[-1], 99)
    assert_allclose(fit.predict({"x": grid}), spline(grid), atol=1e-7)
    assert_allclose(fit.predict({"x": [x[-1] + 7]}), spline(x[-1]) + 7 * spline(x[-1], 1), 1e-6)
    assert fit.predict(data, "terms").iloc[:, 1].sum() == pytest.approx(0, abs=1e-10)


def test_units_names_of_levels_and_repeated_rows_change_no_prediction():
    data = policies().assign(times=np.arange(250) % 3 + 1)
    fit = jaxreg.fit("y ~ s(age) + shrunk(zone)", data, frequency="times", cov_type="HC3")
    other = data.assign(age=1e9 - 1e4 * data.age, zone=data.zone.str[::-1], y=1e-6 * data.y)
    repeated = jaxreg.fit(
        "y ~ s(age) + shrunk(zone)", other.loc[other.index.repeat(other.times)], cov_type="HC3"
    )
    assert_allclose(1e6 * repeated.predict_interval(other), fit.predict_interval(data), atol=1e-6)


@quietly
def test_codes_and_eliminated_levels_give_the_dense_answer(monkeypatch):
    data = policies(3000, 150)

    def figures():
        formula = "claims ~ age + z + fuel + s(age) + shrunk(zone)"
        fit = jaxreg.fit(formula, data, loss="poisson", cov_type="HC0")
        new = fit.predict_interval(data[:9].assign(zone=["new", *data.zone[1:9]]))
        return np.r_[fit.coef, fit.se, fit.strengths.edf, fit.anova().p_value, new.values.ravel()]

    structured = figures()
    monkeypatch.setattr("jaxreg.strategy.representation.STRUCTURE_PAYS", np.inf)
    assert_allclose(structured, figures(), atol=1e-4)
    assert np.isnan(structured[:200]).sum() == 2  # The smooth's line repeats age.


def test_a_shrunk_factor_may_have_more_levels_than_a_dense_matrix_could():
    random = np.random.default_rng(0)
    level = np.arange(90_000) // 3
    y = random.normal(0, 2, 30_000)[level] + random.standard_normal(90_000)
    fit = jaxreg.fit("y ~ shrunk(level)", {"y": y, "level": level})
    assert_allclose([fit.strengths.sd.item(), fit.dispersion], [2, 1], rtol=0.02)
    assert np.isfinite(fit.conf_int()).all(axis=None)


def test_a_level_without_claims_is_finite_and_a_new_one_is_zero_but_less_certain():
    data = policies()
    data.loc[data.zone == "z011", "claims"] = 0
    fit = jaxreg.fit("claims ~ shrunk(zone)", data, loss="poisson", cov_type="classical")
    assert -1 < fit.coef["shrunk(zone)[z011]"] < 0
    new = fit.predict_interval({"zone": ["never seen"]}, "linear").iloc[0]
    assert new.estimate == fit.coef["Intercept"]
    reach = 1.959964 * np.hypot(fit.se["Intercept"], fit.strengths.sd.item())
    assert new.upper - new.estimate == pytest.approx(reach)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_monotone_smooth_rises_everywhere_and_keeps_the_free_fits_strength(loss):
    data, ages = policies(), {"age": np.linspace(-50, 150, 2001)}
    free = jaxreg.fit("y ~ s(age)", data, loss=loss)
    held = jaxreg.fit(
        "y ~ s(age)", data, loss=loss, constraints=jaxreg.monotone("age", "decreasing")
    )
    assert np.diff(free.predict(ages)).max() > 1e-4
    assert np.diff(held.predict(ages)).max() < 1e-10 < np.ptp(held.predict(ages))
    assert_allclose(held.strengths.alpha, free.strengths.alpha, rtol=1e-3)
    assert np.isfinite(held.predict_interval(data[:5])).all(axis=None)


def test_cross_validation_follows_a_quantile_that_bends():
    random = np.random.default_rng(0)
    x, z = random.random((2, 500))
    data = {"x": x, "z": z, "y": 2 * np.sin(6 * x) + random.exponential(size=500)}
    fit = jaxreg.fit("y ~ s(x) + s(z)", data, loss=jaxreg.losses.quantile(0.25))
    assert np.std(fit.predict() - 2 * np.sin(6 * x)) < 0.1
    assert 4 < fit.strengths.edf["s(x)"] < 9
    assert "by 5-fold cross-validation" in fit.summary()


def test_replicates_keep_the_strengths_and_their_intervals_allow_for_the_bias():
    data = policies()
    fit = jaxreg.fit(f"y ~ s(age, knots={[18, 30, 45, 60, 79]}) + shrunk(zone)", data)
    boot, (a, b) = fit.bootstrap(200, seed=0), fit.strengths.alpha
    fixed = f"y ~ s(age, knots={[18, 30, 45, 60, 79]}, alpha={a!r}) + shrunk(zone, alpha={b!r})"
    refit = jaxreg.fit(fixed, data, weights=boot.resample_weights(0) + 1e-12)
    assert_allclose((boot.replicates.iloc[0] - refit.coef.to_numpy()) / fit.se, 0, atol=0.01)
    assert (boot.se > boot.replicates.std())[2:].all()
    assert (boot.conf_int().upper >= fit.conf_int().upper - 1e-9).all()
    assert "keeps the fit's strengths" in boot.summary()


def test_a_saved_model_answers_as_the_fit_does_and_shows_a_smooth_as_one_row(tmp_path):
    data = policies()
    fit = jaxreg.fit("claims ~ fuel + s(age) as a + a:fuel + shrunk(zone):z", data, loss="poisson")
    fit.save(tmp_path / "model.json")
    loaded, new = jaxreg.load(tmp_path / "model.json"), data[:9].assign(zone="new", age=99)
    assert loaded.summary() == fit.summary()
    assert "a[1]" not in fit.summary()
    assert list(loaded.strengths.index) == ["a", "a:fuel", "shrunk(zone):z"]
    assert loaded.edf == pytest.approx(2 + fit.strengths.edf.sum())
    assert_allclose(loaded.predict_interval(new), fit.predict_interval(new))
    assert_allclose(loaded.anova(), fit.anova())


def test_a_ridge_on_some_terms_has_the_bayesian_covariance_and_leaves_the_others_intervals(
    tmp_path,
):
    data = table()
    penalty = [ridge(0.5, terms="b"), ridge(30, terms=["c"])]
    fit = jaxreg.fit("real ~ a + b + c", data, penalty=penalty, cov_type="classical")
    X = np.c_[np.ones(250), data[["a", "b", "c"]]]
    inverse = np.linalg.inv(X.T @ X + 250 * np.diag([0, 0, 0.5, 30]))
    assert_allclose(fit.coef, inverse @ X.T @ data.real)
    assert_allclose(fit.cov, inverse * fit.dispersion)
    fit.save(tmp_path / "model.json")
    for each in (fit, fit.bootstrap(50), jaxreg.load(tmp_path / "model.json")):
        assert each.conf_int().lower.isna().tolist() == [False, False, True, True]
        assert each.p_values.isna().tolist() == [False, False, True, True]
    assert fit.anova().p_value.isna().tolist() == [False, True, True]
    with pytest.raises(jaxreg.OptionError, match="A penalty biases b"):
        fit.test("a == b")


def test_a_lasso_that_drops_a_confounder_leaves_the_interval_where_it_belongs():
    data = table()
    fit = jaxreg.fit("real ~ a + b + c", data, penalty=lasso(9, terms=["b"]))
    free = jaxreg.fit("real ~ a + b + c", data)
    assert fit.coef["b"] == 0
    assert fit.coef["a"] > free.coef["a"] + free.se["a"]
    assert fit.conf_int().loc["a"].mean() == pytest.approx(free.coef["a"])


def test_a_path_leaves_a_smooth_its_own_strength():
    data = policies()
    path = jaxreg.path("y ~ s(age) + z + zone", data, alphas=4, terms="zone")
    assert (path.coef.iloc[0].filter(like="zone") == 0).all()
    assert (path.coef.iloc[0].filter(regex=r"^z$|age") != 0).all()
    assert_allclose(path.fit(path.alphas[2]).coef, path.coef.iloc[2], atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "penalty", "message"),
    [
        ("y ~ scale(s(age))", None, "would lose its penalty"),
        ("y ~ z | shrunk(zone)", None, "would lose its penalty"),
        ("y ~ s(age):s(z)", None, "two penalties"),
        ("y ~ s(zone)", None, "For a factor, write shrunk"),
        ("y ~ s(age > 40)", None, "needs 3 distinct values"),
        ("y ~ s(age, k=100000)", None, "from 3 to 200"),
        ("y ~ s(age, knots=[20, 20, 40])", None, "differ from each other"),
        ("y ~ shrunk(zone, alpha=0)", None, "alpha must be a number above 0"),
        ("y ~ s(age)", ridge(1, terms="s(age)"), "a penalty of its own"),
        ("y ~ age", ridge(1, terms="agee"), "Did you mean 'age'"),
        ("y ~ age", ridge(1, terms="Intercept"), "never penalised"),
        ("y ~ age", [ridge(1), "lasso"], "or a list of those"),
    ],
)
def test_a_mistake_is_named(formula, penalty, message):
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.fit(formula, policies(), penalty=penalty)


@pytest.mark.parametrize("loss", ["squared", "normal"])
def test_simulated_rows_of_one_new_level_share_an_effect_of_the_fitted_spread(loss):
    fit = jaxreg.fit("y ~ z + shrunk(zone)", policies(), loss=loss)
    new = pd.DataFrame({"z": 0.0, "zone": [f"new{k // 2}" for k in range(400)]})
    drawn, sd = fit.bootstrap(400).simulate(new).to_numpy(), fit.strengths.sd.item()
    within = (drawn[:, ::2] - drawn[:, 1::2]).var() / 2
    between = (drawn[:, 1:-1:2] - drawn[:, 2::2]).var() / 2
    assert between - within == pytest.approx(sd**2, rel=0.05)
