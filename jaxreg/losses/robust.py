"""The built-in losses of a residual that are not likelihoods: Huber, quantile and expectile."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.losses.declaring import check_setting, loss, named
from jaxreg.losses.definition import Loss
from jaxreg.runtime.backend import Array, namespace, repeat

NORMAL_MAD = 0.6745
"""The median absolute value of a standard normal, rounded as R's `rlm` rounds it."""
LEAST_SCALE = 1e-12
"""Of the mean absolute residual. It keeps the scale positive when most rows are fitted exactly."""

_of_residual = functools.partial(loss, link="identity", pure=True, y_columns=1)


def _huber(eta: Array, y: Array, k: Array, scale: Array) -> Array:
    residual, limit = y - eta, k * scale
    return jnp.where(abs(residual) <= limit, residual**2 / 2, limit * (abs(residual) - limit / 2))


def _huber_scale(residuals: Array, weights: Array) -> dict[str, Array]:
    """The weighted median of the absolute residuals, over its value under normality.

    It bisects on a log scale, since a sort under `vmap` costs more than the rest of a replicate.
    """
    xp = namespace(residuals, weights)
    size = xp.abs(residuals)
    # The search only picks a row, so a derivative passes through that row's size alone.
    fixed, weights = (size, weights) if xp is np else jax.lax.stop_gradient((size, weights))
    half = xp.sum(weights) / 2
    mean = xp.sum(weights * fixed) / (2 * half)

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = xp.sqrt(low) * xp.sqrt(high)
        past = xp.sum(xp.where(fixed <= middle, weights, 0)) >= half
        return xp.where(past, low, middle), xp.where(past, middle, high)

    def next_above(limit: Array) -> Array:
        return xp.min(xp.where((size > limit) & (weights > 0), size, xp.inf))

    floor = LEAST_SCALE * mean + xp.finfo(size.dtype).tiny
    # A median is at most twice the mean. The halvings leave two thirds of the type's digits.
    low, high = repeat(6 + xp.finfo(size.dtype).nmant * 2 // 3, narrow, (floor, 4 * mean + floor))
    lower = xp.where(next_above(low) <= high, next_above(low), high)
    tied = xp.sum(xp.where(size <= lower, weights, 0)) == half
    return {"scale": xp.where(tied, (lower + next_above(lower)) / 2, lower) / NORMAL_MAD}


@named
def huber(k: float = 1.345, scale: float | None = None) -> Loss:
    """Half the squared residual up to `k * scale`, and linear beyond.

    Unless `scale` is given it is the median absolute residual over 0.6745, iterated with the fit.
    """
    k = check_setting("k", k, 0)
    settings = {"k": k, "scale": 1.0 if scale is None else check_setting("scale", scale, 0)}
    return _of_residual(_huber, settings=settings, estimate=_huber_scale if scale is None else None)


def _quantile(eta: Array, y: Array, tau: Array) -> Array:
    return jnp.where(y > eta, tau, tau - 1) * (y - eta)


@named
def quantile(tau: float = 0.5) -> Loss:
    """The check loss, whose minimiser is the `tau` quantile of y."""
    settings = {"tau": check_setting("tau", tau, 0, 1)}
    return _of_residual(_quantile, settings=settings)


def _expectile(eta: Array, y: Array, tau: Array) -> Array:
    return jnp.where(y > eta, tau, 1 - tau) * (y - eta) ** 2


@named
def expectile(tau: float = 0.5) -> Loss:
    """Squared residuals, weighted by `tau` above the fit and by `1 - tau` below."""
    settings = {"tau": check_setting("tau", tau, 0, 1)}
    return _of_residual(_expectile, settings=settings)
