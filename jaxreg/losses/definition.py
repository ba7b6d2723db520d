"""What a loss is: a function of one row, and the traits that are declared for it."""

import functools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxreg.errors import LossError, OptionError
from jaxreg.losses.links import LINKS
from jaxreg.runtime.backend import Array

RowFunction = Callable[..., Array]
MAIN, CUT = "eta", "cut"
"""The names of the main predictor, and of the cuts between ordered classes."""


@dataclass(frozen=True, eq=False)
class Loss:
    """A function `(eta, y)` of one row. `jaxreg.loss` makes one, and explains its traits."""

    function: RowFunction
    name: str
    mean: RowFunction | None = None
    link: str | None = None
    y_range: tuple[float, float] = (-math.inf, math.inf)
    y_columns: int | None = None
    likelihood: bool = False
    loglik: Callable[..., float] | None = None
    exponential_family: bool = False
    canonical: bool = False
    free_dispersion: bool = False
    binary: bool = False
    squared: bool = False
    regular: bool = False
    pure: bool = False
    sampler: Callable[..., Array] | None = None
    settings: Mapping[str, Array] = field(default_factory=dict)
    estimate: Callable[[Array, Array], dict[str, Array]] | None = None
    predictors: Mapping[str, str] = field(default_factory=dict)
    """The link of each further predictor, by its name."""
    classes: str | None = None
    censored: bool = False
    start: Callable[[Array], Mapping[str, Array]] | None = None
    quantile: RowFunction | None = None
    survival: RowFunction | None = None
    arguments: Mapping[str, Any] | None = None
    """The keywords with which `jaxreg.losses.<name>` makes it again. Only saving depends on it."""
    partial: functools.partial | None = None
    """What this loss was made from, if that was a `functools.partial`."""

    @property
    def is_likelihood(self) -> bool:
        """Whether it is a negative log-likelihood, at least up to terms without `eta`."""
        return self.likelihood or self.exponential_family

    @property
    def has_several(self) -> bool:
        """Whether a row's `eta` is a vector, with an entry for each predictor."""
        return bool(self.predictors or self.classes)

    def n_predictors(self, n_classes: int) -> int:
        """`n_classes` counts only for a loss of classes."""
        own = {None: 1, "unordered": n_classes - 1, "ordered": n_classes}[self.classes]
        return own + len(self.predictors)

    def n_classes(self, n_predictors: int) -> int:
        return n_predictors - self.n_predictors(1) + 1 if self.classes else 0

    def arguments_from(self, etas: Sequence[Array]) -> tuple[Any, dict[str, Any]]:
        """`eta` and the keywords that the function takes, from a number for each predictor."""
        n_own = len(etas) - len(self.predictors)
        keywords: dict[str, Any] = dict(zip(self.predictors, etas[n_own:]))
        if self.classes == "ordered":
            keywords[CUT] = tuple(etas[1:n_own])
        return tuple(etas[:n_own]) if self.classes == "unordered" else etas[0], keywords

    @property
    def has_deviance(self) -> bool:
        return self.exponential_family and self.link is not None

    @property
    def takes_labels(self) -> bool:
        """Whether two labels of any kind reach the function as 0 and 1."""
        return self.binary and self.y_range == (0, 1)

    @property
    def predicts_response(self) -> bool:
        """Whether predictions are on the scale of y."""
        return self.mean is not None or (self.link == "identity" and not self.classes)

    @property
    def mean_falls(self) -> bool:
        """Whether a greater `eta` gives a smaller mean."""
        return self.link is not None and LINKS[self.link].falls

    def require_sampler(self, what: str) -> None:
        if not (self.sampler or self.quantile or self.classes):
            either = " or a quantile function" * self.has_several
            raise OptionError(
                f"{what} needs a loss that declares a sampler{either}. {self!r} has none."
            )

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


def _imported(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name)


def from_function(function: RowFunction) -> Loss:
    """A loss from a plain function. A `functools.partial` of a `Loss` keeps its traits."""
    if isinstance(function, Loss):
        return function
    if not isinstance(function, functools.partial):
        return Loss(function, getattr(function, "__name__", type(function).__name__))
    inner, keywords = from_function(function.func), function.keywords
    if inner.arguments is not None and not function.args:
        for name in keywords.keys() - inner.arguments.keys():
            raise LossError(f"The {inner.name} loss has no setting {name!r}.")
        return _imported("jaxreg.losses", inner.name)(**{**inner.arguments, **keywords})
    for name in keywords.keys() & inner.predictors.keys():
        raise LossError(f"{name!r} is a predictor of the loss {inner.name!r}, and so is estimated.")
    # A whole number may be an exponent or a count, which is best left in the program.
    traced = {k: v for k, v in keywords.items() if k in inner.settings or _is_real(v)}
    fixed = {k: v for k, v in keywords.items() if k not in traced}
    bound = inner.function
    if fixed or function.args:
        bound, inner = functools.partial(bound, *function.args, **fixed), replace(inner, pure=False)
    settings = {**inner.settings, **traced}
    return replace(inner, function=bound, settings=settings, arguments=None, partial=function)


def _is_real(value: Any) -> bool:
    if isinstance(value, jax.Array):
        return value.ndim == 0 and np.issubdtype(value.dtype, np.floating)
    return isinstance(value, float | np.floating)
