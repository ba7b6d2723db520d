"""Draws from the built-in families, and their distribution functions where those are simple.

Each variance is `dispersion` times the variance function.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxreg.runtime.backend import Array

LARGE_RATE = 1e4
"""JAX draws counts in float32, which spoils large ones. From here a skewed normal is as good."""
SMALL_RATE = 20
"""Below this, adding up probabilities is faster than JAX's sampler: ten times at a rate of 1."""
MOST_SMALL = 100
"""Ends a sum that rounding leaves short of 1. A small rate exceeds it once in 1e35 draws."""


def normal(key: Array, mean: Array, dispersion: Array) -> Array:
    return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape)


def _trials(dispersion: Array) -> Array:
    return (1 / dispersion).round().clip(1)


def binomial(key: Array, mean: Array, dispersion: Array) -> Array:
    """The share of events in the whole number of trials that is nearest to `1 / dispersion`."""
    trials = _trials(dispersion)
    single = (jax.random.uniform(key, mean.shape, mean.dtype) < mean).astype(mean.dtype)
    return _where(trials == 1, single, lambda: jax.random.binomial(key, trials, mean) / trials)


def _where(is_quick: Array, quick: Array, slow: Callable[[], Array]) -> Array:
    """`jnp.where`, which calls `slow` only if some draw needs it.

    It is a loop of at most one turn, since under `vmap` a `lax.cond` runs both its branches.
    """

    def fill(_: object) -> tuple[Array, Array]:
        return jnp.array(False), jnp.where(is_quick, quick, slow().astype(quick.dtype))

    return jax.lax.while_loop(lambda state: state[0], fill, (~jnp.all(is_quick), quick))[1]


def count(key: Array, rate: Array) -> Array:
    """Poisson counts."""
    is_small = rate < SMALL_RATE
    small = _count_by_inversion(key, jnp.where(is_small, rate, 0))
    return _where(is_small, small, lambda: _large_count(key, rate))


def _count_by_inversion(key: Array, rate: Array) -> Array:
    """How many of the probabilities of 0, 1, 2, ... it takes to use up a uniform number."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, probability, left, found = state
        probability = probability * rate / k
        return k + 1, probability, left - probability, found + (left > 0)

    none = jnp.exp(-rate)
    left = jax.random.uniform(key, rate.shape, rate.dtype) - none
    first = jnp.ones((), rate.dtype), none, left, jnp.zeros_like(rate)
    return jax.lax.while_loop(lambda s: (s[2] > 0).any() & (s[0] <= MOST_SMALL), step, first)[3]


def _large_count(key: Array, rate: Array) -> Array:
    z = jax.random.normal(key, rate.shape)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    return jnp.where(rate < LARGE_RATE, jax.random.poisson(key, jnp.fmin(rate, LARGE_RATE)), large)


def poisson(key: Array, mean: Array, dispersion: Array) -> Array:
    return dispersion * count(key, mean / dispersion)


def gamma(key: Array, mean: Array, dispersion: Array) -> Array:
    return mean * dispersion * jax.random.gamma(key, 1 / dispersion, mean.shape)


def tweedie(key: Array, mean: Array, dispersion: Array, power: Array) -> Array:
    """The sum of a Poisson number of gamma claims."""
    of_count, of_size = jax.random.split(key)
    claims = count(of_count, mean ** (2 - power) / (dispersion * (2 - power)))
    total = jax.random.gamma(of_size, jnp.maximum(claims, 1) * (2 - power) / (power - 1))
    return jnp.where(claims > 0, total, 0) * dispersion * (power - 1) * mean ** (power - 1)


def negative_binomial(key: Array, mean: Array, dispersion: Array, shape: Array) -> Array:
    of_rate, of_count = jax.random.split(key)
    return poisson(of_count, gamma(of_rate, mean, dispersion / shape), dispersion)


class Distribution(NamedTuple):
    """A family of outcomes that are never negative, on the host."""

    cdf: Callable[..., np.ndarray]
    """Of a number of units, the mean, the dispersion and any settings."""
    unit: Callable[[np.ndarray], np.ndarray]
    """Of the dispersion."""
    variance: Callable[..., np.ndarray]
    """The variance function."""
    discrete: bool = True


def _binomial_cdf(k: np.ndarray, mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    others = _trials(dispersion) - k
    return np.where(others > 0, special.betainc(np.fmax(others, 1), k + 1, 1 - mean), 1)


DISTRIBUTIONS: dict[Callable[..., Array] | None, Distribution] = {
    binomial: Distribution(
        _binomial_cdf,
        lambda d: 1 / _trials(d),
        lambda mean: mean * (1 - mean),
    ),
    poisson: Distribution(lambda k, mean, d: special.pdtr(k, mean / d), np.positive, np.positive),
    gamma: Distribution(
        lambda k, mean, d: special.gammainc(1 / d, k / mean), np.positive, np.square, False
    ),
    negative_binomial: Distribution(
        lambda k, mean, d, shape: special.betainc(shape / d, k + 1, shape / (shape + mean)),
        np.positive,
        lambda mean, shape: mean + mean**2 / shape,
    ),
}
"""By sampler."""
