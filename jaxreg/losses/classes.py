"""The built-in likelihoods of one outcome among several classes."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxreg.errors import check_choice
from jaxreg.losses.declaring import loss, named
from jaxreg.losses.definition import Loss
from jaxreg.losses.special import log_normal_cdf, softplus
from jaxreg.runtime.backend import Array


def _pick(values: Sequence[Array], position: Array) -> Array:
    """The value at this position, or 0 if there is none."""
    return sum(jnp.where(position == j, value, 0) for j, value in enumerate(values))


def _multinomial(eta: Sequence[Array], y: Array) -> Array:
    scores: list[Array] = [0.0, *eta]
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, scores))
    return top + jnp.log(sum(jnp.exp(score - top) for score in scores)) - _pick(eta, y - 1)


@named
def multinomial() -> Loss:
    """Unordered classes. Each but the first has a predictor: its log odds against the first."""
    return loss(_multinomial, classes="unordered", link="logit", regular=True, pure=True)


def _ordinal_logit(eta: Array, y: Array, cut: Sequence[Array]) -> Array:
    # F(upper) - F(lower) is F(upper) * (1 - F(lower)) * (1 - exp(lower - upper)).
    lower, upper, has_lower, has_upper = _pick(cut, y - 1), _pick(cut, y), y > 0, y < len(cut)
    tails = has_upper * softplus(eta - upper) + has_lower * softplus(lower - eta)
    gap = jnp.where(has_lower & has_upper, upper - lower, jnp.inf)
    return tails - jnp.log(-jnp.expm1(-gap))


def _ordinal_probit(eta: Array, y: Array, cut: Sequence[Array]) -> Array:
    lower, upper, has_lower, has_upper = _pick(cut, y - 1), _pick(cut, y), y > 0, y < len(cut)
    # By symmetry, both ends are taken in the lower tail, where they have their digits.
    mirrored = has_lower & (~has_upper | (lower + upper > 2 * eta))
    near = log_normal_cdf(jnp.where(mirrored, eta - lower, upper - eta))
    far = log_normal_cdf(jnp.where(mirrored, eta - upper, lower - eta))
    return -near - jnp.log(-jnp.expm1(jnp.where(has_lower & has_upper, far - near, -jnp.inf)))


def _ordinal_cloglog(eta: Array, y: Array, cut: Sequence[Array]) -> Array:
    passed = jnp.where(y > 0, jnp.exp(_pick(cut, y - 1) - eta), 0)
    within = jnp.where(y < len(cut), jnp.exp(_pick(cut, y) - eta) - passed, jnp.inf)
    return passed - jnp.log(-jnp.expm1(-within))


ORDINAL_LINKS = {"logit": _ordinal_logit, "probit": _ordinal_probit, "cloglog": _ordinal_cloglog}


@named
def ordinal(link: str = "logit") -> Loss:
    """Ordered classes: `P(y <= k) = F(cut[k] - eta)`, for a "logit", "probit" or "cloglog" link."""
    check_choice("link", link, ORDINAL_LINKS)
    odds = "logit" if link == "logit" else None
    return loss(ORDINAL_LINKS[link], classes="ordered", link=odds, pure=True)
