"""A model's table of scores: what the metrics need of each row, from its predictors and outcome.

Which columns there are depends on the loss, and `metrics.METRICS` says what each allows.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from jaxreg.linalg.by_predictor import main
from jaxreg.losses import Loss
from jaxreg.losses.kernel import trace_loss
from jaxreg.model.fitted import FittedModel
from jaxreg.model.metrics import OF_CLASS
from jaxreg.model.predictor import Predictor, labels_at
from jaxreg.runtime.backend import first_column

LEAST_CHANCE = 1e-15
"""A probability is kept this far from 0 and 1 when its log is taken."""


def has_events(predictor: Predictor) -> bool:
    """Whether the response has two classes. Counts that happen to be 0 or 1 do not."""
    loss = predictor.loss
    return loss.binary or (len(predictor.response.classes or ()) == 2 and loss.link != "log")


def predicts_means(loss: Loss) -> bool:
    """A quantile or a robust centre need not match the average outcome, nor a censored time."""
    is_centre = loss.link == "identity" and loss.likelihood
    return bool(loss.mean is not None or is_centre or loss.classes) and not loss.censored


def has_amounts(loss: Loss) -> bool:
    """Whether the loss predicts the mean of counts or of money, which have only a floor of 0."""
    low, high = loss.y_range
    is_positive = loss.link == "log" or (low >= 0 and high == np.inf)
    return is_positive and predicts_means(loss) and not (loss.binary or loss.classes)


class Scorer:
    """Scores the same outcomes for any predictors."""

    def __init__(self, model: FittedModel, y: np.ndarray, offset: np.ndarray) -> None:
        self.predictor, self.y, self.offset = model.predictor, y, offset
        loss, saved = model.predictor.loss, model.inference.settings
        eta_shape = (len(model.predictor.names),) * loss.has_several
        self.kernel = trace_loss(loss, y.shape[1:], eta_shape)
        self.settings = {name: saved.get(name, value) for name, value in loss.settings.items()}
        self.saturated = _saturated(loss, y, self.settings)

    @cached_property
    def _deviance_at_no_loss(self) -> np.ndarray:
        """The part of each row's deviance that depends on its outcome alone."""
        return self.kernel.deviances(np.zeros(len(self.y)), self.y, self.settings)

    def __call__(self, eta: np.ndarray) -> dict[str, Any]:
        predictor, y = self.predictor, first_column(self.y)
        loss, codes = predictor.loss, predictor.response.codes
        values = self.kernel.rows(eta, self.y, self.settings).value
        mean = predictor.convert(eta, "mean")
        found: dict[str, Any] = {"y": y, "eta": main(eta)}
        if loss.has_several:
            further = zip(predictor.names, eta.T)
            found |= {
                f"eta~{name}": x for name, x in further if name != "eta" and name[:4] != "cut~"
            }
        if has_events(predictor):
            found["event"] = (y - codes[0]) / (codes[1] - codes[0])
        if loss.classes:
            return found | _of_classes(predictor.response.classes or (), y, mean, values)
        if loss.binary:
            found |= self._of_events(found["event"], mean, values)
        elif loss.predicts_response and not loss.censored:
            found["mean"] = mean
        if has_amounts(loss):
            found["exposure"] = np.exp(self.offset) if loss.link == "log" else np.ones(len(y))
        return found | self._of_loss(values)

    def _of_events(
        self, event: np.ndarray, chance: np.ndarray, values: np.ndarray
    ) -> dict[str, Any]:
        loss, y = self.predictor.loss, first_column(self.y)
        if loss.has_deviance and loss.takes_labels:
            # The loss stays finite where a probability rounds to 1.
            deviances = 2 * values + self._deviance_at_no_loss
            return {"probability": chance, "log_loss": deviances / 2 + entr(y) + entr(1 - y)}
        kept = np.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE)
        log_loss = -event * np.log(kept) - (1 - event) * np.log1p(-kept)
        return {"probability": chance, "log_loss": log_loss}

    def _of_loss(self, values: np.ndarray) -> dict[str, np.ndarray]:
        loss, found = self.predictor.loss, {}
        if loss.has_deviance and self.y.ndim == 1:
            if not loss.squared:
                found["deviance"] = 2 * values + self._deviance_at_no_loss
        elif not (loss.has_several and loss.likelihood):
            found["loss"] = values
        if self.saturated is not None:
            found["nll"] = found["deviance"] / 2 - self.saturated
        elif loss.likelihood and not (loss.binary or loss.free_dispersion):
            found["nll"] = values
        return found


def _of_classes(
    classes: tuple[Any, ...], y: np.ndarray, chances: np.ndarray, values: np.ndarray
) -> dict[str, Any]:
    """Of two classes, the Brier score is halved to be that of a binary loss."""
    gaps, own = np.isnan(y), np.nan_to_num(y).astype(int)
    squares = ((np.eye(len(classes))[own] - chances) ** 2).sum(axis=1)
    return {
        "class": pd.array(labels_at([str(x) for x in classes], own, gaps), object),
        **{f"{OF_CLASS}{label}": chance for label, chance in zip(classes, chances.T)},
        "log_loss": values,
        "brier": squares / (1 + (len(classes) == 2)),
        "accuracy": 1.0 * (chances.argmax(axis=1) == own),
    }


def _saturated(loss: Loss, y: np.ndarray, settings: dict[str, Any]) -> np.ndarray | None:
    """For a family of counts, each row's log-likelihood at an exact fit. Amounts have none."""
    if (
        loss.loglik is None
        or loss.free_dispersion
        or loss.binary
        or y.ndim > 1
        or (y % 1 > 0).any()
    ):
        return None
    (counts, places), one = np.unique(y, return_inverse=True), np.ones(1)
    return np.array([loss.loglik(0.0, x, one, one, **settings) for x in counts[:, None]])[places]
