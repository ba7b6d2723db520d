"""Measures of predictions on held-out rows, for many weightings of those rows at once."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

METRICS = {
    "mean": ("rmse", "r_squared"),
    "deviance": ("deviance",),
    "loss": ("loss",),
    "probability": ("log_loss", "brier"),
    "event": ("auc", "ks"),
}
"""The metrics that each column of a table of scores allows."""
ROUNDING = 1e-12
"""The relative error of a sum of weights."""


def _rest(total: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The weight that is left without each unit, or NaN if the unit has it all."""
    return np.where(total - held > ROUNDING * total, total - held, np.nan)


class Ranking:
    """Rows from the highest score down, grouped at the corners of their ROC curve."""

    def __init__(self, y: np.ndarray, score: np.ndarray) -> None:
        tie = np.unique(-score, return_inverse=True)[1]
        share = np.bincount(tie, y) / np.bincount(tie)
        # Neighbours of one class lie on a straight part of the curve. Group 0 is its empty start.
        corner = (np.diff(share) != 0) | (share[1:] % 1 != 0)
        self.group, self.sides = np.cumsum(np.r_[True, corner])[tie], (y, 1 - y)
        self.tallies = [csr_array((side, (self.group, np.arange(len(y))))) for side in self.sides]

    def curve(self, weights: np.ndarray) -> list[np.ndarray]:
        """The shares of events and of non-events above each corner, for each column of weights."""
        sums = [np.cumsum(tally @ weights, axis=0) for tally in self.tallies]
        return [part / part[-1] for part in sums]

    def auc_changes(self, weights: np.ndarray, units: csr_array) -> np.ndarray:
        """As in `Metrics.changes`, from the means of DeLong's placement values in each class."""
        (events, others), at = self.curve(weights), self.group
        placements = 1 - (others[at] + others[at - 1]) / 2, (events[at] + events[at - 1]) / 2
        found = np.zeros(units.shape[0])
        for side, values in zip(self.sides, placements):
            total, held = weights @ side, units @ side
            centred = side * (values - (weights * side) @ values / total)
            found -= units @ centred / _rest(total, held)
        return found


class Metrics:
    """Each metric that the columns of `scores` allow."""

    def __init__(self, scores: pd.DataFrame) -> None:
        y, self.ranking = scores["y"], None
        rows = {name: scores[name] for name in ("deviance", "loss", "log_loss") if name in scores}
        if "probability" in scores:
            # A share stands for events and non-events in that proportion, as in the other metrics.
            event, chance = scores["event"], scores["probability"]
            rows["brier"] = event * (1 - chance) ** 2 + (1 - event) * chance**2
        if "mean" in scores:
            centred = y - y.mean()
            rows |= {"error": (y - scores["mean"]) ** 2, "y": centred, "y squared": centred**2}
        if "event" in scores:
            self.ranking = Ranking(scores["event"].to_numpy(float), scores["eta"].to_numpy())
        self.names, self.rows = list(rows), np.array([*rows.values(), np.ones(len(y))], float)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """`weights` has shape (rows, weightings)."""
        found = self._of_sums(self.rows @ weights)
        if self.ranking is not None:
            events, others = self.ranking.curve(weights)
            found["auc"] = np.trapezoid(events, others, axis=0)
            found["ks"] = np.abs(events - others).max(axis=0)
        return found

    def changes(self, weights: np.ndarray, units: csr_array) -> dict[str, np.ndarray]:
        """How much each metric but KS changes when each unit in turn is left out.

        `units`, of shape (units, rows), has the part of the `weights` that each unit holds.
        """
        sums = self.rows @ weights[:, None]
        held = (units @ self.rows.T).T
        rest = np.vstack([(sums - held)[:-1], _rest(sums[-1], held[-1])])
        whole, without = self._of_sums(sums), self._of_sums(rest)
        found = {name: without[name] - whole[name] for name in whole}
        if self.ranking is not None:
            found["auc"] = self.ranking.auc_changes(weights, units)
        return found

    def _of_sums(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        found = dict(zip(self.names, sums / sums[-1]))
        if "error" in found:
            error, variance = found.pop("error"), found.pop("y squared") - found.pop("y") ** 2
            found = {"rmse": np.sqrt(error), "r_squared": 1 - error / variance, **found}
        return found
