"""The decorators that make a `Loss`, and the checks that its traits go together."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, overload

import jax

from jaxreg.errors import LossError, check_between, check_choice, suggestion
from jaxreg.losses.definition import CUT, MAIN, Loss, RowFunction, from_function
from jaxreg.losses.links import LINKS
from jaxreg.runtime.backend import Array

POSITIVE = (sys.float_info.min, math.inf)
STRICT_SHARE = (sys.float_info.min, 1 - sys.float_info.epsilon / 2)
TRAITS = [
    f.name for f in fields(Loss) if f.name not in ("function", "name", "arguments", "partial")
]


@overload
def loss(function: RowFunction, /, **traits: Any) -> Loss: ...
@overload
def loss(**traits: Any) -> Callable[[RowFunction], Loss]: ...
def loss(function: RowFunction | None = None, /, **traits: Any) -> Any:
    """Decorate a function `(eta, y)` with optional traits. The built-in losses have no others.

    Args:
        mean: maps `eta` to the mean of `y`, for predictions.
        link: what `eta` is of the prediction: "identity", "log", "logit", "probit" or "inverse".
            It supplies the mean, gives an exponential family its deviance, and with "logit" or
            "log" gives odds ratios or relativities.
        y_range: the least and greatest valid value in any column of `y`; None leaves a side open.
        y_columns: how many columns `y` must have.
        likelihood: the loss is the whole negative log-likelihood, with terms such as log y!,
            which gives `loglik` and AIC.
        loglik: for a loss that leaves such terms out, a function `(deviance, y, weights, counts,
            **settings)` of NumPy arrays that gives the log-likelihood.
        exponential_family: up to such terms, it is the likelihood of an exponential family with
            that mean, so standard errors use the expected information, as R's do.
        canonical: the family's link is its canonical one, which Firth's correction needs.
        free_dispersion: the family has a dispersion, to be estimated from Pearson residuals.
        binary: the mean is the probability of an event, which gives class predictions. With a
            `y_range` of (0, 1), any two labels become 0 and 1.
        squared: the loss is `(y - eta)**2`, which gives the direct solver, R squared, and the
            residual and wild bootstraps.
        regular: it is convex, smooth and finite for every `eta`, so that need not be probed.
        pure: it reads no variable but its arguments, so it is traced once and not at each fit.
        sampler: for an exponential family, a JAX function `(key, mean, dispersion, **settings)`
            that draws an outcome for each mean. It gives the parametric bootstrap, and intervals
            for new outcomes. With several predictors it is `(key, eta, ...)`, for one row.
        settings: keywords of the function with their values. A new value compiles nothing.
        estimate: a function `(residuals, weights)` that gives some of the settings, as Huber's
            scale is given. The fit alternates between it and the coefficients.
        predictors: the names of further linear predictors, which reach the function as keywords.
            A mapping gives each one's link too; by default a name that starts with "log_" has a
            log link. `mean`, `sampler`, `quantile` and `survival` get the keywords they name.
        classes: `y` is the number of a class, from 0. If they are "unordered", `eta` is a tuple
            with an entry for each class but the first. If they are "ordered", the keyword `cut`
            is a tuple of the cuts between them, each of which is used as `cut - eta`.
        censored: `y` is a time above 0, and then 1 for an event or 0 for right censoring.
        start: with several predictors, a function of all of `y` that gives a constant to start
            from for some of them, by name. The main one is "eta".
        quantile: with several predictors, a function `(share, eta, ...)` for one row. It gives
            predicted quantiles, and serves as a sampler.
        survival: likewise a function `(y, eta, ...)`: the chance of an outcome above `y`.
    """
    for name in traits:
        if name not in TRAITS:
            raise LossError(f"jaxreg.loss has no option {name!r}. {suggestion(name, TRAITS)}")
    traits = _completed(traits)

    def decorate(function: RowFunction) -> Loss:
        plain = from_function(function)
        settings = {**plain.settings, **traits.get("settings", {})}
        made = replace(replace(plain, **traits), settings=settings, arguments=None, partial=None)
        _check_several(made)
        return made

    return decorate if function is None else decorate(function)


def _completed(traits: dict[str, Any]) -> dict[str, Any]:
    """The traits, with those that follow from them."""
    traits = dict(traits)
    if traits.get("squared"):
        traits |= {"link": "identity", "exponential_family": True, "free_dispersion": True}
        traits |= {"canonical": True, "regular": True, "y_columns": 1}
    if "predictors" in traits:
        traits["predictors"] = _with_links(traits["predictors"])
    if traits.get("classes") is not None:
        check_choice("classes", traits["classes"], ("unordered", "ordered"))
        traits |= {"y_columns": 1, "likelihood": True}
    if traits.get("censored"):
        traits["y_columns"] = 2
    needs_mean = traits.get("exponential_family") or traits.get("binary")
    if (link := traits.get("link")) is not None:
        check_choice("link", link, LINKS)
        has_mean = (needs_mean or link != "identity") and not traits.get("classes")
        if traits.get("mean") is None and has_mean:
            traits["mean"] = LINKS[link].mean
    if needs_mean and traits.get("mean") is None:
        raise LossError("A binary loss or an exponential family needs link= or its mean=.")
    needed = {"canonical": "exponential_family", "sampler": "exponential_family", "loglik": "link"}
    if traits.get("predictors"):
        del needed["sampler"]
    for trait, needs in needed.items():
        if traits.get(trait) and not (traits.get(needs) and traits.get("exponential_family")):
            raise LossError(f"{trait}= is for an exponential family, and needs {needs}= too.")
    if "y_range" in traits:
        low, high = traits["y_range"]
        traits["y_range"] = (-math.inf if low is None else low, math.inf if high is None else high)
    return traits


def _with_links(predictors: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    if not isinstance(predictors, Mapping):
        names = [predictors] if isinstance(predictors, str) else predictors
        predictors = {x: "log" if str(x).startswith("log_") else "identity" for x in names}
    for name, link in predictors.items():
        if not str(name).isidentifier() or name in (MAIN, CUT, "y"):
            raise LossError(f"{name!r} cannot be the name of a further predictor.")
        check_choice("link", link, LINKS)
    return dict(predictors)


def _check_several(made: Loss) -> None:
    of_one = ("exponential_family", "free_dispersion", "binary", "estimate")
    for trait in of_one if made.has_several else ("start", "quantile", "survival"):
        if getattr(made, trait):
            kind = "one predictor" if made.has_several else "several predictors"
            raise LossError(f"{trait}= is for a loss with {kind}.")
    for name in made.predictors.keys() & made.settings.keys():
        raise LossError(f"{name!r} cannot be both a predictor and a setting.")


def named(make: Callable[..., Loss]) -> Callable[..., Loss]:
    """Have the losses that `make` returns remember its name and arguments, so they can be saved."""
    signature = inspect.signature(make)

    @functools.wraps(make)
    def remembering(*values: Any, **keywords: Any) -> Loss:
        made, given = make(*values, **keywords), signature.bind(*values, **keywords)
        given.apply_defaults()
        arguments = {
            name: value if value is None else made.settings.get(name, value)
            for name, value in given.arguments.items()
        }
        return replace(made, name=make.__name__, arguments=arguments)

    return remembering


def check_setting(name: str, value: Any, low: float, high: float = math.inf) -> Array:
    """A setting that is between the limits. One that JAX is tracing cannot be checked."""
    return value if isinstance(value, jax.core.Tracer) else check_between(name, value, low, high)
