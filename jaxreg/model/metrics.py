"""Measures of predictions on held-out rows, for many weightings of those rows at once."""

import functools
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxreg.model.ranking import Ranking, rest_of

METRICS = {
    "mean": ("rmse", "r_squared"),
    "deviance": ("deviance",),
    "loss": ("loss",),
    "nll": ("nll",),
    "probability": ("log_loss", "brier"),
    "class": ("log_loss", "brier", "accuracy"),
    "event": ("auc", "ks"),
    "exposure": ("gini", "lift"),
}
"""The metrics that each column of a table of scores allows."""
AVERAGED = ("deviance", "loss", "nll", "log_loss", "brier", "accuracy")
"""The columns whose means are metrics."""
OF_CLASS = "probability~"
"""Starts the name of the column with a class's probability."""
TOP_SHARE = 0.1
"""The lift is that of this share of the exposure, with the highest predictions."""


class Measure(Protocol):
    """Figures of some rows, by name."""

    def __call__(self, weights: np.ndarray) -> Mapping[str, np.ndarray]:
        """Their values for each column of `weights`, which has shape (rows, weightings)."""

    def changes(self, weights: np.ndarray, units: csr_array) -> Mapping[str, np.ndarray]:
        """How much the smooth ones change when each unit in turn is left out.

        `units`, of shape (units, rows), has the part of the `weights` that each unit holds.
        """


def classes_of(scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """If the scores are of classes: for each, those of the event that a row is in it."""
    names = [name for name in scores if name.startswith(OF_CLASS)]
    return {
        name.removeprefix(OF_CLASS): scores[["eta"]].assign(
            probability=scores[name], event=1.0 * (scores.get("y") == position)
        )
        for position, name in enumerate(names)
    }


def predicted(scores: pd.DataFrame) -> np.ndarray:
    """Each row's probability, mean for an exposure of 1, or else `eta`.

    Of several classes, it is the probability of the first.
    """
    if classes := classes_of(scores):
        scores = next(iter(classes.values()))
    values = scores.get("probability", scores.get("mean", scores["eta"]))
    # Single precision keeps the ties that dividing by the exposure would break.
    return (values / scores.get("exposure", 1)).to_numpy(np.float32).astype(float)


def lorenz(scores: pd.DataFrame) -> Ranking:
    return Ranking(scores["y"].to_numpy(float), predicted(scores), scores["exposure"].to_numpy())


class Metrics:
    """A `Measure` with each metric that the columns of `scores` allow."""

    def __init__(self, scores: pd.DataFrame) -> None:
        column = functools.cache(lambda name: scores[name].to_numpy(float))
        y, self.ranking = column("y"), None
        rows = {name: column(name) for name in AVERAGED if name in scores}
        if "probability" in scores:
            # A share stands for events and non-events in that proportion, as in the other metrics.
            event, chance = column("event"), column("probability")
            rows["brier"] = event * (1 - chance) ** 2 + (1 - event) * chance**2
        if "mean" in scores:
            centred = y - y.mean()
            rows |= {"error": (y - column("mean")) ** 2, "y": centred, "y squared": centred**2}
        if "event" in scores:
            self.ranking = Ranking(column("event"), column("eta"))
        self.lorenz = lorenz(scores) if "exposure" in scores else None
        self.names, self.rows = list(rows), np.array([*rows.values(), np.ones(len(y))], float)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        found = self._of_sums(self.rows @ weights)
        if self.ranking is not None:
            curves = self.ranking.curves(weights)
            found["auc"], found["ks"] = curves.area, curves.widest_gap()
        if self.lorenz is not None:
            curves = self.lorenz.curves(weights)
            found["gini"] = 2 * curves.area - 1
            found["lift"] = curves.height_at(TOP_SHARE) / TOP_SHARE
        return found

    def changes(self, weights: np.ndarray, units: csr_array) -> dict[str, np.ndarray]:
        sums = self.rows @ weights[:, None]
        held = (units @ self.rows.T).T
        rest = np.vstack([(sums - held)[:-1], rest_of(sums[-1], held[-1])])
        whole, without = self._of_sums(sums), self._of_sums(rest)
        found = {name: without[name] - whole[name] for name in whole}
        if self.ranking is not None:
            found["auc"] = self.ranking.area_changes(weights, units)
        if self.lorenz is not None:
            found["gini"] = 2 * self.lorenz.area_changes(weights, units)
        return found

    def _of_sums(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        found = dict(zip(self.names, sums / sums[-1]))
        if "error" in found:
            error, variance = found.pop("error"), found.pop("y squared") - found.pop("y") ** 2
            found = {"rmse": np.sqrt(error), "r_squared": 1 - error / variance, **found}
        return found
