"""New outcomes of rows: their intervals, and draws of them from a bootstrap's replicates."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from jaxreg.data import columns as col
from jaxreg.data.encoders import from_series
from jaxreg.data.limits import MAX_TABLE_CELLS
from jaxreg.errors import DataError, OptionError
from jaxreg.inference.covariance import Linear
from jaxreg.intervals import wald
from jaxreg.intervals.methods import Resampled
from jaxreg.intervals.outcomes import BEYOND, MOST_DRAWS, RUN_CELLS, Mixture
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.small import square_root
from jaxreg.losses.links import FAR
from jaxreg.losses.predictions import OutcomeSampler, evaluate
from jaxreg.losses.samplers import DISTRIBUTIONS
from jaxreg.model import limits, targets
from jaxreg.model.fitted import FittedModel
from jaxreg.model.outputs import RowRuns
from jaxreg.model.predictor import NewRows, Predictor, labels_at
from jaxreg.resampling.refits import NOT_CONVERGED
from jaxreg.runtime import draws
from jaxreg.runtime.backend import Array, pad_rows
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.devices import on_host
from jaxreg.runtime.threads import in_parallel

Sampler = Callable[..., Array]
DRAW_SIZE = 1 << 16
"""Outcomes are drawn so many at a time, so that one compiled program serves."""


def intervals(
    model: FittedModel, new: Any, rows: NewRows, weights: Any, tail: float, in_runs: RowRuns
) -> pd.DataFrame:
    """Each row's mean, with the limits of a new outcome."""
    predictor = model.predictor
    if predictor.loss.classes:
        raise OptionError('A class has no interval. Those of its probabilities are of="mean".')
    dispersion = _checked_dispersions(model, new, rows, weights, "An interval for an outcome")
    ends, unseen = np.full((2, len(rows.X)), np.nan), model.unseen_errors(rows.X)
    for part, etas in in_runs:
        if dispersion is None:
            ends[:, part] = _limits_of_several(model, etas, tail, unseen[part])
        else:
            ends[:, part] = _limits_of_one(model, etas[0], tail, unseen[part, 0], dispersion[part])
    return limits.with_estimate(predictor.convert(predictor.eta(rows), "mean"), ends, rows.labels)


def _limits_of_one(
    model: FittedModel, eta: Linear, tail: float, unseen: np.ndarray, dispersion: np.ndarray
) -> np.ndarray:
    """Shape (2, rows). `unseen` is the further error of `eta` that new shrunk levels bring."""
    predictor, df = model.predictor, model.inference.covariance.df
    se = np.hypot(model.analytic.standard_errors(eta), unseen)
    if predictor.loss.squared:
        return wald.limits(eta.estimate, np.sqrt(se**2 + dispersion), tail, df)

    def means(eta: np.ndarray) -> np.ndarray:
        eta = np.maximum(eta, 0) if predictor.loss.mean_falls else eta
        return np.clip(predictor.convert(eta.ravel(), "mean"), -FAR, FAR).reshape(eta.shape)

    known, ends = np.isfinite(se + dispersion), np.full((2, len(se)), np.nan)
    mixture = Mixture(eta.estimate[known], se[known], df, dispersion[known], means)
    if (family := DISTRIBUTIONS.get(predictor.loss.sampler)) is None:
        ends[:, known] = mixture.simulated(functools.partial(_around_means, model), tail)
    else:
        ends[:, known] = mixture.limits(family, model.inference.settings, tail)
    return ends


