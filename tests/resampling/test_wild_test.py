import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, SHARED, design, needs_shared, table


def wald(X, y, groups, tested, values):
    bread = np.linalg.inv(X.T @ X)
    coef = bread @ X.T @ y
    sums = pd.DataFrame(X * (y - X @ coef)[:, None]).groupby(groups).sum().to_numpy()
    gap, cov = coef[tested] - values, (bread @ sums.T @ sums @ bread)[np.ix_(tested, tested)]
    return gap @ np.linalg.solve(cov, gap)


@pytest.mark.parametrize("n_clusters", [10, 125, None])
def test_least_squares_gets_the_restricted_wild_bootstrap_t(n_clusters):
    data = table()
    groups = np.arange(250) % (n_clusters or 250)
    X, y, tested, values = design(data), data["real"].to_numpy(), [1, 2], np.array([0.4, 0.22])
    fit = jaxreg.fit(f"real {ABC}", data, cluster=n_clusters and groups)
    boot = fit.bootstrap(60, seed=3, scheme="wild_cluster" if n_clusters else "wild")
    fixed, free = X[:, tested] @ values, X[:, [0, 3]]
    null = fixed + free @ np.linalg.lstsq(free, y - fixed)[0]
    drawn = []
    for i in range(60):
        weights = (boot.resample_response(i) - fit.predict()) / fit.residuals
        weights = weights.to_numpy() if n_clusters else np.sign(weights.to_numpy())
        drawn.append(wald(X, null + weights * (y - null), groups, tested, values))
    observed, found = wald(X, y, groups, tested, values), boot.test("a == 0.4", "b == 0.22")
    assert_allclose(found.statistic, observed, rtol=1e-8)
    assert 0.05 < found.p_value == (1 + np.sum(np.array(drawn) >= observed)) / 61 < 0.95


def test_frequencies_are_tested_as_their_rows_would_be():
    rows = (table()[["event", "a", "c"]] > [0, 3, 40]) * 1
    grouped = rows.value_counts().reset_index()
    fits = (
        jaxreg.fit("event ~ a + c", rows),
        jaxreg.fit("event ~ a + c", grouped, frequency="count"),
    )
    one, other = (fit.bootstrap(4000).test("a == 0") for fit in fits)
    assert_allclose(other.statistic, one.statistic, rtol=1e-6)
    assert abs(other.p_value - one.p_value) < 4 * np.sqrt(2 * one.p_value / 4000)


@needs_shared
def test_grunfeld_gets_the_p_value_of_wildboottest():
    """Its version 0.3.2 gave 0.0247 and 0.0252, from 99,999 replicates each with Webb weights."""
    data = pd.read_csv(SHARED / "real/grunfeld.csv")
    fit = jaxreg.fit("invest ~ value + capital + firm + C(year)", data, cluster="firm")
    found = fit.bootstrap(20_000, scheme="wild_cluster").test("capital == 0")
    assert abs(found.p_value - 0.025) < 3 * np.sqrt(0.025 / 20_000)
