"""The events, scores and weights that a plot of a classifier shows, from a fit or from arrays."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data.columns import as_column, as_numbers
from jaxreg.data.response import Coding, encode_response
from jaxreg.data.rows import not_negative
from jaxreg.errors import DataError, OptionError, warn
from jaxreg.model import held_out
from jaxreg.model.fit import Fit, model_of
from jaxreg.model.held_out import Roles, shared_rows
from jaxreg.model.ranking import Ranking
from jaxreg.model.scores import has_events


class Outcomes(NamedTuple):
    """The rows of a ROC curve or a calibration plot."""

    events: np.ndarray
    """0 or 1, or the share of events."""
    score: np.ndarray
    weights: np.ndarray
    event: Any = None
    """The label that counts as 1, if the labels are not 0 and 1."""


def _label(classes: tuple[Any, Any] | None) -> Any:
    return None if classes is None or classes == (0, 1) else classes[1]


def read_outcomes(events: Any, score: Any, weights: Any, event: Any, column: str) -> Outcomes:
    """`column` is the score that a fit gives: its "eta" or its "probability"."""
    if isinstance(events, Fit):
        if event is not None:
            raise OptionError("A fit has its own event, so leave out event=.")
        return _of_fit(events, score, weights, column)
    if score is None:
        raise OptionError("Give a fit, or else both the events and their scores.")
    labelled = isinstance(score, pd.Series)
    frame = pd.DataFrame(index=score.index if labelled else range(len(score)))
    given = {
        "events": events,
        "score": score,
        "weights": np.ones(len(frame)) if weights is None else weights,
    }
    table = pd.DataFrame({k: as_column(v, k, frame, labelled) for k, v in given.items()}).dropna()
    scored = score.attrs.get("event") if labelled else None
    chosen = scored if event is None and table["events"].isin([scored]).any() else event
    y, reader = encode_response([table["events"]], Coding("logistic", (0, 1), True, chosen))
    rows = np.array([y, as_numbers(table["score"]), not_negative(table["weights"], "a weight")])
    (y, score, weights), label = rows[:, rows[2] > 0], _label(reader.classes)
    if event is None and label is not None and _auc(y, score, weights) < 0.5:
        warn(
            f"The event is taken to be {label!r}, but the scores are higher for the other "
            "label. Say which is the event with event=, or give the fit and the data in place "
            "of the events and the scores."
        )
    return Outcomes(y, score, weights, label)


def _auc(y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> float:
    return float(Ranking(y, score).curves(weights[:, None]).area[0])


def _of_fit(fit: Fit, test: Any, weights: Any, column: str) -> Outcomes:
    model = model_of(fit)
    loss, response = model.predictor.loss, model.predictor.response
    if not (loss.binary if column == "probability" else has_events(model.predictor)):
        raise OptionError(f"This plot is for a fit to events, not one by the {loss.name} loss.")
    if test is not None:
        rows = shared_rows({"the fit": held_out.score(model, test, Roles(weights))})
    elif weights is not None:
        raise OptionError("The rows of the fit have its weights. To use others, give the data too.")
    else:
        rows = held_out.fitted_rows(model, "A plot without data")
    events, score = (rows.table[name].to_numpy(float) for name in ("event", column))
    if column == "eta" and not (events.max() > 0 and events.min() < 1):
        raise DataError("A ROC curve needs both events and non-events.")
    return Outcomes(events, score, rows.totals, _label(response.classes))
