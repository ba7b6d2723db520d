"""What a loss is: a function of one row, and the optional facts that go with it."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, overload

from jaxreg.backend import Array
from jaxreg.errors import LossError

RowFunction = Callable[..., Array]
POSITIVE = (sys.float_info.min, math.inf)


class Density(NamedTuple):
    """The constants that turn a loss into R's deviance and log-likelihood."""

    deviance: Callable[..., Array]
    """(loss values, y, **settings) to the deviance of each row."""
    loglik: Callable[..., float] | None
    """(deviance, y, weights, counts, **settings) to the log-likelihood."""


@dataclass(frozen=True, eq=False)
class Loss:
    """A function `(eta, y)` of one row. `jaxreg.loss` makes one and explains the main fields."""

    function: RowFunction
    name: str
    mean: RowFunction | None = None
    y_range: tuple[float, float] = (-math.inf, math.inf)
    likelihood: bool = False
    exponential_family: bool = False
    free_dispersion: bool = False
    binary: bool = False
    link: str | None = None
    """With "log" or "logit", exp(coef) is a relativity or an odds ratio."""
    density: Density | None = None
    settings: Mapping[str, float] = field(default_factory=dict)
    """Keywords of `function` that are traced, so that a new value compiles nothing."""
    update: Callable[[Array, Array], dict[str, Array]] | None = None
    """(residuals, weights) to the settings that are estimated between solves."""
    arguments: Mapping[str, Any] | None = None
    """For a built-in loss, the keywords that build it again."""
    partial: functools.partial | None = None
    """What this loss was made from, if that was a `functools.partial`."""

    @property
    def is_squared(self) -> bool:
        return self.name == "squared" and self.arguments is not None

    def __call__(self, eta: Array, y: Array, **settings: Any) -> Array:
        return self.function(eta, y, **{**self.settings, **settings})

    def __repr__(self) -> str:
        given = [f"{k}={v!r}" for k, v in (self.arguments or {}).items() if v is not None]
        return self.name + (f"({', '.join(given)})" if given else "")

    def __reduce_ex__(self, protocol: Any) -> Any:
        # pickle can find neither JAX's own functions nor one whose name now means this object.
        if self.arguments is not None:
            return functools.partial(_imported("jaxreg.losses", self.name), **self.arguments), ()
        if self.partial is not None:
            return from_function, (self.partial,)
        module = sys.modules.get(getattr(self.function, "__module__", ""))
        if module and getattr(module, self.name, None) is self:
            return _imported, (module.__name__, self.name)
        return super().__reduce_ex__(protocol)


def _imported(module: str, name: str) -> Loss:
    return getattr(__import__(module, fromlist=[name]), name)


@overload
def loss(function: RowFunction, /, **facts: Any) -> Loss: ...
@overload
def loss(**facts: Any) -> Callable[[RowFunction], Loss]: ...
def loss(
    function: RowFunction | None = None,
    /,
    *,
    mean: RowFunction | None = None,
    y_range: tuple[float | None, float | None] = (None, None),
    likelihood: bool = False,
    exponential_family: bool = False,
    free_dispersion: bool = False,
    binary: bool = False,
    **unknown: Any,
) -> Loss | Callable[[RowFunction], Loss]:
    """Decorate a function `(eta, y)` with optional facts about it.

    Args:
        mean: maps `eta` to the mean of `y`, for predictions.
        y_range: the least and greatest valid `y`; None leaves a side open.
        likelihood: the loss is the negative log-likelihood, which gives `loglik` and AIC.
        exponential_family: it is the likelihood of an exponential family with that `mean`, so
            standard errors use the expected information, as R's do.
        free_dispersion: the family has a dispersion, to be estimated from Pearson residuals.
        binary: the mean is the probability of an event, which gives class predictions.
    """
    if unknown:
        raise LossError(f"jaxreg.loss has no option {next(iter(unknown))!r}.")
    if (exponential_family or binary) and mean is None:
        raise LossError("A binary loss or an exponential family needs its mean function: mean=.")
    low, high = y_range

    def decorate(function: RowFunction) -> Loss:
        return replace(
            from_function(function),
            partial=None,
            mean=mean,
            y_range=(-math.inf if low is None else low, math.inf if high is None else high),
            likelihood=likelihood or exponential_family,
            exponential_family=exponential_family,
            free_dispersion=free_dispersion,
            binary=binary,
        )

    return decorate if function is None else decorate(function)


def from_function(function: RowFunction) -> Loss:
    """A loss from a plain function. A `functools.partial` of a decorated one keeps its facts."""
    if isinstance(function, Loss):
        return function
    if isinstance(function, functools.partial):
        inner = from_function(function.func)
        settings = {k: function.keywords.get(k, v) for k, v in inner.settings.items()}
        fixed = {k: v for k, v in function.keywords.items() if k not in settings}
        bound = functools.partial(inner.function, *function.args, **fixed)
        return replace(inner, function=bound, settings=settings, arguments=None, partial=function)
    return Loss(function, getattr(function, "__name__", type(function).__name__))
