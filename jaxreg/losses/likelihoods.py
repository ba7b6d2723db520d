"""The built-in exponential families, each a negative log-likelihood less its constants."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

from jaxreg.backend import Array
from jaxreg.errors import check_between, check_choice
from jaxreg.losses import densities
from jaxreg.losses.definition import POSITIVE, Loss, RowFunction

COUNTS = (0.0, math.inf)


def _family(function: RowFunction, name: str, mean: RowFunction, **facts: Any) -> Loss:
    facts = {"arguments": facts.get("settings", {}), **facts}
    return Loss(function, name, mean, likelihood=True, exponential_family=True, **facts)


def _squared(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2


def squared() -> Loss:
    """Least squares: `(y - eta)**2`."""
    return _family(
        _squared, "squared", jnp.positive, free_dispersion=True, density=densities.NORMAL
    )


def _logistic(eta: Array, y: Array) -> Array:
    # One test picks both branches, so the derivatives are right at 0 and exact in both tails.
    high = eta > 0
    return jnp.log1p(jnp.exp(jnp.where(high, -eta, eta))) + jnp.where(high, 1 - y, -y) * eta


def logistic() -> Loss:
    """Logistic regression, for events or for proportions with their trials as `weights`."""
    facts = {"y_range": (0.0, 1.0), "binary": True, "density": densities.BINOMIAL}
    return _family(_logistic, "logistic", jax.nn.sigmoid, link="logit", **facts)


def _probit(eta: Array, y: Array) -> Array:
    high = eta > 0
    size, against = jnp.where(high, eta, -eta), jnp.where(high, 1 - y, y)
    # Far out, the derivatives of log_ndtr lose their digits, and its series does not.
    near, far = jnp.where(size < 50, size, 0), jnp.where(size < 50, 50, size)
    series = far**2 / 2 + jnp.log(far * math.sqrt(2 * math.pi)) + far**-2 - 2.5 * far**-4
    unlikely = jnp.where(size < 50, -log_ndtr(-near), series)
    return against * unlikely - (1 - against) * jnp.log1p(-jnp.exp(-unlikely))


def probit() -> Loss:
    """Probit regression, for events or for proportions with their trials as `weights`."""
    facts = {"y_range": (0.0, 1.0), "binary": True, "density": densities.BINOMIAL}
    return _family(_probit, "probit", ndtr, **facts)


def _poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def poisson() -> Loss:
    """Counts, with a log link."""
    facts = {"y_range": COUNTS, "density": densities.POISSON}
    return _family(_poisson, "poisson", jnp.exp, link="log", **facts)


def _gamma_log(eta: Array, y: Array) -> Array:
    return y * jnp.exp(-eta) + eta


def _gamma_inverse(eta: Array, y: Array) -> Array:
    return y * eta - jnp.log(eta)


def gamma(link: str = "log") -> Loss:
    """Positive amounts, with a "log" or an "inverse" link."""
    check_choice("link", link, ("log", "inverse"))
    function, mean = (_gamma_log, jnp.exp) if link == "log" else (_gamma_inverse, jnp.reciprocal)
    facts = {"y_range": POSITIVE, "free_dispersion": True, "density": densities.GAMMA}
    return _family(function, "gamma", mean, link=link, arguments={"link": link}, **facts)


def _tweedie(eta: Array, y: Array, power: Array) -> Array:
    claims = y * jnp.exp((1 - power) * jnp.where(y > 0, eta, 0)) / (power - 1)
    return claims + jnp.exp((2 - power) * eta) / (2 - power)


def tweedie(power: float = 1.5) -> Loss:
    """Amounts with exact zeros, with a log link and a variance of `mean**power`, 1 < power < 2."""
    settings = {"power": check_between("power", power, 1, 2)}
    facts = {"y_range": COUNTS, "free_dispersion": True, "density": densities.TWEEDIE}
    return _family(_tweedie, "tweedie", jnp.exp, link="log", settings=settings, **facts)


def _negative_binomial(eta: Array, y: Array, shape: Array) -> Array:
    return (y + shape) * _logistic(eta - jnp.log(shape), y / (y + shape))


def negative_binomial(shape: float = 1.0) -> Loss:
    """Counts with a log link and a variance of `mean + mean**2 / shape`."""
    settings = {"shape": check_between("shape", shape, 0, np.inf)}
    facts = {"y_range": COUNTS, "density": densities.NEGATIVE_BINOMIAL, "settings": settings}
    return _family(_negative_binomial, "negative_binomial", jnp.exp, link="log", **facts)
