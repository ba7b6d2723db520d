"""Average marginal effects: how the mean changes with each column, through all its terms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.constraints import Terms
from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns
from jaxreg.data.levels import factorize
from jaxreg.errors import DataError, OptionError, suggestion
from jaxreg.inference.covariance import Linear
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.matrices import Matrix
from jaxreg.model.fitted import FittedModel
from jaxreg.model.predictor import NewRows

STEP = 1e-5
"""Of a column's spread, or of a smaller value: a central difference is then right to 9 digits."""
LEAST_VALUE = 1e-4
"""Of the spread. A step for a value nearer to zero would be lost in rounding."""
JUMP = 1e-2
"""Of the spread of `eta`: a change of more over one step is a jump, not a slope."""
MAX_CELLS = 2_000_000_000
"""Rows times the levels that are compared: each level takes a pass over the rows."""
RUN_CELLS = 2_000_000
"""Rows times replicates at a time."""


class Effects(NamedTuple):
    labels: list[str]
    linear: Linear
    replicates: np.ndarray
    """Shape (replicates, effects)."""


def effects(
    model: FittedModel, new: Any, variables: Sequence[str] | str | None, moves: np.ndarray
) -> Effects:
    """`moves` are the replicates' working coefficients less the fit's, shape (replicates, p)."""
    chosen = None if variables is None else np.atleast_1d(variables).tolist()
    is_plain = isinstance(model.predictor.encoder, Columns)
    found = list((_of_columns if is_plain else _of_formula)(model, new, chosen, moves))
    if not found:
        raise OptionError("The model has no column that could have an effect.")
    labels, linears, replicates = zip(*found)
    estimate, contrasts, slopes = zip(*(linear[:3] for linear in linears))
    linear = Linear(
        np.concatenate(estimate),
        _stacked(contrasts),
        _stacked(slopes),
        model.predictor.mean is None,
    )
    return Effects([label for each in labels for label in each], linear, np.hstack(replicates))


def _stacked(parts: Sequence[Matrix]) -> Matrix:
    return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], "csr")


def _derivatives(model: FittedModel, eta: np.ndarray) -> list[np.ndarray]:
    """Of the mean. A loss that declares none predicts `eta` itself."""
    if model.predictor.mean is None:
        return [eta, np.ones_like(eta), np.zeros_like(eta)]
    return [x.reshape(eta.shape) for x in model.predictor.mean.derivatives(eta.ravel())]


