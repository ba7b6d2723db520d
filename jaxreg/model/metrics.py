"""Measures of predictions on held-out rows, for many weightings of those rows at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Ranking(NamedTuple):
    """The shares of events and of non-events at or above each distinct score, from the top."""

    events: np.ndarray
    others: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> "Ranking":
        """`weights` has shape (weightings, rows)."""
        order = np.argsort(-score)
        last_of_tie = np.r_[np.flatnonzero(np.diff(score[order])), len(order) - 1]
        ordered, shares = weights[:, order], []
        for side in (y[order], 1 - y[order]):
            sums = np.cumsum(ordered * side, axis=1)[:, last_of_tie]
            shares.append(np.pad(sums / sums[:, -1:], ((0, 0), (1, 0))))
        return cls(*shares)


def measure(scores: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric that the columns of `scores` allow, for each row of `weights`."""

    def mean(values: np.ndarray) -> np.ndarray:
        return weights @ values / totals

    totals, found = weights.sum(axis=1), {}
    column = {str(name): values.to_numpy() for name, values in scores.items()}
    y = column["y"]
    if "mean" in column:
        squares, centred = mean((y - column["mean"]) ** 2), y - y.mean()
        found["rmse"] = np.sqrt(squares)
        found["r_squared"] = 1 - squares / (mean(centred**2) - mean(centred) ** 2)
    found |= {
        name: mean(column[name]) for name in ("deviance", "loss", "log_loss") if name in column
    }
    if "event" in column:
        events, others = Ranking.of(column["event"], column["eta"], weights)
        found["auc"] = np.trapezoid(events, others, axis=1)
        found["ks"] = np.abs(events - others).max(axis=1)
    if "probability" in column:
        found["brier"] = mean((column["event"] - column["probability"]) ** 2)
    return found
