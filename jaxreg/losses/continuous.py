"""The built-in likelihoods of amounts, shares and times, each with a scale to estimate."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, ndtr, ndtri

from jaxreg.errors import OptionError
from jaxreg.losses.declaring import POSITIVE, STRICT_SHARE, check_setting, loss, named
from jaxreg.losses.definition import Loss
from jaxreg.losses.special import LOG_ROOT_2PI, log_gamma, log_normal_cdf
from jaxreg.runtime.backend import Array

_density = functools.partial(loss, likelihood=True, pure=True)
_amounts = functools.partial(_density, link="identity", y_columns=1)
_times = functools.partial(_density, predictors="log_scale", link="log", censored=True)


def _normal(eta: Array, y: Array, log_sd: Array) -> Array:
    return ((y - eta) * jnp.exp(-log_sd)) ** 2 / 2 + log_sd + LOG_ROOT_2PI


@named
@functools.cache
def normal() -> Loss:
    """A normal distribution whose `log_sd` may depend on columns too."""
    return _amounts(
        _normal,
        predictors="log_sd",
        start=lambda y: {"eta": y.mean(), "log_sd": jnp.log(y.std())},
        quantile=lambda share, eta, log_sd: eta + jnp.exp(log_sd) * ndtri(share),
        survival=lambda y, eta, log_sd: ndtr((eta - y) * jnp.exp(-log_sd)),
    )


def _student_t(eta: Array, y: Array, log_scale: Array, df: Array) -> Array:
    constant = log_gamma(df / 2) - log_gamma((df + 1) / 2) + jnp.log(df * math.pi) / 2
    z = (y - eta) * jnp.exp(-log_scale)
    return (df + 1) / 2 * jnp.log1p(z**2 / df) + log_scale + constant


def _draw_student_t(key: Array, eta: Array, log_scale: Array, df: Array) -> Array:
    return eta + jnp.exp(log_scale) * jax.random.t(key, df)


def _student_t_survival(y: Array, eta: Array, log_scale: Array, df: Array) -> Array:
    tail = betainc(df / 2, 0.5, df / (df + ((y - eta) * jnp.exp(-log_scale)) ** 2)) / 2
    return jnp.where(y > eta, tail, 1 - tail)


@named
def student_t(df: float = 4.0) -> Loss:
    """`(y - eta) / scale` has Student's t distribution. The scale is not the SD."""
    return _amounts(
        _student_t,
        predictors="log_scale",
        settings={"df": check_setting("df", df, 0)},
        sampler=_draw_student_t,
        survival=_student_t_survival,
    )


def _tobit(eta: Array, y: Array, log_scale: Array, **limits: Array) -> Array:
    at_left, at_right = y <= limits.get("left", -math.inf), y >= limits.get("right", math.inf)
    beyond = jnp.where(at_left, y - eta, eta - y) * jnp.exp(-log_scale)
    return jnp.where(at_left | at_right, -log_normal_cdf(beyond), _normal(eta, y, log_scale))


def _tobit_mean(eta: Array, log_scale: Array, **limits: Array) -> Array:
    def excess(gap: Array) -> Array:
        """The mean of the positive part of a normal variable whose own mean is `gap`."""
        z = gap * jnp.exp(-log_scale)
        return gap * ndtr(z) + jnp.exp(log_scale - z**2 / 2 - LOG_ROOT_2PI)

    floored = limits["left"] + excess(eta - limits["left"]) if "left" in limits else eta
    return floored - excess(eta - limits["right"]) if "right" in limits else floored


def _tobit_quantile(share: Array, eta: Array, log_scale: Array, **limits: Array) -> Array:
    return jnp.clip(
        eta + jnp.exp(log_scale) * ndtri(share), limits.get("left"), limits.get("right")
    )


