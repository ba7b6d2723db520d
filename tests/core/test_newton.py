import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

import jaxreg
from tests.support import ABC, assert_within, table


@pytest.mark.parametrize("rare_level", [False, True])
def test_a_large_fit_that_starts_on_a_part_of_the_rows_is_exact(rare_level):
    random = np.random.default_rng(0)
    X = random.standard_normal((40_000, 40)) + random.standard_normal((40_000, 1))
    if rare_level:
        X[:, 0] = np.arange(len(X)) % 1000 == 7
    y = random.random(len(X)) < expit(X @ random.normal(0, 0.1, 40))
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    fit = jaxreg.fit(X, y, loss="logistic")
    assert_within(fit.coef, expected.params, expected.bse, 1e-6)
    np.testing.assert_allclose(fit.se, expected.bse, 1e-6)


@pytest.mark.parametrize("start", [[5, 5, 5, 1], {"b": -20}])
def test_a_distant_start_reaches_the_same_minimum(start):
    best = jaxreg.fit("event" + ABC, table(), loss="logistic")
    found = jaxreg.fit("event" + ABC, table(), loss="logistic", start=start)
    assert_within(found.coef, best.coef, best.se, 1e-6)


def test_a_lasso_gives_exact_zeros_and_matches_scikit_learn():
    from sklearn.linear_model import ElasticNet

    random = np.random.default_rng(0)
    X = random.standard_normal((40, 60))
    y = X[:, :3] @ [3, -2, 1] + random.standard_normal(40)
    for penalty in (jaxreg.lasso(0.4), jaxreg.elastic_net(0.4, 0.7)):
        alpha = penalty.l1 / 2 + penalty.l2
        other = ElasticNet(alpha, l1_ratio=penalty.l1 / 2 / alpha, tol=1e-14, max_iter=10**5)
        found = jaxreg.fit(X, y, penalty=penalty).coef[1:]
        np.testing.assert_allclose(found, other.fit(X, y).coef_, 1e-6)
