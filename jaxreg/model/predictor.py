"""Predictions for new rows: all that a model needs once its training data are gone."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.data import columns as col
from jaxreg.data.encoders import Encoded, Encoder, from_series, terms_of
from jaxreg.data.matrix import ModelMatrix, joined
from jaxreg.data.predictors import Predictors, members_of
from jaxreg.data.response import ResponseEncoder
from jaxreg.data.rows import RowOptions, is_undefined, offsets
from jaxreg.errors import DataError, OptionError, check_between, check_choice, warn
from jaxreg.linalg.by_predictor import main, weighted
from jaxreg.linalg.matrices import Matrix
from jaxreg.losses import Loss
from jaxreg.losses.definition import MAIN
from jaxreg.losses.links import LINKS, Link
from jaxreg.losses.predictions import Mean
from jaxreg.model.absorbed import as_terms
from jaxreg.model.kinds import KINDS

DENSE_PAYS = 3
"""Rows with an entry in one of so many columns are quicker dense, and take little more memory."""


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

    @property
    def names(self) -> list[str]:
        """Of the linear predictors."""
        return [member.name for member in members_of(self.encoder)]

    @property
    def parameters(self) -> list[tuple[str, Link]]:
        """For each predictor, its name on its natural scale and the link that leads there."""
        loss = self.loss
        links = {MAIN: "identity" if loss.classes else loss.link or "identity", **loss.predictors}
        found = [(name, links.get(name, "identity")) for name in self.names]
        return [(natural_name(name, link), LINKS[link]) for name, link in found]

    @property
    def n_linked(self) -> int:
        """So many of the first terms are those of `eta`, to which the loss's link applies."""
        members = members_of(self.encoder)
        n_own = len(members) - len(self.loss.predictors) if self.loss.classes == "unordered" else 1
        return sum(len(member.terms) for member in members[:n_own])

    @property
    def owners(self) -> np.ndarray:
        """For several predictors: 1 where a term, absorbed or not, is a predictor's, else 0."""
        assert isinstance(self.encoder, Predictors)
        n_effects = sum(len(effects) - 1 for effects in self.effects)
        owners = np.pad(self.encoder.owners, (int(bool(self.effects)), n_effects))
        return np.eye(len(self.encoder.members))[owners]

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
            column = per_row[role] = col.as_column(values, role, frame, labelled)
            if self.is_tolerant:
                per_row[role] = column.mask(is_undefined(col.as_floats(column), role))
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
    def is_tolerant(self) -> bool:
        """Whether a row that cannot be predicted is missing, and not an error."""
        return members_of(self.encoder)[0].encoder.tolerant  # type: ignore[attr-defined]

    @property
    def _has_constant(self) -> bool:
        return self.encoder.intercept or bool(self.effects)

    def term_rows(self, X: ModelMatrix) -> Matrix:
        """The rows over all the terms, absorbed ones included."""
        X = joined([(as_terms(X), self._has_constant)])
        is_wide = X.width > DENSE_PAYS * (X.numeric.shape[1] + len(X.coded))
        return X.sparse() if is_wide or scipy.sparse.issparse(X.numeric) else X.dense()

    def eta(self, rows: NewRows) -> np.ndarray:
        """Shape (rows,) or, for several predictors, (rows, predictors)."""
        if isinstance(self.encoder, Predictors):
            eta = rows.X @ weighted(self.coef, np.eye(len(self.names))[self.encoder.owners])
            eta[np.isnan(rows.offset)] = np.nan
        else:
            intercept = self.encoder.intercept
            eta = rows.X @ self.coef[intercept:] + (self.coef[0] if intercept else 0)
        first = main(eta)
        first += rows.offset
        for effects, factor in zip(self.effects, rows.X.absorbed, strict=True):
            first += effects.take(factor.codes)
        return eta

    def absorbed(self) -> dict[str, pd.Series]:
        levels = self.encoder.absorbed_levels
        return {
            name: pd.Series(effects, labels.copy(deep=True), name=name, copy=True)
            for (name, labels), effects in zip(levels.items(), self.effects)
        }

    def convert(self, eta: np.ndarray, kind: str, threshold: float | None = None) -> np.ndarray:
        """Linear predictors as means or classes. Without a declared mean they stay the same."""
        values = eta if kind == "linear" else main(eta) if self.mean is None else self.mean(eta)
        if kind != "class":
            return values
        if self.loss.classes:
            if threshold is not None:
                raise OptionError("Of several classes the likeliest is taken, with no threshold.")
            return labels_at(self.response.classes, values.argmax(axis=1), np.isnan(values[:, 0]))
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
        return labels_at(classes, (values >= threshold).astype(int), np.isnan(values))


def natural_name(name: str, link: str) -> str:
    """Such as "sd" for "log_sd", or "exp(precision)"."""
    inverse = {"log": "exp", "logit": "sigmoid", "probit": "ndtr", "inverse": "reciprocal"}
    if link == "identity" or name.startswith(f"{link}_"):
        return name.removeprefix(f"{link}_")
    return f"{inverse[link]}({name})"


def labels_at(classes: Any, positions: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    labels = pd.Series(classes).to_numpy()[positions]
    if gaps.any():
        labels = labels.astype(float if labels.dtype.kind in "iuf" else object)
        labels[gaps] = np.nan
    return labels
