"""The predictions of rows as users get them: with their design, terms and intervals."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data.encoders import INTERCEPT, Columns, from_series
from jaxreg.data.limits import MAX_TABLE_CELLS
from jaxreg.data.predictors import Predictors
from jaxreg.errors import OptionError, check_choice, warn
from jaxreg.inference.covariance import Linear
from jaxreg.linalg.by_predictor import main
from jaxreg.model import distributions, limits, new_outcomes
from jaxreg.model.fitted import FittedModel
from jaxreg.model.kinds import DISTRIBUTION_KINDS, KINDS
from jaxreg.model.outputs import Outputs, confidence_table, runs
from jaxreg.model.predictor import NewRows, Predictor

RUN_CELLS = 4_000_000
"""Rows times coefficients at a time."""
LEAST_RUN = 4096
"""Rows at a time in a model of many levels, whose rows are sparse."""


def _check_cells(n_rows: int, n_terms: int) -> None:
    if n_rows * n_terms > MAX_TABLE_CELLS:
        raise OptionError(
            f"A table of {n_rows:,} rows by {n_terms:,} terms is past the limit of "
            f"{MAX_TABLE_CELLS:,} numbers. Ask for fewer rows at a time."
        )


def predict(
    model: FittedModel, new: Any, kind: str, threshold: Any, at: Any, offset: Any, exposure: Any
) -> Any:
    predictor, classes = model.predictor, model.predictor.response.classes
    check_choice("kind", kind, KINDS)
    if threshold is not None and kind != "class":
        raise OptionError('threshold goes with kind="class".')
    if at is not None and kind not in ("quantile", "survival"):
        raise OptionError('at= goes with kind="quantile" or "survival".')
    if kind == "terms":
        return by_term(predictor, rows_for(model, new, kind, offset, exposure))
    if new is not None:
        rows = predictor.read(new, kind, offset, exposure)
        eta, index = predictor.eta(rows), rows.labels
    elif offset is None and exposure is None:
        eta, index = _of_training_rows(model, kind)
    else:
        raise OptionError('offset= and exposure= need the rows too. Or use kind="rate".')
    if kind in ("linear", "parameters"):
        eta = distributions.with_infinities(model, eta)
    if kind in DISTRIBUTION_KINDS:
        values, columns = distributions.predicted(predictor, eta, kind, at)
    else:
        values = predictor.convert(eta, kind, threshold)
        columns = predictor.names if kind == "linear" else classes
    if index is None:
        return values
    if values.ndim > 1:
        return pd.DataFrame(values, index, list(columns), copy=False)
    found = pd.Series(values, index, name=kind)
    if classes is not None and len(classes) == 2 and isinstance(classes[1], str):
        found.attrs["event"] = classes[1]  # For the plots of events against scores.
    return found


def _of_training_rows(model: FittedModel, kind: str) -> tuple[np.ndarray, pd.Index]:
    """Their `eta` and their labels."""
    predictor, training = model.predictor, model.training("Predictions without new data")
    sample, eta = training.spec.sample, training.solved.eta.copy()
    if predictor.loss.classes == "ordered":  # The solver's have a constant more in common.
        n_shifted = len(predictor.names) - len(predictor.loss.predictors)
        eta[:, :n_shifted] += predictor.coef[predictor.n_linked] - eta[0, 1]
    if kind == "rate" and sample.log_exposure is not None:
        main(eta)[:] -= sample.log_exposure
    return eta, sample.rows.index[sample.rows.used]


def design(model: FittedModel, new: Any) -> pd.DataFrame:
    encoder = model.predictor.encoder
    new = from_series(new, encoder) if isinstance(new, pd.Series) else new
    X, missing = encoder.encode(new)
    _check_cells(len(X), X.width)
    values = np.column_stack([np.ones((len(X), int(encoder.intercept))), X.dense()])
    values[missing] = np.nan
    return pd.DataFrame(
        values, new.index if isinstance(new, pd.DataFrame) else None, model.terms, copy=False
    )


def by_term(predictor: Predictor, rows: NewRows) -> pd.DataFrame:
    """Each part of `eta`. They add up to it."""
    encoder, X, found = predictor.encoder, rows.X, {}
    slopes = predictor.coef[encoder.intercept :]
    if encoder.intercept:
        found[INTERCEPT] = np.full(len(X), predictor.coef[0])
    if isinstance(encoder, Predictors):
        constants = (member.constant for member in encoder.members if member.constant)
        found |= {x: np.full(len(X), slopes[encoder.names.index(x)]) for x in constants}
    if isinstance(encoder, Columns):
        _check_cells(len(X), X.width)
        found |= dict(zip(encoder.names, (X.dense() * slopes).T))
    else:
        for term in encoder.formula_terms:
            own = np.zeros(len(slopes))
            own[term.columns] = slopes[term.columns]
            found[term.name] = X @ own
    found |= {part.name: x.take(part.codes) for part, x in zip(X.absorbed, predictor.effects)}
    table = pd.DataFrame(found, rows.labels)
    if predictor.columns.offset is not None or predictor.columns.exposure is not None:
        table.insert(len(found), "offset", rows.offset, allow_duplicates=True)
    table[np.isnan(rows.offset)] = np.nan
    return table


def rows_for(model: FittedModel, new: Any, kind: str, offset: Any, exposure: Any) -> NewRows:
    """The new rows, or else those of the fit with their own offsets."""
    if new is not None:
        return model.predictor.read(new, kind, offset, exposure)
    if offset is not None or exposure is not None:
        raise OptionError('offset= and exposure= need the rows too. Or use "rate".')
    frame, sample = model.training_rows("These predictions"), model.training("").spec.sample
    has_rate = kind == "rate" and sample.log_exposure is not None
    offsets = sample.offset - sample.log_exposure if has_rate else sample.offset
    return NewRows(model.predictor.encoder.encode(frame).X, offsets, frame.index)


def interval(
    model: FittedModel, new: Any, rows: NewRows, of: str, level: float, weights: Any
) -> pd.DataFrame:
    tail = limits.tail_of(level, "both")
    if weights is not None and of != "outcome":
        raise OptionError('weights= goes with of="outcome".')
    in_runs = runs(model, rows, max(RUN_CELLS // model.inference.basis.shape[1], LEAST_RUN))
    if model.inference.withheld.any():
        warn(limits.SHRUNKEN)
        in_runs = iter(())
    if of == "outcome":
        return new_outcomes.intervals(model, new, rows, weights, tail, in_runs)
    outputs = Outputs(model.predictor, of)

    def limits_of(etas: list[Linear]) -> np.ndarray:
        return np.hstack([model.analytic.limits(x, tail) for x in outputs.linearized(etas)])

    return confidence_table(model, rows, outputs, tail, in_runs, limits_of)
