"""Turns the values of a config into the objects that `fit` takes."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxreg import constraints, penalties
from jaxreg.cli import schema
from jaxreg.cli.config import Entry
from jaxreg.cli.loss_file import load_loss
from jaxreg.data.sample import RowOptions
from jaxreg.errors import ConfigError, JaxregError, check_choice, suggestion
from jaxreg.intervals.methods import METHODS
from jaxreg.losses import BUILT_IN, Loss, as_loss, built_in
from jaxreg.model.fitting import check_errors
from jaxreg.model.optimism import check_scheme
from jaxreg.model.rating import check_rating
from jaxreg.model.scorecard import check_scorecard
from jaxreg.model.specification import coding_of, further_formulas
from jaxreg.resampling.preparation import SCHEMES
from jaxreg.runtime.devices import find_devices
from jaxreg.strategy.sgd_options import SGD, optax_function

AS_WRITTEN = (
    *RowOptions._fields,
    *("predictors", "start", "cov_type", "lags", "intercept", "event", "classes", "device"),
)


def fit_options(entry: Entry) -> dict[str, Any]:
    """The keywords of `fit` for a variant. Whatever can be checked without data is checked."""
    variant, blaming = entry.variant, entry.source.blaming
    options = {key: getattr(variant, key) for key in AS_WRITTEN}
    with blaming("loss"):
        options["loss"] = _loss(variant.loss, entry.source.file.parent)
    with blaming("predictors"):
        further_formulas(options["loss"], variant.predictors)
    with blaming("event" if variant.classes is None else "classes"):
        coding_of(options["loss"], variant.event, variant.classes)
    with blaming("solver"):
        options["solver"] = _solver(variant.solver)
    with blaming("constraints"):
        options["constraints"] = [_constraint(item) for item in variant.constraints or []]
    with blaming("lags" if variant.cov_type is None else "cov_type"):
        check_errors(variant.cov_type, variant.lags, variant.cluster, variant.frequency)
    with blaming("device"):
        find_devices(variant.device)
    if (bootstrap := variant.bootstrap) is not None:
        for key, valid in (("scheme", SCHEMES), ("method", METHODS)):
            with blaming("bootstrap", key):
                check_choice(key, getattr(bootstrap, key), valid)
        with blaming("bootstrap", "device"):
            find_devices(bootstrap.device)
        if bootstrap.scheme == "parametric":
            with blaming("bootstrap", "scheme"):
                options["loss"].require_sampler("The parametric scheme")
    _check_sign_off(entry, options["loss"])
    stated = variant.penalty if isinstance(variant.penalty, list) else [variant.penalty]
    with blaming("penalty"):
        penalty = penalties.as_penalty([_penalty(x) for x in stated if x is not None])
    holds_all = any(part.shrinks and part.terms is None for part in penalty.parts)
    for key in ("tests", "anova"):
        if getattr(variant, key) and (variant.path or holds_all):
            raise ConfigError(
                f"{entry.source.place(key)}: a penalty biases the estimates, so such a test would "
                f"not hold its level. Give {key}: false where there is a penalty or a path."
            )
    return {**options, "penalty": penalty}


def _check_sign_off(entry: Entry, loss: Loss) -> None:
    variant, blaming = entry.variant, entry.source.blaming
    with blaming("validate"):
        if variant.validation and not (variant.holdout or variant.cross_validation):
            raise ConfigError("it needs held-out rows: give holdout or cross_validation.")
    with blaming("optimism"):
        if variant.optimism and variant.bootstrap is None:
            raise ConfigError("it needs a bootstrap.")
        if variant.optimism and variant.bootstrap:
            check_scheme(variant.bootstrap.scheme)
    with blaming("rating_table"):
        if variant.rating_table:
            check_rating(loss)
    with blaming("scorecard"):
        if variant.scorecard:
            check_scorecard(loss, bool(variant.offset or variant.exposure))


def _named(value: Any, example: str) -> tuple[str, Any]:
    """A name and its settings, from `name` or `{name: settings}`."""
    if isinstance(value, dict) and len(value) == 1:
        return next(iter(value.items()))
    if not isinstance(value, str):
        raise ConfigError(f"must be a name, or a name with settings such as {example}.")
    return value, None


def _check_settings(function: Callable[..., Any], settings: Any) -> dict[str, Any]:
    """Keywords for `function`. A bare value goes to its first parameter."""
    parameters = inspect.signature(function).parameters
    if not isinstance(settings, dict):
        settings = {} if settings is None else {next(iter(parameters), "its setting"): settings}
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for key in settings.keys() - parameters.keys():
            raise ConfigError(f"there is no setting {key!r}. {suggestion(key, parameters)}")
    return settings


def _loss(value: Any, folder: Path) -> Loss:
    if isinstance(value, dict) and "function" in value:
        loss = load_loss(str(value["function"]), folder)
        settings = _check_settings(
            loss.function, {k: v for k, v in value.items() if k != "function"}
        )
        return as_loss(functools.partial(loss, **settings))
    name, settings = _named(value, "{quantile: 0.9} or {function: mine.py:focal}")
    if settings is not None:
        check_choice("loss", name, [*BUILT_IN, "function"])
    return (build := built_in(name))(**_check_settings(build, settings))


def _penalty(given: schema.Penalty) -> penalties.Penalty:
    options: dict[str, Any] = {"standardize": given.standardize, "terms": given.terms}
    if given.elastic_net is not None:
        return penalties.elastic_net(given.elastic_net, given.l1_ratio, **options)
    if given.lasso is not None:
        return penalties.lasso(given.lasso, **options)
    if given.ridge is not None:
        return penalties.ridge(given.ridge, **options)
    return penalties.firth()


def _solver(given: schema.Solver) -> str | SGD:
    if given.sgd is None:
        return given.name
    options = given.sgd.given()
    try:
        if isinstance(optimizer := options.get("optimizer"), dict):
            name, settings = _named(optimizer, "{sgd: {momentum: 0.9}}")
            build = optax_function(name, "optimizer")
            options["optimizer"] = functools.partial(build, **_check_settings(build, settings))
            options["optimizer"](0.1)
        if isinstance(rate := options.get("learning_rate"), dict):
            name, settings = _named(rate, "{cosine_decay_schedule: {init_value: 0.1, ...}}")
            build = optax_function(name, "schedule")
            options["learning_rate"] = build(**_check_settings(build, settings))
            options["learning_rate"](0)
    except JaxregError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"optax refuses these settings: {error}") from None
    return SGD(**options)


def _constraint(given: schema.Constraint) -> Any:
    if given.decaying is not None:
        terms = given.decaying.terms
        return constraints.decaying(terms[0] if len(terms) == 1 else terms, given.decaying.sign)
    if given.monotone is not None:
        return constraints.monotone(**dict(given.monotone))
    if given.inequalities is not None:
        return constraints.inequalities(**dict(given.inequalities))
    return given.text
