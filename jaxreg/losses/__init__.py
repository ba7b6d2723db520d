"""The built-in losses, and the way from a name or a function to a `Loss`."""

import functools
from collections.abc import Callable

from jaxreg.errors import LossError, OptionError, check_choice
from jaxreg.losses.classes import multinomial, ordinal
from jaxreg.losses.continuous import beta, lognormal, normal, student_t, tobit, weibull
from jaxreg.losses.counts import (
    negative_binomial,
    zero_inflated_negative_binomial,
    zero_inflated_poisson,
)
from jaxreg.losses.declaring import loss
from jaxreg.losses.definition import Loss, RowFunction, from_function
from jaxreg.losses.likelihoods import (
    gamma,
    logistic,
    poisson,
    probit,
    quasibinomial,
    quasipoisson,
    squared,
    tweedie,
)
from jaxreg.losses.robust import expectile, huber, quantile

__all__ = [
    "Loss",
    "beta",
    "expectile",
    "gamma",
    "huber",
    "logistic",
    "lognormal",
    "loss",
    "multinomial",
    "negative_binomial",
    "normal",
    "ordinal",
    "poisson",
    "probit",
    "quantile",
    "quasibinomial",
    "quasipoisson",
    "squared",
    "student_t",
    "tobit",
    "tweedie",
    "weibull",
    "zero_inflated_negative_binomial",
    "zero_inflated_poisson",
]

BUILT_IN: dict[str, Callable[..., Loss]] = {
    name: globals()[name] for name in __all__ if name.casefold() != "loss"
}


ELSEWHERE = {"binomial": "logistic", "logit": "logistic", "gaussian": "squared", "ols": "squared"}


def built_in(name: str) -> Callable[..., Loss]:
    """What makes the built-in loss of this name."""
    if ours := ELSEWHERE.get(name.casefold()):
        raise OptionError(f"Unknown loss {name!r}. Did you mean {ours!r}?")
    check_choice("loss", name, BUILT_IN)
    return BUILT_IN[name]


def as_loss(given: str | RowFunction) -> Loss:
    """The loss that a name, a function or a `Loss` stands for."""
    if isinstance(given, str):
        return built_in(given)()
    if not callable(given):
        raise LossError(f"loss must be a name or a function (eta, y), not {given!r}.")
    maker = given.func if isinstance(given, functools.partial) else given
    return given() if maker in BUILT_IN.values() else from_function(given)
