"""Averages of the mean and of its slopes over some rows, as functions of the coefficients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns
from jaxreg.data.predictors import formulas_of, map_encoders
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.matrices import Matrix, dense, has_entries, indicators
from jaxreg.model.fitted import FittedModel
from jaxreg.model.slopes import NoSlope, design_slopes

RUN_CELLS = 2_000_000
"""Rows times replicates at a time."""
UNDETERMINED = (
    "the fit does not determine it: its column is collinear with others, or it needs a "
    "combination of levels that the data lack"
)


class Sum(NamedTuple):
    """A weighted sum over the rows, as a function of the coefficients."""

    value: np.ndarray
    """Shape (outputs,): the mean, or the probability of each class."""
    gradient: np.ndarray
    """Shape (outputs, all the terms)."""
    replicates: np.ndarray
    """Shape (replicates, outputs)."""

    def less(self, other: "Sum") -> "Sum":
        return Sum(*(own - theirs for own, theirs in zip(self, other)))  # type: ignore[operator]


def by_replicate(
    sums: Callable[[np.ndarray], Any], moves: np.ndarray, n_cells: int, *shape: int
) -> np.ndarray:
    """`sums` takes some of the moves as columns, and gives a result of this `shape` for each."""
    runs = blocks(len(moves), max(1, RUN_CELLS // n_cells))
    return np.concatenate([np.zeros((0, *shape)), *(sums(moves[run].T) for run in runs)])


class Varied:
    """The terms that use one column of a table, which are encoded again as its values change."""

    def __init__(self, model: FittedModel, frame: pd.DataFrame, name: str, n_terms: int) -> None:
        def narrowed(encoder: Any) -> Any:
            return encoder if isinstance(encoder, Columns) else encoder.terms_with(name)

        self.encoder = map_encoders(model.predictor.encoder, narrowed)
        self.frame, self.name = frame[list(self.encoder.variables)], name
        self.is_sparse = any(
            x.text in formula.learnt.levels
            for formula in formulas_of(self.encoder)
            for x in formula.side.expressions
        )
        X = self.encoder.encode(self.frame.iloc[:1]).X
        columns = np.arange(X.width) if self.is_sparse else X.positions
        self.placing = indicators(model.reported.start + self.encoder.intercept + columns, n_terms)

    def compact(self, values: Any, rows: Any = slice(None)) -> Matrix:
        """The design of these rows at these values: sparse, or else only the columns that vary."""
        changed = self.frame.iloc[rows].copy(deep=False)
        changed[self.name] = values
        X = self.encoder.encode(changed).X
        return X.sparse() if self.is_sparse else X.numeric

    def placed(self, compact: Matrix) -> Matrix:
        """Over all the terms."""
        return csr_array(compact) @ self.placing


@dataclass(frozen=True)
class Population:
    """The rows that effects are averaged over. `X` and other designs cover all the terms."""

    model: FittedModel
    frame: pd.DataFrame
    X: Matrix
    eta: np.ndarray
    """Shape (rows, predictors), even for one."""
    shares: np.ndarray
    moves: np.ndarray
    """Of all the terms, shape (replicates, terms)."""
    coef: np.ndarray
    owners: np.ndarray
    """1 where a term is a predictor's. Shape (terms, predictors)."""

    def predictors(self, X: Matrix, coefs: np.ndarray) -> np.ndarray:
        """Shape (rows, predictors), or for coefficients as columns (rows, columns, predictors)."""
        own = coefs.reshape(len(coefs), -1, 1) * self.owners[:, None]
        return (X @ own.reshape(len(coefs), -1)).reshape(X.shape[0], *coefs.shape[1:], -1)

    def derivatives(self, eta: np.ndarray, along: np.ndarray | None = None) -> list[np.ndarray]:
        """As `Mean.derivatives`, with an axis of outputs and, in the last two, of predictors."""
        mean, (*shape, k) = self.model.predictor.mean, eta.shape
        if mean is None:
            slope = np.broadcast_to(np.eye(1, k), (*shape, 1, k))
            return [eta[..., :1], slope, 0 * slope]
        rows = [None if x is None else x.reshape(-1, *mean.eta_shape) for x in (eta, along)]
        value, *others = mean.derivatives(*rows)  # type: ignore[arg-type]
        return [value.reshape(*shape, -1), *(x.reshape(*shape, -1, k) for x in others)]

    def gradient(self, X: Matrix, slopes: np.ndarray) -> np.ndarray:
        """Of an average with these slopes in `eta`, shape (rows, outputs, predictors)."""
        sums = X.T @ (self.shares[:, None] * slopes.reshape(len(slopes), -1))
        return np.einsum("tok,tk->ot", sums.reshape(-1, *slopes.shape[1:]), self.owners)

    def is_determined(self, *parts: Matrix) -> bool:
        """Whether the fit determines the prediction of each row of their sum."""
        null = self.model.predictor.null
        return null is None or bool(np.abs(sum(X @ null for X in parts)).max() <= 1)

    def among(self, rows: np.ndarray) -> "Population":
        shares = self.shares[rows] / self.shares[rows].sum()
        return replace(
            self, frame=self.frame[rows], X=self.X[rows], eta=self.eta[rows], shares=shares
        )

    def slope(self, name: str) -> Sum | str:
        """The average of `mean'(eta) * d eta / d x`, or why there is none."""
        x = col.as_floats(self.frame[name])
        if not (known := np.isfinite(x)).all():  # A term may handle gaps, which have no slope.
            return self.among(known).slope(name) if known.any() else "it has only gaps"
        varied = Varied(self.model, self.frame, name, len(self.coef))
        try:
            D = varied.placed(design_slopes(x, varied.compact))
        except NoSlope as why:
            return str(why)
        if not has_entries(D).any():
            return "its terms change only in steps. Make it a factor to compare the steps"
        if not self.is_determined(D * (x.std() or np.abs(x).max() or 1)):
            return UNDETERMINED
        rate = self.predictors(D, self.coef)
        _, slope, bend = self.derivatives(self.eta, rate)

        def sums(some: np.ndarray) -> np.ndarray:
            slopes = self.derivatives(self.eta[:, None] + self.predictors(self.X, some))[1]
            rates = rate[:, None] + self.predictors(D, some)
            return np.tensordot(self.shares, np.einsum("ibok,ibk->ibo", slopes, rates), 1)

        value = self.shares @ np.einsum("iok,ik->io", slope, rate)
        gradient = self.gradient(D, slope) + self.gradient(self.X, bend)
        return Sum(value, gradient, by_replicate(sums, self.moves, slope.size, len(value)))

    def mean(self, change: Matrix, shift: np.ndarray) -> Sum:
        """The average mean, with `change` added to X, and the row `shift` to each of its rows."""
        predictor = self.model.predictor

        def added(coefs: np.ndarray) -> np.ndarray:
            return self.predictors(change, coefs) + self.predictors(shift[None], coefs)

        eta = self.eta + added(self.coef)
        mean, slope, _ = self.derivatives(eta)

        def sums(some: np.ndarray) -> np.ndarray:
            moved = eta[:, None] + self.predictors(self.X, some) + added(some)
            rows = moved.reshape(-1, eta.shape[1]) if predictor.loss.has_several else moved.ravel()
            means = predictor.convert(rows, "mean").reshape(*moved.shape[:2], -1)
            return np.tensordot(self.shares, means, 1)

        gradient = self.gradient(self.X, slope) + self.gradient(change, slope)
        gradient += np.tensordot(self.shares, slope, 1) @ self.owners.T * shift
        replicates = by_replicate(sums, self.moves, eta.size, mean.shape[1])
        return Sum(self.shares @ mean, gradient, replicates)

    def changes(self, name: str, labels: list, additive: bool) -> Iterator[Sum | str]:
        """From the first level to each other. If `additive`, each moves every row alike."""
        varied, column = Varied(self.model, self.frame, name, len(self.coef)), self.frame[name]
        as_given, none = varied.compact(column), np.zeros(len(self.coef))

        def change_to(label: Any) -> Matrix:
            return varied.placed(varied.compact(_filled(column, [label], len(column))) - as_given)

        to_base = change_to(labels[0])
        base, known = self.mean(to_base, none), self.is_determined(self.X, to_base)
        if not additive:
            for change in map(change_to, labels[1:]):
                determined = known and self.is_determined(self.X, change)
                yield self.mean(change, none).less(base) if determined else UNDETERMINED
            return
        first_row = np.zeros(len(labels), int)
        rows = varied.placed(varied.compact(_filled(column, labels, 1), first_row))
        link, first = self.model.predictor.loss.link, dense(rows[:1])
        for shift in ((dense(rows[j : j + 1]) - first)[0] for j in range(1, len(labels))):
            step, steps = shift @ self.coef, (shift @ self.coef + self.moves @ shift)[:, None]
            if not (known and self.is_determined(shift[None])):
                yield UNDETERMINED
            elif not is_separable(self.model):
                yield self.mean(to_base, shift).less(base)
            elif link == "log":
                gradient = np.expm1(step) * base.gradient + np.exp(step) * base.value[0] * shift
                yield Sum(np.expm1(step) * base.value, gradient, np.expm1(steps) * base.replicates)
            else:
                yield Sum(np.array([step]), shift[None], steps)


def is_separable(model: FittedModel) -> bool:
    """Whether a step in `eta` multiplies every mean, or adds to it, alike."""
    mean, loss = model.predictor.mean, model.predictor.loss
    return not loss.has_several and (mean is None or loss.link in ("log", "identity"))


def _filled(like: pd.Series, labels: list, repeats: int) -> Any:
    """A column with each label so many times. Text is a categorical, which need not be hashed."""
    if isinstance(like.dtype, pd.CategoricalDtype) and set(labels) <= set(like.dtype.categories):
        return pd.Categorical(labels, dtype=like.dtype).repeat(repeats)
    is_text = all(label is None or isinstance(label, str) for label in labels)
    return (pd.Categorical(labels) if is_text else pd.Index(labels)).repeat(repeats)
