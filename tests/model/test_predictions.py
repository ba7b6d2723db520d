import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxreg
from jaxreg.losses import samplers
from tests.support import ABC, quietly, table


@quietly
def test_the_terms_add_up_to_eta_and_the_design_gives_them():
    data = table().set_axis(np.arange(250) * 2)
    data.loc[4, "a"] = np.nan
    fit = jaxreg.fit("count ~ a * band | year", data, loss="poisson", exposure="w")
    terms = fit.predict(data, "terms")
    assert terms.columns.tolist() == ["a", "band", "a:band", "year", "offset"]
    assert_allclose(terms.sum(axis=1, skipna=False), fit.predict(data, "linear"))
    assert_allclose(terms.iloc[:, :3].sum(axis=1, skipna=False), fit.design(data) @ fit.coef)
    assert fit.predict(kind="terms").equals(terms.dropna())


def test_an_interval_for_the_mean_is_that_of_eta_through_the_link():
    data = table()
    options = {"loss": "poisson", "cov_type": "classical", "exposure": data["w"].to_numpy()}
    fit = jaxreg.fit(f"count {ABC}", data, **options)
    X = fit.design()
    margin = stats.norm.ppf(0.95) * np.sqrt((X @ fit.cov * X).sum(axis=1))
    rates = np.exp([X @ fit.coef + side * margin for side in (0, -1, 1)]).T
    assert_allclose(fit.predict_interval(of="rate", level=0.9), rates)
    assert_allclose(fit.predict_interval(level=0.9), rates * data[["w"]].to_numpy())


@pytest.mark.parametrize("loss", ["poisson", "gamma", "logistic"])
def test_outcome_limits_are_quantiles_of_the_mixture_even_where_eta_is_unsure(loss):
    data, random = table(), np.random.default_rng(0)
    data["trials"] = 400 if loss == "logistic" else 1
    data["y"] = {
        "poisson": random.poisson(300, 250),
        "gamma": data["amount"],
        "logistic": random.binomial(400, 0.3, 250) / 400,
    }[loss]
    fit = jaxreg.fit(f"y {ABC}", data, loss=loss, weights="trials", cov_type="classical")
    new = data.head(2).assign(a=[3, 60])
    eta = fit.predict_interval(new, "linear")
    quantile = stats.t(fit.df.iloc[0]).ppf
    se = (eta["upper"] - eta["estimate"]).to_numpy() / quantile(0.975)
    grid = eta["estimate"].to_numpy() + np.outer(quantile((np.arange(4000) + 0.5) / 4000), se)
    cdf, unit = {
        "poisson": (stats.poisson(np.exp(grid)).cdf, 1),
        "gamma": (stats.gamma(1 / fit.dispersion, scale=np.exp(grid) * fit.dispersion).cdf, 0),
        "logistic": (
            lambda y: stats.binom.cdf((400 * y).round(), 400, stats.logistic.cdf(grid)),
            1 / 400,
        ),
    }[loss]
    found = fit.predict_interval(new, "outcome", 0.99)
    for share, limit in ((0.005, found["lower"].to_numpy()), (0.995, found["upper"].to_numpy())):
        assert (cdf(limit - unit).mean(axis=0) < share + 1e-4).all()
        assert (cdf(limit).mean(axis=0) > share - 1e-4).all()


def test_your_own_sampler_gives_simulated_limits():
    @jaxreg.loss(
        link="identity", exponential_family=True, free_dispersion=True, sampler=samplers.normal
    )
    def normal(eta, y):
        return (y - eta) ** 2 / 2

    data = table()
    own = jaxreg.fit(f"real {ABC}", data, loss=normal).predict_interval(data[:9], "outcome")
    assert_allclose(
        own, jaxreg.fit(f"real {ABC}", data).predict_interval(data[:9], "outcome"), atol=0.2
    )


@quietly
def test_weights_and_gaps_reach_the_outcomes_of_a_loaded_model(tmp_path):
    data = table()
    data.loc[0, "a"] = data.loc[1, "w"] = np.nan
    fit = jaxreg.fit("amount ~ a + band", data, loss="gamma", weights="w")
    fit.save(tmp_path / "model.json")
    loaded = jaxreg.load(tmp_path / "model.json")
    found = loaded.predict_interval(data, "outcome")
    assert found["upper"].isna().tolist() == [True] * 2 + [False] * 248
    assert_allclose(found[2:], fit.predict_interval(of="outcome"), rtol=1e-5)
    one = loaded.predict_interval(data.iloc[2], "outcome")
    assert_allclose(one, found[2:3], rtol=1e-5)
    heavier = loaded.predict_interval(data[2:], "outcome", weights=50)
    assert (heavier["upper"] < found["upper"][2:]).all()


def test_cooks_distance_is_that_of_leaving_out_one_occurrence():
    data = table()
    options = {"frequency": "times", "weights": "w", "cov_type": "classical"}
    fit = jaxreg.fit(f"real {ABC}", data, **options)
    fewer = data.assign(times=data["times"] - (data.index == 7))
    move = jaxreg.fit(f"real {ABC}", fewer, **options).coef - fit.coef
    expected = move @ np.linalg.solve(fit.cov, move) / 4
    assert_allclose(fit.influence()["cooks_distance"][7], expected, rtol=1e-6)
