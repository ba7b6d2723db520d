"""The predictions that describe a row's whole distribution, such as its quantiles."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError
from jaxreg.losses.predictions import evaluate
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import Predictor
from jaxreg.model.unbounded import AT_LIMIT

MAX_POINTS = 10_000
"""Of a curve. Each takes a pass over the rows."""


def predicted(predictor: Predictor, eta: np.ndarray, kind: str, at: Any) -> tuple[np.ndarray, Any]:
    """For one of `DISTRIBUTION_KINDS`: the values and, if they make a table, its columns."""
    loss, classes = predictor.loss, predictor.response.classes
    if kind == "probabilities":
        if not (loss.classes or loss.binary):
            raise OptionError(f"The {loss.name} loss has no classes to give the probabilities of.")
        chances = predictor.convert(eta, "mean")
        return chances if loss.classes else np.c_[1 - chances, chances], classes or (0, 1)
    if not loss.predictors:
        raise OptionError(f'kind="{kind}" is for a loss with further predictors, unlike {loss!r}.')
    if kind == "parameters":
        names, links = zip(*predictor.parameters)
        return np.column_stack([x.mean_of(own) for x, own in zip(links, eta.T)]), names
    if kind == "zero":
        if not (loss.likelihood and loss.y_range[0] == 0 and loss.y_columns in (1, None)):
            raise OptionError(
                "The chance of a zero is for a likelihood of counts or of amounts censored at 0, "
                f"whose y_range starts there, unlike {loss!r}."
            )
        return evaluate(loss, "chance", np.zeros(len(eta)), eta), None
    if getattr(loss, kind) is None:
        raise OptionError(f'kind="{kind}" needs a loss that declares {kind}=. {loss!r} does not.')
    points = _points(kind, at)
    values = np.column_stack([evaluate(loss, kind, np.full(len(eta), x), eta) for x in points])
    return (values, points) if np.ndim(at) else (values[:, 0], None)


def _points(kind: str, at: Any) -> np.ndarray:
    points = pd.to_numeric(np.ravel(0.5 if at is None and kind == "quantile" else at), "coerce")
    valid = (points > 0) & (points < 1) if kind == "quantile" else np.isfinite(points)
    if not (valid.all() and 0 < len(points) <= MAX_POINTS):
        what = "shares between 0 and 1" if kind == "quantile" else "times"
        raise OptionError(f'kind="{kind}" needs at=, with up to {MAX_POINTS:,} {what}.')
    return points.astype(float)


def with_infinities(model: FittedModel, eta: np.ndarray) -> np.ndarray:
    """Where a predictor is held at a limit, that limit in place of the solver's last value."""
    if (infinite := model.inference.infinite) is None:
        return eta
    is_held = np.abs(infinite) @ model.predictor.owners[model.reported] > 0
    return np.where(is_held & (np.abs(eta) > AT_LIMIT), np.copysign(np.inf, eta), eta)
