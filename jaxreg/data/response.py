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
from jaxreg.data.reasons import HINT
from jaxreg.errors import DataError, OptionError, listing, suggestion

MAX_CLASSES = 30
"""The time to compile the derivatives grows with the square of their number."""
AFFIRMATIVE = ("1", "true", "y", "yes")
"""Labels that say by themselves that they are the event."""


class Coding(NamedTuple):
    """What a loss expects of its response."""

    loss: str
    y_range: tuple[float, float]
    labels: bool
    """Whether two labels of any kind become 0 and 1."""
    event: Any = None
    kind: str | None = None
    """It is "unordered" or "ordered" for several classes, or "censored" for a time and an event."""
    classes: Sequence[Any] | None = None
    """Their order, if the user has stated it."""


class Response(NamedTuple):
    y: np.ndarray
    encoder: "ResponseEncoder"


class ResponseEncoder(NamedTuple):
    """How to read the response from a table."""

    columns: tuple[str, ...]
    classes: tuple[Any, ...] | None = None
    """The labels in order. If there are two, they are those of a non-event and of the event."""
    codes: tuple[float, ...] = (0.0, 1.0)
    """What the loss sees for each class."""
    encoder: Encoder | None = None
    """For a transformed response, what makes it from the table's columns."""
    event_by_spelling: bool = False
    """Whether only the order of the alphabet made one of two labels the event."""

    @property
    def name(self) -> str:
        return " + ".join(self.columns)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The response of new rows, with NaN for gaps."""
        if self.encoder is not None:
            try:
                X, missing = self.encoder.encode(frame)
            except DataError as error:  # The option that the hint names does not reach a response.
                raise DataError(str(error).removesuffix(f" {HINT}")) from None
            y = np.where(missing[:, None], np.nan, X.dense())
        elif self.classes is not None and (self.codes != self.classes or self.classes[2:]):
            return mark_events(column_of(frame, self.columns[0]), self.classes)
        else:
            y = np.column_stack([as_numbers(column_of(frame, name)) for name in self.columns])
        return y[:, 0] if y.shape[1] == 1 else y


def encode_response(
    columns: Sequence[pd.Series], coding: Coding, encoder: Encoder | None = None
) -> Response:
    """The response of columns without gaps: shape (rows,), or (rows, columns) for several."""
    reader = ResponseEncoder(tuple(str(column.name) for column in columns), encoder=encoder)
    if coding.kind == "censored":
        return Response(_censored_times(columns, coding), reader)
    if coding.kind is not None and len(columns) == 1:
        classes = _several_classes(columns[0], coding)
        reader = reader._replace(classes=classes, codes=tuple(map(float, range(len(classes)))))
        return Response(mark_events(columns[0], classes), reader)
    if len(columns) > 1:
        return Response(np.column_stack([_in_range(column, coding) for column in columns]), reader)
    column = columns[0]
    if (pair := _classes(column, coding)) is not None:
        is_stated = coding.event is not None or getattr(column.dtype, "ordered", False)
        is_word = isinstance(pair[1], str) and pair[1].lower() not in AFFIRMATIVE
        reader = reader._replace(classes=pair, event_by_spelling=is_word and not is_stated)
        if column.dtype.kind in "biuf":
            return Response((as_numbers(column) == pair[1]).astype(float), reader)
        return Response(mark_events(column, pair), reader)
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
        span = "above 0" if high == math.inf else f"strictly between 0 and {high:g}"
    elif low == -math.inf:
        span = f"at most {high:g}"
    else:
        span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
    refuse_rows((y < low) | (y > high), column, f"must be {span} for the {coding.loss} loss")
    return y


def _censored_times(columns: Sequence[pd.Series], coding: Coding) -> np.ndarray:
    if len(columns) != 2:
        raise DataError(
            f"The {coding.loss} loss takes two response columns, as in `time + event ~ x`, not "
            f"{len(columns)}. The event is 1 where it was seen, and 0 where the time is censored."
        )
    (time, event), why = map(as_numbers, columns), f"for the {coding.loss} loss"
    refuse_rows(time <= 0, columns[0], f"is a time, so must be above 0 {why}")
    problem = f"must be 1 for an event or 0 for a censored time {why}"
    refuse_rows((event != 0) & (event != 1), columns[1], problem)
    if not event.any():
        raise DataError(f"Every time is censored: the response {columns[1].name!r} has no event.")
    return np.column_stack([time, event])


def _several_classes(column: pd.Series, coding: Coding) -> tuple[Any, ...]:
    """The labels that occur, in order."""
    levels = factorize(column).among(None)
    labels, stated = levels.labels.tolist(), coding.classes
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"The response {column.name!r} has {len(labels):,} classes ({listing(labels, 5)}), "
            f"past the limit of {MAX_CLASSES} for the {coding.loss} loss. Group them."
        )
    if len(labels) == 1:
        raise DataError(
            f"The response {column.name!r} has one class only ({labels[0]!r} in every row). "
            f"The {coding.loss} loss needs at least two."
        )
    if stated is not None:
        places = match(labels, stated)
        refuse_rows((places < 0)[levels.codes], column, "must be one of the given classes")
        return tuple(labels[k] for k in np.argsort(places))
    if coding.kind == "ordered" and not levels.ordered:
        problem = (
            f"has labels with no order, which the {coding.loss} loss needs (list them from the "
            "lowest with classes=, or use an ordered categorical)"
        )
        refuse_rows(np.ones(len(column), bool), column, problem)
    return tuple(labels)


def mark_events(column: pd.Series, classes: tuple[Any, ...]) -> np.ndarray:
    """The position of each row's class, and NaN for a gap. Of two, the second is the event."""
    levels = factorize(column)
    codes, gaps = codes_in(levels, classes), levels.codes < 0
    choices = f"{listing(map(repr, classes[:-1]))} or {classes[-1]!r}"
    refuse_rows((codes < 0) & ~gaps, column, f"must be {choices}")
    return np.where(gaps, np.nan, codes)


def find_events(columns: Sequence[pd.Series], coding: Coding) -> np.ndarray | None:
    """Which rows are events, in a response that may have gaps; None if it is not of that kind."""
    known = columns[0].dropna()
    try:
        classes = _classes(known, coding) if len(columns) == 1 and len(known) else None
        classes = None if coding.kind else classes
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
