"""A user's likelihood that loses its digits on the way to a limit."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose

import jaxreg


@jaxreg.loss(predictors=("log_shape",), link="log", likelihood=True)
def negative_binomial(eta, y, log_shape):
    mean, k = jnp.exp(eta), jnp.exp(log_shape)
    choices = gammaln(y + k) - gammaln(k) - gammaln(y + 1)
    return -(choices + k * jnp.log(k / (k + mean)) + y * jnp.log(mean / (k + mean)))


@jaxreg.loss(predictors=("log_precision",), link="logit", likelihood=True)
def beta(eta, y, log_precision):
    a, b = (jnp.exp(log_precision) / (1 + jnp.exp(x)) for x in (-eta, eta))
    return gammaln(a) + gammaln(b) - gammaln(a + b) - (a - 1) * jnp.log(y) - (b - 1) * jnp.log1p(-y)


def test_a_textbook_negative_binomial_of_underdispersed_counts_is_the_poisson():
    for seed in range(60):
        random = np.random.default_rng(seed)
        x = random.normal(size=200)
        frame = pd.DataFrame({"x": x, "y": random.binomial(6, 1 / (1 + np.exp(-x / 2)))})
        poisson = smf.poisson("y ~ x", frame).fit(disp=False)
        with pytest.warns(jaxreg.JaxregWarning, match="log_shape runs to infinity"):
            fit = jaxreg.fit("y ~ x", frame, loss=negative_binomial)
        assert_allclose(fit.coef, [*poisson.params, np.inf], atol=1e-6)
        assert fit.loglik == pytest.approx(poisson.llf, abs=1e-3)


def test_a_true_minimum_at_a_noisy_precision_is_kept():
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    mean, precision = 1 / (1 + np.exp(-x / 2)), np.exp(16)
    frame = pd.DataFrame({"x": x, "y": random.beta(mean * precision, (1 - mean) * precision)})
    fit = jaxreg.fit("y ~ x", frame, loss=beta)
    assert_allclose(fit.coef, [0, 0.5, 16], atol=4 * fit.se.max())
    assert_allclose(fit.coef[:2], [0, 0.5], atol=1e-3)
