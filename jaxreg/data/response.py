"""Turns a response into the numbers that a loss expects."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data.columns import as_numbers, column_of, holds_levels, refuse_rows
from jaxreg.data.encoders import Encoder
from jaxreg.data.levels import codes_in, factorize, match
from jaxreg.errors import DataError, OptionError, listing, suggestion


class Coding(NamedTuple):
    """What a loss expects of its response."""

    loss: str
    y_range: tuple[float, float]
    labels: bool
    """Whether two labels of any kind become 0 and 1."""
    event: Any = None


class Response(NamedTuple):
    y: np.ndarray
    encoder: "ResponseEncoder"


class ResponseEncoder(NamedTuple):
    """How to read the response from a table."""

    columns: tuple[str, ...]
    classes: tuple[Any, Any] | None = None
    """The label of a non-event and that of the event, if the response has two values."""
    codes: tuple[float, float] = (0.0, 1.0)
    """What the loss sees for each class."""
    encoder: Encoder | None = None
    """For a transformed response, what makes it from the table's columns."""

    @property
    def name(self) -> str:
        return " + ".join(self.columns)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The response of new rows, with NaN for gaps."""
        if self.encoder is not None:
            X, missing = self.encoder.encode(frame)
            y = np.where(missing[:, None], np.nan, X.dense())
        elif self.classes is not None and self.codes != self.classes:
            return mark_events(column_of(frame, self.columns[0]), self.classes)
        else:
            y = np.column_stack([as_numbers(column_of(frame, name)) for name in self.columns])
        return y[:, 0] if y.shape[1] == 1 else y


def encode_response(
    columns: Sequence[pd.Series], coding: Coding, encoder: Encoder | None = None
) -> Response:
    """The response of columns without gaps: shape (rows,), or (rows, columns) for several."""
    reader = ResponseEncoder(tuple(str(column.name) for column in columns), encoder=encoder)
    if len(columns) > 1:
        return Response(np.column_stack([_in_range(column, coding) for column in columns]), reader)
    column = columns[0]
    classes = _classes(column, coding)
    if classes is not None:
        return Response(mark_events(column, classes), reader._replace(classes=classes))
    if coding.event is not None:
        raise OptionError(f"event= is for a binary loss and two labels, not for {column.name!r}.")
    y = np.array(_in_range(column, coding))
    if not coding.labels and len(ends := _few_values(y)) == 2:
        reader = reader._replace(
            classes=tuple(column.iloc[ends].tolist()), codes=tuple(y[ends].tolist())
        )
    return Response(y, reader)


def _in_range(column: pd.Series, coding: Coding) -> np.ndarray:
    y, (low, high) = as_numbers(column), coding.y_range
    if low == sys.float_info.min:
        span = "above 0"
    else:
        span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
    refuse_rows((y < low) | (y > high), column, f"must be {span} for the {coding.loss} loss")
    return y


def mark_events(column: pd.Series, classes: tuple[Any, Any]) -> np.ndarray:
    """1 for the event, 0 for the other label, and NaN for a gap."""
    levels = factorize(column)
    codes, gaps = codes_in(levels, classes), levels.codes < 0
    refuse_rows((codes < 0) & ~gaps, column, f"must be {classes[0]!r} or {classes[1]!r}")
    return np.where(gaps, np.nan, codes)


def find_events(columns: Sequence[pd.Series], coding: Coding) -> np.ndarray | None:
    """Which rows are events, in a response that may have gaps; None if it is not of that kind."""
    known = columns[0].dropna()
    try:
        classes = _classes(known, coding) if len(columns) == 1 and len(known) else None
    except DataError:  # If the rows that remain have the same fault, it is reported for them.
        return None
    return None if classes is None else mark_events(columns[0], classes) == 1


def _few_values(y: np.ndarray) -> list[int]:
    """A row for each value, from the least; or no rows if there are more than two values."""
    low, high = int(y.argmin()), int(y.argmax())
    return list(dict.fromkeys([low, high])) if ((y == y[low]) | (y == y[high])).all() else []


def _classes(column: pd.Series, coding: Coding) -> tuple[Any, Any] | None:
    text = holds_levels(column)
    if not (coding.labels or text):
        return None
    found = (column if text else column.iloc[_few_values(as_numbers(column))]).unique()
    if not len(found):
        return None
    ordered = isinstance(found, pd.Categorical) and found.ordered
    labels = (found.sort_values() if ordered else found).tolist()
    if not ordered:
        labels.sort(key=lambda value: (isinstance(value, str), value))
    if not text and any(0 < value < 1 for value in labels):
        return None
    if len(labels) == 1 and coding.labels:
        raise DataError(
            f"The response {column.name!r} has one class only ({labels[0]!r} in every row). "
            f"The {coding.loss} loss needs both events and non-events."
        )
    if len(labels) != 2:
        if coding.labels:
            raise DataError(
                f"The response {column.name!r} has {len(labels)} labels ({listing(labels, 5)}), "
                f"and the {coding.loss} loss needs two."
            )
        return None
    if coding.event is None:
        return labels[0], labels[1]
    event = match([coding.event], labels)[0]
    if event < 0:
        raise DataError(
            f"The event {coding.event!r} is not a label of {column.name!r}. "
            + suggestion(coding.event, labels)
        )
    return labels[1 - event], labels[event]
