import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, design, quietly, table


def test_arrays_and_formulas_get_statsmodels_effects():
    data = table()
    expected = sm.Logit(data["event"], design(data)).fit(disp=0, tol=1e-12).get_margeff()
    X = design(data)[:, 1:]
    for given in (
        (f"event {ABC}", data),
        ("event ~ center(a) + b + c", pl.from_pandas(data)),
        (scipy.sparse.csr_array(X), data["event"].to_numpy()),
    ):
        found = jaxreg.fit(*given, loss="logistic").margins()
        assert_allclose(found["estimate"], expected.margeff, rtol=1e-6)
        assert_allclose(found["se"], expected.margeff_se, rtol=1e-6)


@pytest.mark.parametrize("terms", ["a + band", "a * band"])
@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_a_level_is_compared_with_the_baseline_on_every_row(loss, terms):
    data = table()
    fit = jaxreg.fit(f"event ~ {terms}", data, loss=loss, frequency="times")
    mean = {"squared": np.positive, "poisson": np.exp, "logistic": scipy.special.expit}[loss]
    low, top = (fit.design(data.assign(band=level)).to_numpy() for level in ("low", "top"))

    def effect(coef):
        return np.average(mean(top @ coef) - mean(low @ coef), weights=data["times"])

    coef, steps = fit.coef.to_numpy(), 1e-6 * np.eye(len(fit.terms))
    slopes = np.array([effect(coef + step) - effect(coef - step) for step in steps]) / 2e-6
    expected = effect(coef), np.sqrt(slopes @ fit.cov @ slopes)
    for rows in (None, data):
        assert_allclose(fit.margins(rows).loc["band[top]"][:2], expected, rtol=1e-6)
    if loss == "poisson":
        boot = fit.bootstrap(100)
        spread = np.std([effect(coef) for coef in boot.replicates.to_numpy()], ddof=1)
        assert_allclose(boot.margins()["se"]["band[top]"], spread, rtol=1e-4)


def test_steps_and_flags_add_nothing_to_a_slope_however_small_they_are():
    data = table().assign(x=lambda d: d["count"] * 1000.0)
    data["y"] = np.log1p(data.x) + 1e-4 * (data.x > 1000) + (data.x == 0) + 1e-5 * data.real
    fit = jaxreg.fit("y ~ log1p(x) + I(x > 1000) + I(x == 0)", data)
    expected = np.array([fit.coef["log1p(x)"], fit.se["log1p(x)"]]) * np.mean(1 / (1 + data.x))
    assert_allclose(fit.margins().loc["x"][:2], expected, rtol=1e-6)


@quietly
@pytest.mark.parametrize(
    ("terms", "label", "why"),
    [
        ("sqrt(count)", "count", "no finite slope at 0"),
        ("I(count > 1)", "count", "only in steps"),
        ("c + twice", "c", "collinear"),
        ("c + twice + band", "c", "collinear"),
        ("band * C(times)", "band[top]", "combination of levels"),
    ],
)
def test_an_effect_that_does_not_exist_is_nan_with_the_reason(terms, label, why):
    data = table().assign(twice=lambda x: 2 * x.c).query("band != 'top' or times != 3")
    fit = jaxreg.fit(f"real ~ a + {terms}", data)
    with pytest.warns(jaxreg.JaxregWarning, match=why):
        found = fit.margins()
    assert found.loc[label].isna().all() and found.loc["a"].notna().all()


def test_linear_effects_are_the_coefficients_live_and_loaded(tmp_path):
    data = table().assign(flag=lambda x: x.times > 1)
    data["day"] = pd.Timestamp("2024-01-31") + pd.to_timedelta(data["count"] % 2, "D")
    data["band"] = pd.Categorical(data["band"], ["top", "mid", "low"], ordered=True)
    fit = jaxreg.fit("real ~ a + flag + band + C(day) | firm", data, cluster="firm")
    fit.save(tmp_path / "model.json")
    loaded, expected = (
        jaxreg.load(tmp_path / "model.json"),
        fit.table().drop(columns=["t", "p_value"]),
    )
    for found in (fit.margins(), loaded.margins(data), loaded.margins(data.iloc[0])):
        assert_allclose(found, expected, rtol=1e-6)
    assert_allclose(loaded.anova(), fit.anova())


@pytest.mark.parametrize(
    ("terms", "constraint", "label", "sign"),
    [
        ("shift", "shift >= 0", "shift", 1),
        ("shift", "shift <= 0", "shift", -1),
        ("I(1 / w) as v", "v >= 0", "w", -1),
        ("band", "band[T.mid] <= 0", "band[mid]", -1),
    ],
)
def test_a_margin_keeps_the_sign_that_a_constraint_gives_it(terms, constraint, label, sign):
    fit = jaxreg.fit(f"event ~ a + {terms}", table(), loss="logistic", constraints=constraint)
    for source in (fit, fit.bootstrap(200)):
        ends = sign * source.margins().loc[label, ["lower", "upper"]]
        assert ends.min() == 0 < ends.max()
