"""What the intervals of a fit and of a bootstrap share: levels, sides, ranges and tables."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError, check_between, check_choice

SHRUNKEN = (
    "A penalty biases the estimates toward zero, so no interval or p-value is given: it would not "
    "cover the true coefficients."
)
GREATEST_ALPHA = 0.1
"""A level up to this is a significance level, which statsmodels takes in the same place."""


def tail_of(level: float, side: str) -> float:
    """The probability with which each limit may miss."""
    check_choice("side", side, ("both", "lower", "upper"))
    if (level := check_between("level", level, 0, 1)) <= GREATEST_ALPHA:
        raise OptionError(
            f"level is the share that an interval covers, not the share that it misses. For a "
            f"{100 - 100 * level:g}% interval, give {1 - level:g} in place of {level:g}."
        )
    return (1 - level) / (2 if side == "both" else 1)


def finish(
    limits: np.ndarray, estimate: np.ndarray, side: str, ranges: np.ndarray | None
) -> np.ndarray:
    """Open the side that was not asked for, and keep within the feasible `ranges`."""
    limits = limits.copy()
    if side != "both":
        limits[int(side == "lower")] = np.inf if side == "lower" else -np.inf
    if ranges is not None:
        lower, upper = np.clip(limits, *ranges)
        limits = np.array([np.minimum(lower, estimate), np.maximum(upper, estimate)])
    return np.where(np.isnan(estimate), np.nan, limits)


def as_frame(limits: np.ndarray, index: Any) -> pd.DataFrame:
    return pd.DataFrame({"lower": limits[0], "upper": limits[1]}, index)


def with_estimate(estimate: np.ndarray, limits: np.ndarray, index: Any) -> pd.DataFrame:
    return pd.DataFrame({"estimate": estimate, "lower": limits[0], "upper": limits[1]}, index)


def effect_table(
    labels: list[str], estimate: np.ndarray, se: np.ndarray, limits: np.ndarray
) -> pd.DataFrame:
    table = with_estimate(estimate, limits, pd.Index(labels, name="variable"))
    table.insert(1, "se", np.where(np.isnan(estimate), np.nan, se))
    return table


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """A table without the columns that are empty for this kind of fit."""
    return table.dropna(axis=1, how="all")
