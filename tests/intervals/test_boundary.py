import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxreg
from tests.support import ABC, design, table


def test_slack_constraints_give_the_ordinary_intervals():
    free = jaxreg.fit("real" + ABC, table())
    slack = jaxreg.fit("real" + ABC, table(), constraints=["b >= -1", "a <= 5"])
    assert_allclose(slack.table(), free.table(), 1e-6)
    assert_allclose(slack.bootstrap(500).conf_int(), free.bootstrap(500).conf_int(), 1e-2)


def test_on_the_boundary_intervals_are_feasible_and_there_are_no_p_values():
    fit = jaxreg.fit("real" + ABC, table(), constraints=["0 <= a <= 0.3", "c >= 0"])
    boot = fit.bootstrap(500)
    for result in (fit, boot):
        limits = result.conf_int()
        assert 0 <= limits.lower["a"] < limits.upper["a"] <= 0.3
        assert limits.lower["c"] == fit.coef["c"] == 0 < limits.upper["c"]
        assert result.p_values.isna().all()
    with pytest.warns(jaxreg.JaxregWarning, match="cover far less"):
        boot.conf_int(method="percentile")


def test_intervals_cover_when_many_constraints_bind():
    """A small cell of the coverage study, where each chain's bias adds up in the intercept."""
    hits = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        X, y = 2 + random.standard_normal((200, 9)), random.standard_normal(200)
        chains = [jaxreg.decaying(f"x{{{j}..{j + 2}}}") for j in (0, 3, 6)]
        limits = jaxreg.fit(X, y, constraints=chains).conf_int()
        hits.append((limits.lower <= 0) & (limits.upper >= 0))
    assert np.mean(hits, axis=0).min() >= 0.93


def test_the_test_of_one_bound_is_the_one_sided_t_test():
    frame = table()
    fit = jaxreg.fit("real" + ABC, frame, constraints=["c >= 0", "b >= 0"])
    free = sm.OLS(frame.real, design(frame)).fit()
    tests = fit.constraint_tests()
    expected = stats.t.cdf(free.params.iloc[3] / fit.se["c"], fit.df["c"])
    assert tests.p_value["c >= 0"] == pytest.approx(expected, 1e-6)
    assert list(tests.rejected) == [True, False]
    assert_allclose(fit.free_coef, free.params)
    assert "Rejected: c >= 0" in fit.summary()
    assert "Binding: c >= 0" in fit.summary()


def test_an_equality_gives_the_errors_of_the_reduced_model():
    fit = jaxreg.fit("real" + ABC, table(), constraints="a == b")
    reduced = jaxreg.fit("real ~ I(a + b) + c", table())
    assert fit.coef["a"] == fit.coef["b"]
    assert_allclose(fit.table().drop("b"), reduced.table(), 1e-6)
