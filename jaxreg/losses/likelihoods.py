"""The built-in exponential families, each a negative log-likelihood less its constants."""

import functools

import jax.numpy as jnp

from jaxreg.errors import check_choice
from jaxreg.losses import logliks, samplers
from jaxreg.losses.declaring import POSITIVE, check_setting, loss, named
from jaxreg.losses.definition import Loss
from jaxreg.losses.special import log_normal_cdf
from jaxreg.runtime.backend import Array

_family = functools.partial(loss, exponential_family=True, regular=True, pure=True, y_columns=1)
_events = functools.partial(_family, y_range=(0, 1), binary=True, sampler=samplers.binomial)
_counts = functools.partial(_family, link="log", y_range=(0, None))


def _squared(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2


@named
def squared() -> Loss:
    """Least squares: `(y - eta)**2`."""
    return _family(_squared, squared=True, loglik=logliks.normal, sampler=samplers.normal)


def _logistic(eta: Array, y: Array) -> Array:
    # One test picks both branches, so the derivatives are right at 0 and exact in both tails.
    high = eta > 0
    return jnp.log1p(jnp.exp(jnp.where(high, -eta, eta))) + jnp.where(high, 1 - y, -y) * eta


@named
def logistic() -> Loss:
    """Logistic regression, for events or for proportions with their trials as `weights`."""
    return _events(_logistic, link="logit", canonical=True, loglik=logliks.binomial)


@named
def quasibinomial() -> Loss:
    """The logistic loss with a free dispersion, for proportions that vary more than trials do."""
    return _events(_logistic, link="logit", canonical=True, free_dispersion=True)


def _probit(eta: Array, y: Array) -> Array:
    high = eta > 0
    size, against = jnp.where(high, eta, -eta), jnp.where(high, 1 - y, y)
    unlikely = -log_normal_cdf(-size)
    return against * unlikely - (1 - against) * jnp.log1p(-jnp.exp(-unlikely))


@named
def probit() -> Loss:
    """Probit regression, for events or for proportions with their trials as `weights`."""
    return _events(_probit, link="probit", loglik=logliks.binomial)


def _poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


@named
def poisson() -> Loss:
    """Counts, with a log link."""
    return _counts(_poisson, canonical=True, loglik=logliks.poisson, sampler=samplers.poisson)


@named
def quasipoisson() -> Loss:
    """The Poisson loss with a free dispersion, for amounts and for overdispersed counts."""
    return _counts(_poisson, canonical=True, free_dispersion=True, sampler=samplers.poisson)


def _gamma_log(eta: Array, y: Array) -> Array:
    return y * jnp.exp(-eta) + eta


def _gamma_inverse(eta: Array, y: Array) -> Array:
    return y * eta - jnp.log(eta)


@named
def gamma(link: str = "log") -> Loss:
    """Positive amounts, with a "log" or an "inverse" link."""
    check_choice("link", link, ("log", "inverse"))
    amounts = {"y_range": POSITIVE, "free_dispersion": True, "loglik": logliks.gamma}
    function = _gamma_log if link == "log" else _gamma_inverse
    return _family(function, link=link, regular=link == "log", sampler=samplers.gamma, **amounts)


def _tweedie(eta: Array, y: Array, power: Array) -> Array:
    claims = y * jnp.exp((1 - power) * jnp.where(y > 0, eta, 0)) / (power - 1)
    return claims + jnp.exp((2 - power) * eta) / (2 - power)


@named
def tweedie(power: float = 1.5) -> Loss:
    """Amounts with exact zeros, with a log link and a variance of `mean**power`, 1 < power < 2."""
    settings = {"power": check_setting("power", power, 1, 2)}
    return _counts(_tweedie, free_dispersion=True, sampler=samplers.tweedie, settings=settings)


def _negative_binomial(eta: Array, y: Array, shape: Array) -> Array:
    return (y + shape) * _logistic(eta - jnp.log(shape), y / (y + shape))


def known_negative_binomial(shape: float) -> Loss:
    """With its shape given, it is an exponential family."""
    settings = {"shape": check_setting("shape", shape, 0)}
    traits = {"loglik": logliks.negative_binomial, "sampler": samplers.negative_binomial}
    return _counts(_negative_binomial, settings=settings, **traits)
