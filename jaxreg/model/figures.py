"""The metrics of a validation, in their order and with their intervals."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxreg.losses import Loss
from jaxreg.model.calibration import Calibration
from jaxreg.model.held_out import SharedRows
from jaxreg.model.metrics import Metrics
from jaxreg.model.scores import predicts_means
from jaxreg.model.uncertainty import Figure, Segment, intervals

ORDER = (
    *("auc", "gini", "ks", "lift", "calibration_intercept", "calibration_slope"),
    *("log_loss", "brier", "accuracy", "rmse", "r_squared", "deviance", "nll", "loss"),
)
LIMITS = ("value", "lower", "upper")


class Figures:
    """A `Measure` with the metrics of a validation. Calibration is exact at the `weights`."""

    def __init__(self, loss: Loss, scores: pd.DataFrame, weights: np.ndarray) -> None:
        self.parts: list[Any] = [Metrics(scores)]
        if is_calibrated(loss):
            self.parts.append(Calibration(scores, weights))

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return joined((part(weights) for part in self.parts), less=1)

    def changes(self, weights: np.ndarray, units: csr_array) -> dict[str, np.ndarray]:
        return joined((part.changes(weights, units) for part in self.parts), less=0)


def is_calibrated(loss: Loss) -> bool:
    """Whether there is one mean to regress the outcome on."""
    return predicts_means(loss) and not loss.classes


def joined(parts: Iterable[Mapping[str, np.ndarray]], less: float) -> dict[str, np.ndarray]:
    """In order, and with the Gini coefficient of events: twice the AUC, `less` one."""
    found = {name: values for part in parts for name, values in part.items()}
    if "auc" in found:
        found["gini"] = 2 * found["auc"] - less
    if "log_loss" in found:
        found.pop("deviance", None)  # It says the same.
    return {name: found[name] for name in ORDER if name in found}


def measured(
    loss: Loss,
    rows: SharedRows,
    places: Mapping[str, np.ndarray],
    tail: float,
    n_replicates: int,
    seed: int,
) -> dict[str, pd.DataFrame]:
    """The metrics with their intervals, for each segment, which has the rows at its `places`."""
    segments, (name,) = [], rows.scores
    for chosen in places.values():
        part = rows.take(chosen)
        measure = Figures(loss, part.table, part.totals)
        figures = [Figure(name, metric) for metric in measure(part.totals[:, None])]
        # A slice spares each replicate a copy of its weights.
        where = slice(None) if len(chosen) == len(rows.weights) else chosen
        segments.append(Segment(where, part, {name: measure}, figures))
    index = pd.Index([figure.metric for figure in segments[0].figures], name="metric")
    found = intervals(rows, segments, tail, n_replicates, seed)
    tables = {x: pd.DataFrame(y, index, list(LIMITS)) for x, y in zip(places, found)}
    if "auc" in index:
        for table in tables.values():
            table.loc["gini"] = 2 * table.loc["auc"] - 1
    return tables
