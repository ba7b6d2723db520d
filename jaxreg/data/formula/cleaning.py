"""The terms that learn how to deal with gaps, outliers and rare levels."""

import math
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from jaxreg.data.columns import as_floats, holds_levels
from jaxreg.data.formula.quantiles import quantiles
from jaxreg.data.levels import Levels, factorize, match, recode
from jaxreg.errors import check_between, check_count

POOL = "other"


@stateful_transform
def impute(x: Any, value: Any = None, *, _counts: Any = None, _state: dict) -> Any:
    """Gaps become `value`: by default the median, or the commonest level of a factor."""
    column = pd.Series(x)
    if not _state:
        _state.update(_filling(column, _counts, value))
    if not _state["factor"]:
        values = as_floats(column)
        return np.where(np.isnan(values), _state["value"], values)
    codes, labels, ordered = factorize(column)
    if (at := match([_state["value"]], labels.tolist())[0]) < 0:
        at, labels, ordered = len(labels), pd.Index([*labels, _state["value"]]), False
    return Levels(np.where(codes < 0, np.intp(at), codes), labels, ordered).as_column(column)


def _filling(column: pd.Series, counts: np.ndarray | None, value: Any) -> dict[str, Any]:
    if holds_levels(column):
        if value is None:
            levels = factorize(column)
            value = levels.labels[_sizes(levels, counts).argmax()]
        return {"value": _plain(value), "factor": True}
    if value is None:
        value = _quantiles(column, counts, 0.5)
    elif isinstance(value, str) or np.ndim(value) or not math.isfinite(value):
        raise ValueError(f"the gaps of numbers must be filled with a number, not {value!r}")
    return {"value": float(value), "factor": False}


@stateful_transform
def is_missing(x: Any, *, _state: dict) -> np.ndarray:
    """1 for a gap, and otherwise 0."""
    gaps = pd.Series(x).isna().to_numpy()
    _state.setdefault("occurred", bool(gaps.any()))
    return gaps.astype(float)


@stateful_transform
def winsor(x: Any, share: float = 0.01, *, _counts: Any = None, _state: dict) -> np.ndarray:
    """Caps this share of the values at each end, and any infinity."""
    column = pd.Series(x)
    if not _state:
        share = check_between("its share", share, 0, 0.5, closed=True)
        lower, upper = _quantiles(column, _counts, [share, 1 - share]).tolist()
        _state.update(lower=lower, upper=upper)
    return np.clip(as_floats(column), _state["lower"], _state["upper"])


@stateful_transform
def lump(g: Any, least: int, *, _counts: Any = None, _state: dict) -> pd.Series:
    """Pools the levels that have fewer than `least` rows, and at prediction those never seen.

    If no level is so rare there is no pool to estimate, and a new level counts as the rarest.
    """
    column = pd.Series(g)
    levels = factorize(column)
    if not _state:
        least, sizes = check_count("its least number of rows", least), _sizes(levels, _counts)
        kept = [_plain(label) for label in levels.labels[sizes >= least]]
        has_pool = ((sizes > 0) & (sizes < least)).any()
        _state.update(kept=kept, rest=len(kept) if has_pool else int(sizes[sizes > 0].argmin()))
    places = match(levels.labels.tolist(), _state["kept"])
    codes = recode(levels.codes, np.where(places < 0, _state["rest"], places))
    return Levels(codes, pd.Index(lumped_labels(_state)), False).as_column(column)


def lumped_labels(state: dict) -> list[str]:
    """Those of the levels that are kept, and then of the pool if there is one."""
    labels, pool = [str(level) for level in state["kept"]], POOL
    while pool in labels:
        pool = f"({pool})"
    return labels + [pool] * (state["rest"] == len(labels))


def _quantiles(column: pd.Series, counts: np.ndarray | None, shares: Any) -> np.ndarray:
    """Of the finite values."""
    values = as_floats(column)
    if not (finite := np.isfinite(values)).any():
        raise ValueError("it has no value to learn from")
    return quantiles(values[finite], None if counts is None else counts[finite], shares)


def _sizes(levels: Levels, counts: np.ndarray | None) -> np.ndarray:
    if not (known := levels.codes >= 0).any():
        raise ValueError("it has no value to learn from")
    counts = None if counts is None else counts[known]
    return np.bincount(levels.codes[known], counts, len(levels.labels))


def _plain(label: Any) -> str | bool | int | float:
    """A level in a type that a saved model can hold."""
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, str | int | float) else str(label)