def _averages(
    model: FittedModel,
    eta: np.ndarray,
    weights: np.ndarray,
    change: Callable[[np.ndarray], np.ndarray],
    moves: np.ndarray,
    order: int,
) -> np.ndarray:
    """For each replicate, the weighted sum of the mean's derivative of this order."""
    runs = blocks(len(moves), max(1, RUN_CELLS // len(eta)))
    sums = (weights @ _derivatives(model, eta[:, None] + change(moves[x].T))[order] for x in runs)
    return np.concatenate([np.zeros(0), *sums])


def _complete(model: FittedModel, new: Any) -> tuple[NewRows, np.ndarray]:
    """The new rows that have a prediction, and which those are."""
    rows = model.predictor.read(new, "mean")
    if not (known := np.isfinite(rows.offset)).any():
        raise DataError("None of the rows has a prediction.")
    return NewRows(rows.X.take(known), rows.offset[known], None), known


def _of_columns(
    model: FittedModel, new: Any, chosen: list[str] | None, moves: np.ndarray
) -> Iterator[Effects]:
    """Each column is one term, so its effect is its coefficient times the average slope."""
    predictor = model.predictor
    if new is None:
        solved = model.training("Effects without new data").solved
        X, eta, shares = solved.problem.design.matrix(), solved.eta, solved.problem.shares
    else:
        eta = predictor.eta(rows := _complete(model, new)[0])
        X, shares = model.linear(eta, predictor.term_rows(rows.X)).contrasts, 1 / len(eta) + 0 * eta
    names = list(predictor.encoder.names) if chosen is None else chosen
    if not names:
        return
    terms = model.linear_terms.take(Terms(model.terms).positions(names, "margins"))
    _, slope, bend = _derivatives(model, eta)
    average, pull = shares @ slope, scipy.sparse.csr_array(((shares * bend) @ X)[None])
    own = scipy.sparse.csr_array(np.nan_to_num(terms.estimate)[:, None])
    linear = Linear(average * terms.estimate, average * terms.contrasts + own @ pull, terms.slopes)
    averages = _averages(model, eta, shares, lambda move: X @ move, moves, 1)
    yield Effects(
        names, linear, averages[:, None] * (terms.estimate + (terms.contrasts @ moves.T).T)
    )


class _Average(NamedTuple):
    """A weighted sum of the rows' means."""

    value: float
    gradient: np.ndarray
    """Over all the terms."""
    replicates: np.ndarray


def _of_formula(
    model: FittedModel, new: Any, chosen: list[str] | None, moves: np.ndarray
) -> Iterator[Effects]:
    """An effect is the difference between two averages, with the column set one way and another."""
    predictor = model.predictor
    if new is None:
        problem = model.training("Effects without new data").solved.problem
        frame, offset, shares = model.training_rows("Effects"), problem.offset, problem.shares
    else:
        rows, known = _complete(model, new)
        frame, offset, shares = (
            col.as_frame(new)[known],
            rows.offset,
            np.ones(known.sum()) / known.sum(),
        )
    levels = _levels(model, frame, chosen)
    if len(frame) * sum(map(len, levels.values())) > MAX_CELLS:
        raise OptionError(
            f"Comparing so many levels over {len(frame):,} rows would take too long. Choose "
            "variables=, or give a sample of the rows."
        )

    def with_values(name: str, values: Any) -> NewRows:
        changed = frame.copy(deep=False)
        changed[name] = values
        X, missing = predictor.encode(changed)
        return NewRows(X, np.where(missing, np.nan, offset), None)

    def eta_at(name: str, values: np.ndarray) -> np.ndarray:
        return predictor.eta(with_values(name, values))

    def average(rows: NewRows, weights: np.ndarray) -> _Average:
        eta, X = predictor.eta(rows), predictor.term_rows(rows.X)
        mean, slope, _ = _derivatives(model, eta)
        working = model.linear(eta, X).contrasts if len(moves) else X
        replicates = _averages(model, eta, weights, lambda move: working @ move, moves, 0)
        return _Average(weights @ mean, np.nan_to_num((weights * slope) @ X), replicates)

    def difference(label: str, high: _Average, low: _Average) -> Effects:
        value, gradient, replicates = (np.asarray(a) - b for a, b in zip(high, low))
        return Effects([label], model.linear(value[None], gradient[None]), replicates[:, None])

    for name, labels in levels.items():
        if not labels:
            ends = _around(col.as_numbers(frame[name]), functools.partial(eta_at, name))
            weights = shares / np.where(ends[0] > ends[1], ends[0] - ends[1], np.inf)
            yield difference(name, *(average(with_values(name, end), weights) for end in ends))
            continue
        columns = (_filled(frame[name], label) for label in labels)
        averages = (average(with_values(name, column), shares) for column in columns)
        base = next(averages)
        for label, each in zip(labels[1:], averages):
            yield difference(f"{name}[{label}]", each, base)


def _filled(like: pd.Series, label: Any) -> Any:
    """A column with one level in every row. Text is a categorical, which need not be hashed."""
    if isinstance(like.dtype, pd.CategoricalDtype) and label in like.dtype.categories:
        categories, ordered = like.dtype.categories, like.dtype.ordered
    elif isinstance(label, str):
        categories, ordered = pd.Index([label]), False
    else:
        return label
    return pd.Categorical.from_codes(
        np.full(len(like), categories.get_loc(label)), categories, ordered
    )


def _levels(model: FittedModel, frame: pd.DataFrame, chosen: list[str] | None) -> dict[str, list]:
    """For each column: its levels with the baseline first, or none if it is a number."""
    formula: Any = model.predictor.encoder
    for name in chosen or ():
        if name not in formula.side.columns:
            hint = suggestion(name, formula.side.columns)
            raise OptionError(f"margins: no term has a column {name!r}. {hint}")
    learnt = {
        x.text if x.bare else x.factor_column: formula.learnt.levels[x.text]
        for x in formula.side.expressions
        if x.text in formula.learnt.levels
    }
    bases = {f.column: f.terms.index(None) for f in formula.factors if None in f.terms}
    found = {}
    for name in formula.side.columns if chosen is None else chosen:
        column = frame[name]
        if name in learnt:
            labels = list(learnt[name])
            found[name] = [labels.pop(bases.get(name, 0)), *labels]
        elif col.holds_levels(column) or column.dtype.kind == "b":
            found[name] = factorize(column).labels.tolist()
        else:
            found[name] = []
    return found


def _around(x: np.ndarray, eta_at: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """Values just above and just below x, within its range and on its own side of any jump."""
    spread = np.nanstd(x)
    step = (
        STEP * np.clip(np.abs(x), LEAST_VALUE * spread, spread) if spread else STEP * (abs(x) + 1)
    )
    ends = [
        np.clip(end, np.nanmin(x), np.nanmax(x)) if spread else end for end in (x + step, x - step)
    ]
    eta = eta_at(x)
    most = JUMP * (eta.std() or np.abs(eta).max())
    return [np.where(np.abs(eta_at(end) - eta) > most, x, end) for end in ends]
