"""What a loss declares gives a user's own loss all that a built-in has."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose

import jaxreg
from tests.support import ABC, design, table


@jaxreg.loss(link="logit", y_range=(0, 1), binary=True, exponential_family=True, canonical=True)
def own_logistic(eta, y):
    return jnp.logaddexp(0, eta) - y * eta


def test_an_own_logistic_loss_has_firth_odds_ratios_labels_and_a_deviance():
    frame, options = table().eval("event = event + 1"), {"cov_type": "classical"}
    for penalty in (None, jaxreg.firth()):
        own, built_in = (
            jaxreg.fit("event" + ABC, frame, loss=loss, penalty=penalty, **options)
            for loss in (own_logistic, "logistic")
        )
        assert_allclose(own.odds_ratios(), built_in.odds_ratios(), 1e-6)
        assert_allclose(
            [own.deviance, own.null_deviance], [built_in.deviance, built_in.null_deviance]
        )
        assert own.classes == (1, 2)


def test_an_own_squared_loss_has_the_wild_bootstrap():
    own = jaxreg.loss(lambda eta, y: (y - eta) ** 2, squared=True)
    found, expected = (jaxreg.fit("real" + ABC, table(), loss=loss) for loss in (own, "squared"))
    assert found.r_squared == pytest.approx(expected.r_squared)
    assert_allclose(*(fit.bootstrap(20, scheme="wild").replicates for fit in (found, expected)))


def test_only_a_whole_likelihood_has_a_loglik():
    def partial(eta, y):
        return jnp.exp(eta) - y * eta

    frame, traits = table(), {"link": "log", "exponential_family": True}
    expected = sm.GLM(frame["count"], design(frame), sm.families.Poisson()).fit()
    whole = jaxreg.loss(lambda eta, y: partial(eta, y) + gammaln(y + 1), likelihood=True, **traits)
    without, with_constant = (
        jaxreg.fit("count" + ABC, frame, loss=loss)
        for loss in (jaxreg.loss(partial, **traits), whole)
    )
    assert np.isnan([without.loglik, without.aic]).all()
    assert "AIC" not in without.summary()
    assert with_constant.aic == pytest.approx(expected.aic)
    assert_allclose([without.deviance, with_constant.deviance], expected.deviance)


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"squared": True}, "squared=True"),
        ({"link": "log", "exponential_family": True, "canonical": True}, "curvature depends on y"),
        ({"link": "logit", "exponential_family": True}, "not least where the mean is y"),
        ({"link": "log", "mean": jnp.tanh}, "not the inverse"),
        ({"canonical": True}, "needs exponential_family"),
        ({"lnk": "log"}, "Did you mean 'link'"),
    ],
)
def test_a_false_trait_is_refused(traits, message):
    with pytest.raises(jaxreg.LossError, match=message):
        gamma = jaxreg.loss(lambda eta, y: y * jnp.exp(-eta) + eta, **traits)
        jaxreg.fit("amount" + ABC, table(), loss=gamma)


@pytest.mark.parametrize(
    "loss", [lambda eta, y: y**2, lambda eta, y: 0 * eta, lambda eta, y: (jnp.round(eta) - y) ** 2]
)
def test_a_loss_that_is_flat_in_eta_is_refused(loss):
    with pytest.raises(jaxreg.LossError, match="flat in eta"):
        jaxreg.fit("real" + ABC, table(), loss=loss)


@pytest.mark.parametrize("index", [2, -3, jnp.array([0, 2])])
def test_an_index_past_the_response_is_refused(index):
    with pytest.raises(jaxreg.LossError, match=r"2 columns, y\[0\] to y\[1\]"):
        jaxreg.fit("real + w" + ABC, table(), loss=lambda eta, y: (eta - y[index].sum()) ** 2)


def test_a_range_covers_every_response_column():
    loss = jaxreg.loss(lambda eta, y: y[0] * jnp.exp(eta) - y[1] * eta, y_range=(0, None))
    with pytest.raises(jaxreg.DataError, match="'real' must be at least 0"):
        jaxreg.fit("amount + real" + ABC, table(), loss=loss)


@pytest.mark.parametrize(
    ("y", "make", "setting"),
    [
        ("count", jaxreg.losses.negative_binomial, {"shape": 2.0}),
        ("real", jaxreg.losses.huber, {"scale": 2}),
    ],
)
def test_a_partial_of_a_built_in_is_that_built_in(y, make, setting, tmp_path):
    expected = jaxreg.fit(y + ABC, table(), loss=make(**setting))
    for given in (make(), make):
        jaxreg.fit(y + ABC, table(), loss=functools.partial(given, **setting)).save(tmp_path / "m")
        assert jaxreg.load(tmp_path / "m").summary() == expected.summary()


def test_a_new_value_of_an_own_setting_compiles_nothing(caplog, no_kept_programs):
    def linex(eta, y, a):
        return jnp.exp(a * (eta - y)) - a * (eta - y)

    def bootstrap(a):
        return jaxreg.fit("real" + ABC, table(), loss=functools.partial(linex, a=a)).bootstrap(20)

    first = bootstrap(0.3)
    with jax.log_compiles():
        second = bootstrap(0.2)
    assert "XLA compilation" not in caplog.text
    assert second.fit.settings == {"a": 0.2}
    assert second.fit.coef["Intercept"] != first.fit.coef["Intercept"]


def test_a_loss_may_branch_on_its_setting():
    def either(eta, y, tau):
        return (y - eta) ** 2 if tau == 0.5 else jaxreg.losses.expectile(np.float64(tau))(eta, y)

    for tau in (0.5, 0.8):
        found = jaxreg.fit("real" + ABC, table(), loss=functools.partial(either, tau=tau))
        expected = jaxreg.fit("real" + ABC, table(), loss=jaxreg.losses.expectile(tau))
        assert_allclose(found.coef, expected.coef, 1e-6)
