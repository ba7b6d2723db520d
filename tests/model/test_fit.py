import dataclasses
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, ROOT, table


@pytest.mark.parametrize("kind", ["Fit", "Bootstrap"])
def test_a_result_shows_only_what_the_api_page_lists(kind):
    section = (ROOT / "docs/api.md").read_text().partition(f"## `{kind}`")[2].partition("\n## ")[0]
    listed = {
        name
        for row in re.findall(r"^\| (`.*?) \|", section, re.M)
        for name in re.findall(r"`(\w+)", row)
    }
    fit = jaxreg.fit("real" + ABC, table())
    result = fit if kind == "Fit" else fit.bootstrap(10)
    assert {name for name in dir(result) if not name.startswith("_")} == listed


def test_nothing_that_a_fit_gives_can_change_it():
    options = {"loss": "huber", "constraints": "a <= 0"}
    fit = jaxreg.fit("real ~ a + b | firm", table(), **options)
    before = fit.summary(), fit.predict(table())
    for values in (fit.coef, fit.se, fit.cov, fit.predict(), fit.absorbed["firm"], fit.free_coef):
        values.iloc[0] = 99
    fit.active.clear(), fit.settings.clear(), fit.absorbed.clear()
    fit.terms.name = fit.coef.index.name = "changed"
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    assert fit.summary() == before[0]
    assert fit.predict(table()).equals(before[1])


@pytest.mark.parametrize("alpha", [1e6, 0.3])
def test_a_ridge_spends_the_trace_of_its_hat_matrix(alpha):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((60, 30)), random.standard_normal(60)
    fit, Z = (
        jaxreg.fit(X, y, penalty=jaxreg.ridge(alpha), cov_type="classical"),
        np.c_[np.ones(60), X],
    )
    solver = np.linalg.solve(Z.T @ Z + 60 * alpha * np.diag(np.arange(31) > 0), Z.T)
    df = 60 - np.trace(Z @ solver)
    variance = np.sum((y - Z @ solver @ y) ** 2) / df
    assert_allclose([fit.df_resid, fit.dispersion], [df, variance])
    assert_allclose(fit.se, np.sqrt(variance * np.sum(solver**2, axis=1)))


def test_a_lasso_spends_one_degree_of_freedom_on_each_term_that_it_keeps():
    fit = jaxreg.fit("real ~ a + b + c + w + times", table(), penalty=jaxreg.lasso(0.2))
    assert 0 < (fit.coef == 0).sum() < 5
    assert fit.df_resid == 250 - np.count_nonzero(fit.coef)


@pytest.mark.parametrize("loss", ["poisson", lambda eta, y: jaxreg.losses.poisson()(eta, y)])
def test_a_poor_start_changes_no_estimate(loss):
    frame = table().eval("a = 50 + 10 * a")
    expected = jaxreg.fit("count ~ a + b", frame, loss=loss)
    for slope in (0.5, 1.0):
        found = jaxreg.fit("count ~ a + b", frame, loss=loss, start={"a": slope})
        assert (abs(found.coef - expected.coef) < 1e-5 * expected.se).all()


@pytest.mark.parametrize("cov_type", ["classical", "HC3"])
@pytest.mark.parametrize("y", ["I(0 * a + 3.1)", "I(0.1 + 0.7 * a)"])
def test_a_perfect_fit_has_no_tests_of_its_rounding_errors(y, cov_type):
    found = jaxreg.fit(f"{y} ~ a + b", table(), cov_type=cov_type).table()
    assert (found.se == 0).all()
    assert found.p_value.isna().all()
