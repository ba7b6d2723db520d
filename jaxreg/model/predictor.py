"""Predictions for new rows: all that a model needs once its training data are gone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data.encoders import Encoder, from_series, terms_of
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.response import ResponseEncoder
from jaxreg.data.rows import RowOptions, offsets
from jaxreg.errors import DataError, OptionError, check_between, check_choice, warn
from jaxreg.losses import Loss
from jaxreg.losses.kernel import Mean

KINDS = ("mean", "linear", "rate", "class")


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
    groups: tuple[np.ndarray, ...] = ()
    """If the levels fall into groups that no row connects: for each factor, that of each level."""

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
        X, missing = self.encoder.encode(new)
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
        missing = missing | self._across_groups(X, missing)
        return NewRows(X, np.where(missing, np.nan, total), frame.index if labelled else None)

    def _across_groups(self, X: ModelMatrix, missing: np.ndarray) -> np.ndarray | bool:
        if not self.groups:
            return False
        groups = [of_level.take(part.codes) for of_level, part in zip(self.groups, X.absorbed)]
        if (across := (np.ptp(groups, axis=0) > 0) & ~missing).any():
            warn(
                f"{across.sum():,} of {len(X):,} rows have no prediction, since no rows of the fit "
                "connect their absorbed levels."
            )
        return across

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
