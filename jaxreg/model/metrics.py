"""Measures of predictions on held-out rows, for many weightings of those rows at once."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array


class Ranking:
    """Rows from the highest score down, grouped at the corners of their ROC curve."""

    def __init__(self, y: np.ndarray, score: np.ndarray) -> None:
        tie = np.unique(-score, return_inverse=True)[1]
        share = np.bincount(tie, y) / np.bincount(tie)
        # Neighbours of one class lie on a straight part of the curve. Group 0 is its empty start.
        corner = (np.diff(share) != 0) | (share[1:] % 1 != 0)
        places = np.cumsum(np.r_[True, corner])[tie], np.arange(len(y))
        self.tallies = [csr_array((side, places)) for side in (y, 1 - y)]

    def curve(self, weights: np.ndarray) -> list[np.ndarray]:
        """The shares of events and of non-events above each corner, for each column of weights."""
        sums = [np.cumsum(tally @ weights, axis=0) for tally in self.tallies]
        return [part / part[-1] for part in sums]


class Metrics:
    """Each metric that the columns of `scores` allow."""

    def __init__(self, scores: pd.DataFrame) -> None:
        y, self.ranking = scores["y"], None
        rows = {name: scores[name] for name in ("deviance", "loss", "log_loss") if name in scores}
        if "probability" in scores:
            rows["brier"] = (scores["event"] - scores["probability"]) ** 2
        if "mean" in scores:
            centred = y - y.mean()
            rows |= {"error": (y - scores["mean"]) ** 2, "y": centred, "y squared": centred**2}
        if "event" in scores:
            self.ranking = Ranking(scores["event"].to_numpy(float), scores["eta"].to_numpy())
        self.names, self.rows = list(rows), np.array([*rows.values(), np.ones(len(y))], float)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """`weights` has shape (rows, weightings)."""
        sums = self.rows @ weights
        found = dict(zip(self.names, sums / sums[-1]))
        if "error" in found:
            error, variance = found.pop("error"), found.pop("y squared") - found.pop("y") ** 2
            found = {"rmse": np.sqrt(error), "r_squared": 1 - error / variance, **found}
        if self.ranking is not None:
            events, others = self.ranking.curve(weights)
            found["auc"] = np.trapezoid(events, others, axis=0)
            found["ks"] = np.abs(events - others).max(axis=0)
        return found