def _tobit_survival(y: Array, eta: Array, log_scale: Array, **limits: Array) -> Array:
    inside = ndtr((eta - y) * jnp.exp(-log_scale)) * (y < limits.get("right", math.inf))
    return jnp.where(y < limits.get("left", -math.inf), 1, inside)


@named
def tobit(left: float | None = 0.0, right: float | None = None) -> Loss:
    """A normal variable that is seen only between two limits. None leaves a side open."""
    given = {"left": left, "right": right}
    limits = {name: check_setting(name, x, -math.inf) for name, x in given.items() if x is not None}
    if limits.get("left", -math.inf) >= limits.get("right", math.inf):
        raise OptionError(f"left must be below right, and {left} is not below {right}.")
    return _density(
        _tobit,
        predictors="log_scale",
        settings=limits,
        y_range=(left, right),
        y_columns=1,
        start=lambda y: {"eta": y.mean(), "log_scale": jnp.log(y.std())},
        mean=_tobit_mean,
        quantile=_tobit_quantile,
        survival=_tobit_survival,
    )


def _beta_shapes(eta: Array, precision: Array) -> tuple[Array, Array]:
    return jax.nn.sigmoid(eta) * jnp.exp(precision), jax.nn.sigmoid(-eta) * jnp.exp(precision)


def _beta(eta: Array, y: Array, precision: Array) -> Array:
    a, b = _beta_shapes(eta, precision)
    constant = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
    return constant - (a - 1) * jnp.log(y) - (b - 1) * jnp.log1p(-y)


def _draw_beta(key: Array, eta: Array, precision: Array) -> Array:
    return jnp.clip(jax.random.beta(key, *_beta_shapes(eta, precision)), *STRICT_SHARE)


@named
@functools.cache
def beta() -> Loss:
    """Shares strictly between 0 and 1, with a logit link. `precision` is on the log scale."""
    return _density(
        _beta,
        predictors={"precision": "log"},
        link="logit",
        y_range=STRICT_SHARE,
        y_columns=1,
        sampler=_draw_beta,
        survival=lambda y, eta, precision: betainc(
            *_beta_shapes(-eta, precision), 1 - y.clip(0, 1)
        ),
    )


def _standard(time: Array, eta: Array, log_scale: Array) -> Array:
    return (jnp.log(jnp.maximum(time, POSITIVE[0])) - eta) * jnp.exp(-log_scale)


def _weibull(eta: Array, y: Array, log_scale: Array) -> Array:
    time, event = y
    w = _standard(time, eta, log_scale)
    return jnp.exp(w) + event * (log_scale + jnp.log(time) - w)


@named
@functools.cache
def weibull() -> Loss:
    """Times to an event, as `time + event`. The Weibull shape is 1 / scale."""
    return _times(
        _weibull,
        mean=lambda eta, log_scale: jnp.exp(eta + log_gamma(1 + jnp.exp(log_scale))),
        quantile=lambda p, eta, log_scale: jnp.exp(eta) * (-jnp.log1p(-p)) ** jnp.exp(log_scale),
        survival=lambda time, eta, log_scale: jnp.exp(-jnp.exp(_standard(time, eta, log_scale))),
    )


def _lognormal(eta: Array, y: Array, log_scale: Array) -> Array:
    time, event = y
    seen = _normal(eta, jnp.log(time), log_scale) + jnp.log(time)
    return jnp.where(event > 0, seen, -log_normal_cdf(-_standard(time, eta, log_scale)))


@named
@functools.cache
def lognormal() -> Loss:
    """Times to an event, as `time + event`, whose log is normal with the mean `eta`."""
    return _times(
        _lognormal,
        mean=lambda eta, log_scale: jnp.exp(eta + jnp.exp(2 * log_scale) / 2),
        quantile=lambda share, eta, log_scale: jnp.exp(eta + jnp.exp(log_scale) * ndtri(share)),
        survival=lambda time, eta, log_scale: ndtr(-_standard(time, eta, log_scale)),
    )
