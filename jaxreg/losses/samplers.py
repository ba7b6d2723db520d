"""Draws from the built-in families. Each variance is `dispersion` times the variance function."""

import jax
import jax.numpy as jnp

from jaxreg.runtime.backend import Array


def normal(key: Array, mean: Array, dispersion: Array) -> Array:
    return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape)


def binomial(key: Array, mean: Array, dispersion: Array) -> Array:
    """The share of events in the whole number of trials that is nearest to `1 / dispersion`."""
    trials = jnp.maximum(jnp.round(1 / dispersion), 1)
    return jax.random.binomial(key, trials, mean) / trials


def poisson(key: Array, mean: Array, dispersion: Array) -> Array:
    return dispersion * jax.random.poisson(key, mean / dispersion)


def gamma(key: Array, mean: Array, dispersion: Array) -> Array:
    return mean * dispersion * jax.random.gamma(key, 1 / dispersion, mean.shape)


def tweedie(key: Array, mean: Array, dispersion: Array, power: Array) -> Array:
    """The sum of a Poisson number of gamma claims."""
    of_count, of_size = jax.random.split(key)
    claims = jax.random.poisson(of_count, mean ** (2 - power) / (dispersion * (2 - power)))
    total = jax.random.gamma(of_size, jnp.maximum(claims, 1) * (2 - power) / (power - 1))
    return jnp.where(claims > 0, total, 0) * dispersion * (power - 1) * mean ** (power - 1)


def negative_binomial(key: Array, mean: Array, dispersion: Array, shape: Array) -> Array:
    of_rate, of_count = jax.random.split(key)
    return poisson(of_count, gamma(of_rate, mean, dispersion / shape), dispersion)
