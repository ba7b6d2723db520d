import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, SHARED, design, needs_shared, shared_json, table

CASES = shared_json("models/reference.json", [])


def of_kind(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


def fit_case(case, cov_type="classical", **options):
    loss = case["options"]["family"].replace("linear", "squared")
    data = pd.read_csv(SHARED / "models" / case["file"])
    return jaxreg.fit(case["formula"], data, loss=loss, cov_type=cov_type, **options)


@needs_shared
@of_kind("newey_west")
def test_newey_west_errors_are_rs(case):
    fit = fit_case(case, "HAC", lags=case["options"]["lag"])
    assert_allclose(fit.cov.loc[case["terms"], case["terms"]], case["cov"], rtol=1e-8)


@needs_shared
@of_kind("type2_tests")
@pytest.mark.parametrize("test", ["wald", "lr"])
def test_type_two_tests_are_rs(case, test):
    expected = pd.DataFrame(case["results"]["tests"]).set_index("term")
    found = fit_case(case).anova(test).loc[expected.index]
    assert found["df"].tolist() == expected["df"].tolist()
    assert_allclose(found["chi2"], expected[test], rtol=1e-6)
    if case["options"]["family"] == "logistic":
        assert_allclose(found["p_value"], expected[f"{test}_p"], rtol=1e-4)
    elif test == "lr" or case["options"]["family"] == "linear":
        assert_allclose(found["p_value"], expected["f_p"], rtol=1e-4, atol=1e-300)


@needs_shared
@of_kind("marginal_effects")
def test_marginal_effects_are_rs(case):
    effects = case["results"]["effects"]
    labels = [f"{x['variable']}[{x['level']}]" if x["level"] else x["variable"] for x in effects]
    found = fit_case(case).margins()
    assert sorted(found.index) == sorted(labels)
    columns = ["estimate", "se"]
    assert_allclose(found.loc[labels, columns], pd.DataFrame(effects)[columns], rtol=1e-6)


@needs_shared
@of_kind("diagnostics")
def test_diagnostics_are_rs(case):
    fit, expected = fit_case(case), case["results"]
    for name, found in fit.influence().items():
        assert_allclose(found[: len(expected[name])], expected[name], rtol=1e-7)
    for end in ("lower", "upper"):
        if ends := expected.get(f"prediction_{end}"):
            assert_allclose(fit.predict_interval(of="outcome")[end][: len(ends)], ends, rtol=1e-8)


@pytest.mark.parametrize("loss", ["quasipoisson", "quasibinomial"])
def test_quasi_families_have_pearsons_dispersion(loss):
    data = table()
    data["y"] = data["amount"] if loss == "quasipoisson" else data["amount"] / (1 + data["amount"])
    family = sm.families.Poisson() if loss == "quasipoisson" else sm.families.Binomial()
    model = sm.GLM(data["y"], design(data), family, var_weights=data["w"])
    expected = model.fit(scale="X2", use_t=True, tol=1e-13)
    fit = jaxreg.fit(f"y {ABC}", data, loss=loss, weights="w", cov_type="classical")
    assert_allclose(fit.coef, expected.params, rtol=1e-7)
    assert_allclose(fit.se, expected.bse, rtol=1e-6)
    assert_allclose(fit.p_values, expected.pvalues, rtol=1e-5)
    assert_allclose([fit.dispersion, fit.deviance], [expected.scale, expected.deviance], rtol=1e-7)
    assert np.isnan(fit.aic)
