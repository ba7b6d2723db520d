"""Predictions for new rows: all that a model needs once its training data are gone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.data import columns as col
from jaxreg.data.encoders import Encoded, Encoder, from_series, terms_of
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.response import ResponseEncoder
from jaxreg.data.rows import RowOptions, offsets
from jaxreg.errors import DataError, OptionError, check_between, check_choice, warn
from jaxreg.linalg.matrices import Matrix
from jaxreg.losses import Loss
from jaxreg.losses.kernel import Mean
from jaxreg.model.absorbed import as_terms

KINDS = ("mean", "linear", "rate", "class", "terms")


class NewRows(NamedTuple):
    X: ModelMatrix
    offset: np.ndarray
    """With NaN for a row that has a gap, here or in a term."""
    labels: pd.Index | None


@dataclass(frozen=True)
class Predictor:
    encoder: Encoder
    coef: np.ndarray
    """With 0 for a redundant term."""
    loss: Loss
    mean: Mean | None
    response: ResponseEncoder
    columns: RowOptions
    effects: tuple[np.ndarray, ...] = ()
    """For each absorbed factor, by level."""
    null: np.ndarray | None = None
    """If terms are redundant, their `estimability.null_vector`."""

    def __post_init__(self) -> None:
        for array in (self.coef, *self.effects):
            array.flags.writeable = False

    @property
    def terms(self) -> list[str]:
        return terms_of(self.encoder)

    def read(self, new: Any, kind: str, offset: Any = None, exposure: Any = None) -> NewRows:
        """Encode new data. An offset or exposure comes from its argument, or else its column."""
        check_choice("kind", kind, KINDS)
        if isinstance(new, pd.Series):
            new = from_series(new, self.encoder)
        labelled, frame = isinstance(new, pd.DataFrame), None
        sources = {
            role: getattr(self.columns, role) if given is None else given
            for role, given in (("offset", offset), ("exposure", exposure))
        }
        if col.is_frame(new):
            named = [source for source in sources.values() if isinstance(source, str)]
            new = frame = col.as_frame(new, [*self.encoder.variables, *named])
        X, missing = self.encode(new)
        frame = pd.DataFrame(index=range(len(X))) if frame is None else frame
        per_row = {}
        for role, source in sources.items():
            if source is None or (role == "exposure" and kind == "rate"):
                continue
            if source is True:
                raise DataError(f"The model was fitted with an {role} array, so give {role}= too.")
            values = np.full(len(X), source) if isinstance(source, int | float) else source
            per_row[role] = col.as_column(values, role, frame, labelled)
        total, log_exposure = offsets(per_row, len(X))
        total = total if log_exposure is None else total + log_exposure
        return NewRows(X, np.where(missing, np.nan, total), frame.index if labelled else None)

    def encode(self, new: Any) -> Encoded:
        """The design of new rows. Those whose prediction the fit does not determine are missing."""
        X, missing = self.encoder.encode(new)
        if self.null is None:
            return Encoded(X, missing)
        first = int(self._has_constant)
        products = as_terms(X) @ self.null[first:] + self.null[:first].sum()
        if (unknown := (np.abs(products) > 1) & ~missing).any():
            warn(
                f"{unknown.sum():,} of {len(X):,} rows have no prediction, since the fit does not "
                "determine it. They have a combination of levels that its data lacked, or "
                "vary a column that was constant or collinear there."
            )
        return Encoded(X, missing | unknown)

    @property
    def _has_constant(self) -> bool:
        return self.encoder.intercept or bool(self.effects)

    def term_rows(self, X: ModelMatrix) -> Matrix:
        """The rows over all the terms, absorbed ones included. They are dense if X is."""
        X, ones = as_terms(X), [np.ones((len(X), 1))] * self._has_constant
        if X.coded or scipy.sparse.issparse(X.numeric):
            return scipy.sparse.hstack([*ones, X.sparse()], "csr")
        return np.hstack([*ones, X.numeric])

    def eta(self, rows: NewRows) -> np.ndarray:
        intercept = self.encoder.intercept
        eta = rows.X @ self.coef[intercept:] + (self.coef[0] if intercept else 0) + rows.offset
        for effects, factor in zip(self.effects, rows.X.absorbed, strict=True):
            eta += effects.take(factor.codes)
        return eta

    def absorbed(self) -> dict[str, pd.Series]:
        levels = self.encoder.absorbed_levels
        return {
            name: pd.Series(effects, labels.copy(deep=True), name=name, copy=True)
            for (name, labels), effects in zip(levels.items(), self.effects)
        }

    def convert(self, eta: np.ndarray, kind: str, threshold: float | None = None) -> np.ndarray:
        """Linear predictors as means or classes. Without a declared mean they stay the same."""
        values = eta if kind == "linear" or self.mean is None else self.mean(eta)
        if kind != "class":
            if threshold is not None:
                raise OptionError('threshold goes with kind="class".')
            return values
        classes = self.response.classes or ((0, 1) if self.loss.binary else None)
        if classes is None:
            raise OptionError(
                f"Classes need a response with two values, not {self.response.name!r}."
            )
        if threshold is None and self.mean is None:
            raise OptionError(
                f"The loss {self.loss.name!r} declares no mean, so eta is not a probability. Give "
                "threshold=, the eta from which a row counts as an event."
            )
        if threshold is None:
            threshold = 0.5 if self.loss.binary else sum(self.response.codes) / 2
        elif self.loss.binary:
            threshold = check_between("threshold", threshold, 0, 1, closed=True)
        labels = pd.Series(classes).to_numpy()[(values >= threshold).astype(int)]
        if (gaps := np.isnan(values)).any():
            labels = labels.astype(float if labels.dtype.kind in "iuf" else object)
            labels[gaps] = np.nan
        return labels
