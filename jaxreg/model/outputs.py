"""Predictions as functions of the coefficients, which is what their intervals need."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.inference.covariance import Linear
from jaxreg.intervals.wald import critical
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.matrices import row_norms, scale_columns, scale_rows
from jaxreg.losses.links import LINKS, Link
from jaxreg.losses.predictions import link_mean
from jaxreg.model import limits
from jaxreg.model.distributions import with_infinities
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import NewRows, Predictor

NO_SLOPE = 1e-3
"""An output that has levelled off in a predictor has less slope than exp(-AT_LIMIT) left."""

RowRuns = Iterator[tuple[np.ndarray, list[Linear]]]
"""The positions of some rows, with each of their linear predictors."""


def runs(model: FittedModel, rows: NewRows, size: int) -> RowRuns:
    """The rows that have a prediction, with about `size` values of predictors at a time."""
    predictor = model.predictor
    eta = predictor.eta(rows).reshape(len(rows.X), len(predictor.names))
    known = np.flatnonzero(np.isfinite(eta).all(axis=1))
    for part in (known[run] for run in blocks(len(known), max(1, size // eta.shape[1]))):
        X = predictor.term_rows(rows.X.take(part))
        if predictor.loss.has_several:
            pairs = zip(eta[part].T, predictor.owners.T)
            yield part, [model.linear(own, scale_columns(X, mask)) for own, mask in pairs]
            continue
        found = model.linear(eta[part, 0], X)
        # The terms' degrees of freedom say nothing of an absorbed level's.
        yield part, [found._replace(slopes=0 * found.slopes) if predictor.effects else found]


class Outputs(NamedTuple):
    """The predictions of one kind, on the scale on which they are nearest to linear.

    With one predictor that is the scale of `eta`, and the mean is applied to its limits.
    """

    predictor: Predictor
    kind: str

    @property
    def are_predictors(self) -> bool:
        return self.kind == "linear" or not self.predictor.loss.has_several

    @property
    def fall(self) -> bool:
        """Whether the predictions fall as the outputs rise, as under an inverse link."""
        return self.kind != "linear" and self.are_predictors and self.predictor.loss.mean_falls

    @property
    def link(self) -> Link:
        loss = self.predictor.loss
        if self.kind == "linear" or self.predictor.mean is None:
            return LINKS["identity"]
        return LINKS["logit" if loss.classes else loss.link or "identity"]

    def __call__(self, eta: np.ndarray) -> np.ndarray:
        """Shape (rows, outputs)."""
        return self.link.eta(self.predictor.convert(eta, self.kind)).reshape(len(eta), -1)

    def _slopes(self, eta: np.ndarray) -> np.ndarray:
        """Shape (rows, outputs, predictors)."""
        (n, k), mean = eta.shape, self.predictor.mean
        if self.kind == "linear" or mean is None:
            return np.broadcast_to(np.eye(len(self.labels), k), (n, len(self.labels), k))
        rates = link_mean(self.link).derivatives(self(eta).ravel())[1].reshape(n, -1, 1)
        slopes = mean.derivatives(eta)[1].reshape(n, -1, k)
        return np.nan_to_num(slopes / rates, posinf=0, neginf=0)

    def linearized(self, etas: list[Linear]) -> Iterator[Linear]:
        """Each output, by the delta method."""
        if self.are_predictors or self.predictor.mean is None:
            yield from etas if self.are_predictors else etas[:1]
            return
        eta = np.column_stack([x.estimate for x in etas])
        for value, slope in zip(self(eta).T, self._slopes(eta).swapaxes(0, 1)):
            parts = [[scale_rows(x, own) for x in each[1:3]] for each, own in zip(etas, slope.T)]
            contrasts, over_terms = map(sum, zip(*parts))
            yield Linear(value, contrasts, over_terms)

    def table(self, model: FittedModel, rows: NewRows, ends: np.ndarray) -> pd.DataFrame:
        """`ends` has shape (2, rows, outputs). The table has a row for each row and output.

        An output that follows a predictor to its limit has no interval.
        """
        predictor, index, eta = self.predictor, rows.labels, self.predictor.eta(rows)
        if not predictor.loss.has_several:
            ends = np.maximum(ends, 0) if self.fall else ends
            ends = np.sort([predictor.convert(end[:, 0], self.kind) for end in ends], axis=0)
            return limits.with_estimate(predictor.convert(eta, self.kind), ends, index)
        shown = with_infinities(model, eta)
        if (is_far := np.isinf(shown)).any():
            follows = (np.abs(self._slopes(eta)) > NO_SLOPE) & is_far[:, None]
            ends = np.where(follows.any(axis=2), np.nan, ends)
        estimate = shown if self.kind == "linear" else predictor.convert(eta, self.kind)
        ends = self.link.mean_of(ends.ravel()).reshape(2, -1)
        if estimate.ndim > 1:
            levels = [range(len(estimate)) if index is None else index, self.labels]
            inner = "predictor" if self.kind == "linear" else "class"
            index = pd.MultiIndex.from_product(levels).set_names(inner, level=-1)
        elif predictor.mean is not None:
            ends = np.clip(ends, *predictor.loss.y_range)
        return limits.with_estimate(estimate.ravel(), ends, index)

    @property
    def labels(self) -> list[Any]:
        if self.kind == "linear":
            return self.predictor.names
        return list(self.predictor.response.classes or ()) if self.predictor.loss.classes else [0]


def _with_new_levels(
    model: FittedModel, rows: NewRows, outputs: Outputs, ends: np.ndarray, tail: float
) -> np.ndarray:
    """Widen the limits of rows with a new level of a shrunk factor, whose effect is unknown."""
    errors = model.unseen_errors(rows.X)
    if not (is_new := errors.any(axis=1)).any():
        return ends
    etas, errors = model.predictor.eta(rows).reshape(errors.shape)[is_new], errors[is_new]
    # The new effects pass through the delta method as coefficients of their own.
    slopes = [scale_columns(errors, unit) for unit in np.eye(errors.shape[1])]
    each = list(outputs.linearized([Linear(eta, x, x) for eta, x in zip(etas.T, slopes)]))
    centre = np.column_stack([x.estimate for x in each])
    widths = critical(tail) * np.column_stack([row_norms(x.contrasts) for x in each])
    below, above = np.hypot(ends[:, is_new] - centre, widths)
    ends[:, is_new] = centre - below, centre + above
    return ends


def confidence_table(
    model: FittedModel,
    rows: NewRows,
    outputs: Outputs,
    tail: float,
    in_runs: RowRuns,
    limits_of: Callable[[list[Linear]], np.ndarray],
) -> pd.DataFrame:
    """Predictions with their intervals, whether from a covariance or from replicates.

    `limits_of` takes the predictors of a run. It gives the limits of the first output for each
    row, then those of the second, and so on: shape (2, outputs * rows).
    """
    ends = np.full((2, len(rows.X), len(outputs.labels)), np.nan)
    for part, etas in in_runs:
        ends[:, part] = limits_of(etas).reshape(2, -1, len(part)).mT
    return outputs.table(model, rows, _with_new_levels(model, rows, outputs, ends, tail))
