import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, design, quietly, table

FORMULA = f"real {ABC}"


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_a_joint_test_is_statsmodels_f_test(cov_type):
    data = table()
    other = sm.OLS(data["real"], design(data)).fit(
        cov_type=cov_type.replace("classical", "nonrobust")
    )
    expected = other.f_test(([[0, 1, -2, 0], [0, 0, 0, 1]], [0, -0.03]))
    found = jaxreg.fit(FORMULA, data, cov_type=cov_type).test("a == 2 * b", "c == -0.03")
    assert_allclose([found.statistic / 2, found.p_value], [expected.fvalue, expected.pvalue])


@pytest.mark.parametrize("cluster", [None, "year"])
def test_one_equation_has_the_p_value_of_the_table(cluster):
    fit = jaxreg.fit(f"count {ABC}", table(), loss="poisson", cluster=cluster)
    assert_allclose(fit.test("c == 0").p_value, fit.p_values["c"])
    assert_allclose(fit.anova()["p_value"], fit.p_values[1:])


def test_equations_that_others_or_the_constraints_imply_are_left_out():
    fit = jaxreg.fit(FORMULA, table())
    assert_allclose(fit.test("a == b == 0", "a == 0"), fit.test("a == b == 0"))
    tied = jaxreg.fit(FORMULA, table(), constraints=["a == b"])
    assert_allclose(tied.test("a == 0.3", "b == 0.3"), tied.test("a == 0.3"))
    for equations, message in ((["a == b"], "already impose"), (["a == b + 1"], "contradict")):
        with pytest.raises(jaxreg.OptionError, match=message):
            tied.test(*equations)


@pytest.mark.parametrize(
    ("equations", "options", "message"),
    [
        ([], {}, "as text"),
        (["a >= 0"], {}, "is an equation"),
        (["d == 0"], {}, "Hypothesis 'd == 0'"),
        (["a == 0", "a == 1"], {}, "contradict"),
        (["a == 0"], {"penalty": jaxreg.ridge(1)}, "penalty"),
        (["a == 0"], {"constraints": ["b <= 0"]}, "constraint is near"),
    ],
)
def test_what_cannot_be_tested_is_refused(equations, options, message):
    with pytest.raises(jaxreg.OptionError, match=message):
        jaxreg.fit(FORMULA, table(), **options).test(*equations)


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_tied_levels_are_tested_as_one(test):
    data, tie = table(), ["band[T.mid] == band[T.top]"]
    tied = jaxreg.fit("real ~ a + band", data, constraints=tie, cov_type="classical")
    merged = jaxreg.fit("real ~ a + I(band == 'low')", data, cov_type="classical")
    assert_allclose(tied.anova(test), merged.anova(test), rtol=1e-6)


@quietly
@pytest.mark.parametrize("test", ["wald", "lr"])
def test_empty_cells_in_two_interactions_leave_each_term_testable(test):
    data = table().assign(g=lambda x: x.firm % 3, h=lambda x: x.year % 2)
    data = data.query("not (band == 'low' and g == 0) and not (h == 0 and times == 1)")
    rest = "C(h) * C(times)"
    fit, null, main = (
        jaxreg.fit(f"real ~ {terms} + {rest}", data, cov_type="classical")
        for terms in ("band * C(g)", "C(g)", "band + C(g)")
    )
    found = fit.anova(test)
    assert "note" not in found
    assert_allclose(found["chi2"]["band"], (null.deviance - main.deviance) / fit.dispersion)


@quietly
@pytest.mark.parametrize("test", ["wald", "lr"])
@pytest.mark.parametrize(
    ("formula", "options", "term", "why"),
    [
        ("real ~ a + b + I(2 * a)", {}, "a", "take its place"),
        ("real ~ a + b + I(2 * a)", {}, "I(2 * a)", "collinear"),
        ("real ~ a + b", {"constraints": ["a == 1"]}, "a", "constraints fix"),
        ("I(0 * real + 1) ~ a", {}, "a", "constant"),
    ],
)
def test_a_term_without_a_test_says_why(formula, options, term, why, test):
    row = jaxreg.fit(formula, table(), **options).anova(test).loc[term]
    assert np.isnan(row["p_value"]) and why in row["note"]


def test_more_equations_than_clusters_have_no_p_value():
    fit = jaxreg.fit("real ~ a * C(firm)", table(), cluster="year", cov_type="CR1")
    assert fit.anova()["note"].str.contains("too few clusters").all()


def test_one_row_of_high_leverage_does_not_cost_a_spline_its_test():
    fit = jaxreg.fit("amount ~ a + b + bs(c, df=4)", table(), loss="gamma")
    assert fit.influence()["leverage"].max() > 0.5
    assert fit.anova()["p_value"].notna().all()


def test_maketables_takes_fits():
    maketables = pytest.importorskip("maketables")
    fits = [
        jaxreg.fit("real ~ a + band", table()),
        jaxreg.fit("real ~ a + b | firm + year", table(), cluster="firm"),
        jaxreg.fit("event ~ a", table(), loss="logistic"),
    ]
    made = maketables.ETable(fits, model_stats=["N", "r2", "ll", "aic", "se_type"])
    text = made.make(type="tex")
    for fit in fits:
        assert f"{fit.coef['a']:.3f}" in text and f"({fit.se['a']:.3f})" in text
    assert all(word in text for word in ("firm", "year", "250", "CR2", "event"))
