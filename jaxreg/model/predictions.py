"""More than the point prediction of new rows: their design, their terms, intervals and draws."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxreg.data import columns as col
from jaxreg.data.encoders import INTERCEPT
from jaxreg.errors import DataError, OptionError, warn
from jaxreg.inference.covariance import Linear
from jaxreg.intervals import wald
from jaxreg.linalg.blocks import blocks
from jaxreg.model import limits
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import NewRows, Predictor
from jaxreg.runtime.backend import pad_rows
from jaxreg.runtime.devices import on_host

MAX_DESIGN_CELLS = 500_000_000
"""A dense table of so many numbers takes 4 GB."""
RUN_CELLS = 4_000_000
"""Rows times coefficients, or times draws, at a time."""
N_OUTCOMES = 4096
"""Of each row. A 2.5% tail then has a simulation error of a quarter of a point."""
DRAW_SIZE = 1 << 16
"""Outcomes are drawn so many at a time, so that one compiled program serves."""


def design(model: FittedModel, new: Any) -> pd.DataFrame:
    encoder = model.predictor.encoder
    X, missing = encoder.encode(new)
    if len(X) * X.width > MAX_DESIGN_CELLS:
        raise OptionError(
            f"The design of {len(X):,} rows by {X.width:,} terms is past the limit of "
            f"{MAX_DESIGN_CELLS:,} numbers. Ask for fewer rows at a time."
        )
    values = np.column_stack([np.ones((len(X), int(encoder.intercept))), X.dense()])
    values[missing] = np.nan
    return pd.DataFrame(values, new.index if isinstance(new, pd.DataFrame) else None, model.terms)


def by_term(predictor: Predictor, rows: NewRows) -> pd.DataFrame:
    """Each part of `eta`. They add up to it."""
    encoder, X, found = predictor.encoder, rows.X, {}
    slopes = predictor.coef[encoder.intercept :]
    if encoder.intercept:
        found[INTERCEPT] = np.full(len(X), predictor.coef[0])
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


def runs_of(model: FittedModel, rows: NewRows, size: int) -> Iterator[tuple[np.ndarray, Linear]]:
    """The rows that have a prediction, so many at a time: their positions, and their `eta`."""
    eta = model.predictor.eta(rows)
    known = np.flatnonzero(np.isfinite(eta))
    for part in (known[run] for run in blocks(len(known), max(1, size))):
        found = model.linear(eta[part], model.predictor.term_rows(rows.X.take(part)))
        # The terms' degrees of freedom say nothing of an absorbed level's.
        yield part, found._replace(slopes=0 * found.slopes) if model.predictor.effects else found


def side_of_eta(predictor: Predictor, kind: str, side: str) -> str:
    falls = kind != "linear" and predictor.loss.mean_falls
    return {"lower": "upper", "upper": "lower"}.get(side, side) if falls else side


def converted(predictor: Predictor, rows: NewRows, kind: str, ends: np.ndarray) -> pd.DataFrame:
    """The table of predictions, from the limits of `eta`."""
    ends = np.maximum(ends, 0) if kind != "linear" and predictor.loss.mean_falls else ends
    ends = np.sort([predictor.convert(end, kind) for end in ends], axis=0)
    return limits.with_estimate(predictor.convert(predictor.eta(rows), kind), ends, rows.labels)


def interval(
    model: FittedModel, new: Any, rows: NewRows, of: str, level: float, weights: Any
) -> pd.DataFrame:
    predictor, tail = model.predictor, limits.tail_of(level, "both")
    ends, size = np.full((2, len(rows.X)), np.nan), RUN_CELLS // model.inference.basis.shape[1]
    if model.inference.shrinks:
        warn(limits.SHRUNKEN)
    runs = () if model.inference.shrinks else runs_of(model, rows, max(size, N_OUTCOMES))
    if of != "outcome":
        for part, eta in runs:
            ends[:, part] = model.analytic.limits(eta, tail)
        return converted(predictor, rows, of, ends)
    draw, dispersion = (
        sampler(model, "An interval for an outcome"),
        dispersions(model, new, weights),
    )
    mean, df = predictor.convert(predictor.eta(rows), "mean"), model.inference.covariance.df
    dispersion = np.broadcast_to(dispersion, mean.shape)
    for part, eta in runs:
        se = model.analytic.standard_errors(eta)
        if predictor.loss.squared:
            ends[:, part] = wald.limits(eta.estimate, np.sqrt(se**2 + dispersion[part]), tail, df)
            continue
        grid = stdtrit(df, (np.arange(N_OUTCOMES) + 0.5) / N_OUTCOMES)
        for run in blocks(len(part), RUN_CELLS // N_OUTCOMES):
            means = predictor.convert((eta.estimate[run] + np.outer(grid, se[run])).ravel(), "mean")
            outcomes = draw(0, means.reshape(N_OUTCOMES, -1), dispersion[part[run]])
            ends[:, part[run]] = np.quantile(outcomes, [tail, 1 - tail], 0, method="inverted_cdf")
    return limits.with_estimate(mean, ends, rows.labels)


def dispersions(model: FittedModel, new: Any, weights: Any) -> np.ndarray | float:
    """Of the new rows' outcomes. Their weights come from the argument, or else their column."""
    source = model.predictor.columns.weights if weights is None else weights
    dispersion = model.inference.statistics.outcome_dispersion
    if source is True:
        raise DataError("The model was fitted with an array of weights, so give weights= too.")
    if source is None or isinstance(source, int | float):
        values = np.array([1.0 if source is None else source])
    else:
        frame = col.as_frame(new) if col.is_frame(new) else pd.DataFrame(index=range(len(new)))
        values = col.as_numbers(col.as_column(source, "weights", frame, new is frame))
    if (values <= 0).any():
        raise DataError("The weight of a new outcome must be positive.")
    return dispersion / values


def sampler(model: FittedModel, what: str) -> Callable[[int, np.ndarray, Any], np.ndarray]:
    """A function of a seed, means and dispersions. It gives NaN where either is unknown."""
    function, settings = model.predictor.loss.require_sampler(what), model.inference.settings

    def draw(seed: int, mean: np.ndarray, dispersion: Any) -> np.ndarray:
        dispersion = np.broadcast_to(dispersion, mean.shape)
        known, found = np.isfinite(mean + dispersion), np.full(mean.shape, np.nan)
        given, drawn = (mean[known], dispersion[known]), [np.zeros(0)]
        for number, run in enumerate(blocks(int(known.sum()), DRAW_SIZE)):
            with on_host():
                key = jax.random.fold_in(jax.random.key(seed), number)
                values = function(key, *(pad_rows(x[run], DRAW_SIZE) for x in given), **settings)
            drawn.append(np.asarray(values)[: run.stop - run.start])
        found[known] = np.concatenate(drawn)
        return found

    return draw