def _limits_of_several(
    model: FittedModel, etas: list[Linear], tail: float, unseen: np.ndarray
) -> np.ndarray:
    """Quantiles of new outcomes, over what the predictors might be. Shape (2, rows).

    `unseen` has the further error of each row's predictors that new shrunk levels bring.
    """
    predictor, k = model.predictor, len(etas)
    n_draws, variances = min(round(BEYOND / tail), MOST_DRAWS), model.inference.covariance.matrix
    eta = np.column_stack([x.estimate for x in etas])
    spread = np.empty((len(eta), k, k))
    for i, j in zip(*np.triu_indices(k)):
        both = [variances.variances(etas[i].contrasts + x * etas[j].contrasts) for x in (1, -1)]
        spread[:, i, j] = spread[:, j, i] = (both[0] - both[1]) / 4
    spread[:, range(k), range(k)] += unseen**2
    roots = square_root(np.nan_to_num(spread))
    # Evenly spaced shares in a random order leave far less noise than random ones.
    shares, random = (np.arange(n_draws) + 0.5) / n_draws, np.random.default_rng(0)
    noise = np.array([random.permutation(ndtri(shares)) for _ in range(k)])
    noise[0] = random.permutation(stdtrit(model.inference.covariance.df, shares))
    found = np.empty((2, len(eta)))
    for rows in blocks(len(eta), RUN_CELLS // n_draws):
        tried = (eta[rows, :, None] + roots[rows] @ noise).swapaxes(0, 1).reshape(k, -1).T
        if predictor.loss.quantile is None:
            outcomes = _from_predictors(predictor, rows.start, tried)
        else:
            outcomes = evaluate(predictor.loss, "quantile", np.resize(shares, len(tried)), tried)
        outcomes = outcomes.reshape(-1, n_draws)
        found[:, rows] = np.quantile(outcomes, [tail, 1 - tail], 1, method="inverted_cdf")
    return np.where(np.isfinite(spread).all(axis=(1, 2)), found, np.nan)


def simulated(
    model: FittedModel,
    new: Any,
    rows: NewRows,
    weights: Any,
    resampled: Resampled,
    in_runs: RowRuns,
) -> pd.DataFrame:
    """An outcome for each replicate and row."""
    predictor, status, seed = model.predictor, resampled.refits.status, resampled.seed
    dispersion = _checked_dispersions(model, new, rows, weights, "simulate")
    if len(rows.X) * len(status) > MAX_TABLE_CELLS:
        raise OptionError(
            f"{len(status):,} outcomes for each of {len(rows.X):,} rows are past the limit of "
            f"{MAX_TABLE_CELLS:,} numbers. Simulate fewer rows at a time."
        )
    # A replicate draws one effect for each new shrunk level, which all the rows of it share.
    loadings = model.unseen_loadings(rows.X)
    effects = np.random.default_rng(seed).standard_normal((loadings[0].shape[1], len(status)))
    found = np.full((len(status), len(rows.X)), np.nan)
    for part, etas in in_runs:
        eta = targets.of_predictors(etas, resampled, marked=dispersion is not None)
        if len(effects):
            eta = eta + np.column_stack([(own[part] @ effects).T.ravel() for own in loadings])
        if dispersion is None:
            own_seed = int(draws.streams(seed, part[:1])[0] >> np.uint64(1))
            found[:, part] = _from_predictors(predictor, own_seed, eta).reshape(len(status), -1)
        else:
            found[:, part] = predictor.convert(eta[:, 0], "mean").reshape(len(status), -1)
    if dispersion is not None:
        found = _around_means(model, seed, found, dispersion)
    found[status == NOT_CONVERGED] = np.nan
    if predictor.loss.classes:
        positions = np.nan_to_num(found).astype(int)
        found = labels_at(predictor.response.classes, positions, np.isnan(found))
    return pd.DataFrame(found, pd.RangeIndex(len(status), name="replicate"), rows.labels)


def _checked_dispersions(
    model: FittedModel, new: Any, rows: NewRows, weights: Any, what: str
) -> np.ndarray | None:
    """One for each row, if the loss can draw outcomes. Several predictors need none."""
    model.predictor.loss.require_sampler(what)
    if not model.predictor.loss.has_several:
        return np.broadcast_to(_dispersions(model, new, weights), len(rows.X))
    if weights is not None:
        raise OptionError("The loss estimates the spread of an outcome, so it takes no weights=.")
    return None


def _dispersions(model: FittedModel, new: Any, weights: Any) -> np.ndarray:
    """Of the new rows' outcomes. Their weights come from the argument, or else their column."""
    source = model.predictor.columns.weights if weights is None else weights
    dispersion = model.inference.statistics.outcome_dispersion
    if not np.isfinite(dispersion):
        raise OptionError("New outcomes need a dispersion, which takes more rows than terms.")
    if new is None and weights is None:
        solved = model.training("Outcomes without new data").solved
        return dispersion / (solved.problem.weights * solved.weight_scale)
    if source is True:
        raise DataError("The model was fitted with an array of weights, so give weights= too.")
    if source is None or isinstance(source, numbers.Real):
        values = np.array([1 if source is None else source], float)
    else:
        new = model.training_rows("Outcomes") if new is None else new
        new = from_series(new, model.predictor.encoder) if isinstance(new, pd.Series) else new
        frame = col.table_of(new)
        values = col.as_numbers(col.as_column(source, "weights", frame, new is frame))
    if (values <= 0).any():
        raise DataError("The weight of a new outcome must be positive.")
    return dispersion / values


def _around_means(model: FittedModel, seed: int, mean: np.ndarray, dispersion: Any) -> np.ndarray:
    """An outcome for each mean, or NaN where that or its dispersion is unknown."""
    assert model.predictor.loss.sampler is not None
    sampler, settings = model.predictor.loss.sampler, dict(model.inference.settings)
    dispersion = np.broadcast_to(dispersion, mean.shape)
    known = np.isfinite(mean + dispersion) & (dispersion > 0)
    # With no dispersion, as after a perfect fit, an outcome is its mean.
    found = np.where(dispersion == 0, mean, np.nan)
    found[known] = _drawn(sampler, settings, seed, mean[known], dispersion[known])
    return found


def _from_predictors(predictor: Predictor, seed: int, eta: np.ndarray) -> np.ndarray:
    """An outcome for each row of several predictors, or NaN where one is unknown."""
    known, found = np.isfinite(eta).all(axis=1), np.full(len(eta), np.nan)
    found[known] = _drawn(OutcomeSampler.of(predictor.loss), {}, seed, eta[known])
    return found


@functools.partial(jit, static_argnums=[0])
def _sampled(sampler: Sampler, settings: dict, seed: Array, number: Array, *given: Array) -> Array:
    return sampler(jax.random.fold_in(jax.random.key(seed), number), *given, **settings)


def _drawn(sampler: Sampler, settings: dict, seed: int, *given: np.ndarray) -> np.ndarray:
    """`sampler(key, *given, **settings)`, for any number of rows."""
    found = np.empty(len(given[0]))

    def fill(run: slice) -> None:
        padded = (pad_rows(x[run], DRAW_SIZE) for x in given)
        with on_host():
            values = _sampled(sampler, settings, seed, run.start // DRAW_SIZE, *padded)
        found[run] = np.asarray(values)[: run.stop - run.start]

    list(in_parallel(fill, blocks(len(found), DRAW_SIZE)))
    return found
