"""Looks for the slip behind a fit that has no estimate, once the solver has failed."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxreg.data.predictors import formulas_of
from jaxreg.data.sample import Sample
from jaxreg.errors import ConvergenceError, JaxregWarning, SeparationError, listing
from jaxreg.model.specification import Statement


def likely_causes(error: ConvergenceError, statement: Statement) -> list[str]:
    """Sentences to put before the error's own."""
    found, loss = [], statement.loss
    if isinstance(error, SeparationError):
        with warnings.catch_warnings(action="ignore", category=JaxregWarning):
            sample = statement.read()  # A fit lets go of these columns, to save memory.
        if loss.binary and (leaks := list(_separating_columns(sample))):
            found.append(
                f"The response is predicted perfectly by {listing(map(repr, leaks))} alone, as it "
                "would be by a copy of itself."
            )
        found += [
            f"The column {name!r} holds numbers as text, so each value is a level: convert it."
            for name in _numbers_as_text(sample)
        ]
    if loss.arguments is None and not found:
        found.append("If your loss is a log-likelihood, it needs a minus sign, to be minimised.")
    return found


def _separating_columns(sample: Sample) -> Iterator[str]:
    X, y = sample.X, sample.response.y
    if isinstance(X.numeric, np.ndarray) and np.array_equal(np.unique(y), [0, 1]):
        for position, x in zip(X.positions, X.numeric.T):
            others, events = x[y == 0], x[y == 1]
            if others.max() < events.min() or events.max() < others.min():
                yield sample.blocks[0].encoder.names[position]


def _numbers_as_text(sample: Sample) -> Iterator[str]:
    for formula in formulas_of(sample.encoder):
        for name, levels in formula.learnt.levels.items():
            if name in formula.learnt.text and pd.notna(pd.to_numeric(levels, "coerce")).all():
                yield name
