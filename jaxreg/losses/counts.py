"""The built-in likelihoods of counts that estimate a shape or a share of excess zeros."""

import functools

import jax
import jax.numpy as jnp

from jaxreg.losses import samplers
from jaxreg.losses.declaring import loss, named
from jaxreg.losses.definition import Loss, RowFunction
from jaxreg.losses.likelihoods import known_negative_binomial
from jaxreg.losses.special import SHIFT, log_gamma, log_rising, softplus
from jaxreg.runtime.backend import Array

_counts = functools.partial(
    loss, link="log", y_range=(0, None), y_columns=1, likelihood=True, pure=True
)


def _poisson(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta + log_gamma(y + 1)


def _negative_binomial(eta: Array, y: Array, log_shape: Array) -> Array:
    shape = jnp.exp(log_shape)
    rising = log_rising(shape, y) + y * jnp.log1p(SHIFT / shape)
    return (shape + y) * softplus(eta - log_shape) - y * eta + log_gamma(y + 1) - rising


def _draw_poisson(key: Array, eta: Array) -> Array:
    return samplers.count(key, jnp.exp(eta))


def _draw_negative_binomial(key: Array, eta: Array, log_shape: Array) -> Array:
    return samplers.negative_binomial(key, jnp.exp(eta), 1.0, jnp.exp(log_shape))


def _start(y: Array) -> dict[str, Array]:
    return {"eta": jnp.log(y.mean()), "zero": -1.0, "log_shape": 0.0}


@named
def negative_binomial(shape: float | None = None) -> Loss:
    """Counts with a log link and a variance of `mean + mean**2 / shape`.

    Unless `shape` is given, its log is a further predictor.
    """
    if shape is not None:
        return known_negative_binomial(shape)
    return _counts(
        _negative_binomial, predictors="log_shape", start=_start, sampler=_draw_negative_binomial
    )


@functools.cache
def _zero_inflated(counted: RowFunction, draw: RowFunction, *further: str) -> Loss:
    """With the chance `sigmoid(zero)` the outcome is 0, and otherwise it is a count."""

    def function(eta: Array, y: Array, zero: Array, **others: Array) -> Array:
        own = counted(eta, y, **others)
        # For a 0 this is -log(exp(zero) + exp(-own)), from the greater of the two.
        is_excess = (y == 0) & (zero + own > 0)
        lesser = jnp.where(y == 0, jnp.where(is_excess, -zero - own, zero + own), -jnp.inf)
        return softplus(zero) + jnp.where(is_excess, -zero, own) - jnp.log1p(jnp.exp(lesser))

    def mean(eta: Array, zero: Array) -> Array:
        return jnp.exp(eta - softplus(zero))

    def sampler(key: Array, eta: Array, zero: Array, **others: Array) -> Array:
        of_zero, of_count = jax.random.split(key)
        is_excess = jax.random.bernoulli(of_zero, jax.nn.sigmoid(zero))
        return jnp.where(is_excess, 0, draw(of_count, eta, **others))

    predictors = {"zero": "logit"} | dict.fromkeys(further, "log")
    return _counts(function, predictors=predictors, mean=mean, start=_start, sampler=sampler)


@named
def zero_inflated_poisson() -> Loss:
    """Poisson counts with excess zeros, whose log odds are the predictor `zero`."""
    return _zero_inflated(_poisson, _draw_poisson)


@named
def zero_inflated_negative_binomial() -> Loss:
    """Negative binomial counts with excess zeros: the predictors are `zero` and `log_shape`."""
    return _zero_inflated(_negative_binomial, _draw_negative_binomial, "log_shape")
