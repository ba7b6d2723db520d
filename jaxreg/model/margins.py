"""Average marginal effects: how the mean changes with each column, through all its terms."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.constraints import Terms
from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns, as_matrix, from_series
from jaxreg.data.levels import factorize
from jaxreg.data.predictors import Predictors, formulas_of, members_of
from jaxreg.data.rows import not_negative
from jaxreg.errors import DataError, OptionError, listing, suggestion, warn
from jaxreg.inference.covariance import Linear
from jaxreg.linalg.by_predictor import main
from jaxreg.linalg.matrices import Matrix, dense
from jaxreg.model.averages import UNDETERMINED, Population, Sum, by_replicate, is_separable
from jaxreg.model.bins import MISSING
from jaxreg.model.fitted import FittedModel

MAX_CELLS = 1_000_000_000
"""Rows times levels, where each level takes a pass over the rows."""
MAX_REPLICATE_CELLS = 20_000_000_000
"""Those times the replicates."""
MAX_GRADIENT_CELLS = 50_000_000
"""Levels times terms. Their errors take several arrays of this size."""
ON_BOUND = 1e-12
"""A coefficient this near zero may have its sign from rounding."""


class Effects(NamedTuple):
    labels: list[str]
    linear: Linear
    replicates: np.ndarray
    """Shape (replicates, effects)."""


def effects(
    model: FittedModel, new: Any, variables: Sequence[str] | str | None, moves: np.ndarray
) -> Effects:
    """`moves` are the replicates' working coefficients less the fit's, shape (replicates, p)."""
    encoder = model.predictor.encoder
    new = from_series(new, encoder) if isinstance(new, pd.Series) else new
    chosen = None if variables is None else list(dict.fromkeys(np.atleast_1d(variables).tolist()))
    if not encoder.variables or chosen == []:
        raise OptionError("There is no column that could have an effect.")
    if isinstance(encoder, Predictors) and not (new is None or col.is_frame(new)):
        new = pd.DataFrame(dense(as_matrix(new)), columns=encoder.members[0].encoder.names)
    of_model = _of_columns if isinstance(encoder, Columns) else _of_formula
    found = of_model(model, new, chosen, moves)
    # Averaging the mean over the rows cancels the bias of the coefficients.
    return found._replace(linear=found.linear._replace(shares_bias=model.predictor.mean is None))


def _derivatives(model: FittedModel, eta: np.ndarray) -> list[np.ndarray]:
    """The mean and its first two. A loss that declares no mean predicts `eta` itself."""
    if model.predictor.mean is None:
        return [eta, np.ones_like(eta), np.zeros_like(eta)]
    return [x.reshape(eta.shape) for x in model.predictor.mean.derivatives(eta.ravel())]


def _new_rows(model: FittedModel, new: Any) -> tuple[np.ndarray, Matrix, np.ndarray, np.ndarray]:
    """Which rows count; and for those, their design over all the terms, `eta` and shares."""
    predictor, roles = model.predictor, model.predictor.columns
    if roles.offset is True or roles.exposure is True:
        raise DataError("For effects on new rows, fit with the offset or exposure as a column.")
    rows = predictor.read(new, "mean")
    eta, shares = predictor.eta(rows), np.ones(len(rows.X))
    for name in (roles.weights, roles.frequency):
        if isinstance(name, str) and col.is_frame(new) and name in col.column_names(new):
            column = col.column_of(col.as_frame(new, [name]), name)
            shares = shares * not_negative(column, "a weight")
    if not (used := np.isfinite(main(eta)) & (shares > 0)).any():
        raise DataError("None of the rows has a prediction and a weight.")
    return (
        used,
        predictor.term_rows(rows.X.take(used)),
        eta[used],
        shares[used] / shares[used].sum(),
    )


def _of_columns(
    model: FittedModel, new: Any, chosen: list[str] | None, moves: np.ndarray
) -> Effects:
    """Each column is one term, so its effect is its coefficient times the average slope."""
    if new is None:
        solved = model.training("Effects without new data").solved
        X, eta, shares = solved.problem.design.matrix(), solved.eta, solved.problem.shares
    else:
        _, rows, eta, shares = _new_rows(model, new)
        X = model.linear(eta, rows).contrasts
    names = list(model.predictor.encoder.names) if chosen is None else chosen
    places = Terms(model.terms).positions(names, "margins")
    terms = model.linear_terms.take(places)
    coef = terms.estimate
    if (null := model.predictor.null) is not None and null[places].any():
        coef = np.where(null[places] == 0, coef, np.nan)
        warn(f"No effect is given for {listing(np.array(names)[np.isnan(coef)])}: {UNDETERMINED}.")
    _, slope, bend = _derivatives(model, eta)
    average, pull = shares @ slope, scipy.sparse.csr_array(((shares * bend) @ X)[None])
    own = scipy.sparse.csr_array(np.nan_to_num(coef)[:, None])
    linear = Linear(average * coef, average * terms.contrasts + own @ pull, terms.slopes)

    def averages(some: np.ndarray) -> np.ndarray:
        return shares @ _derivatives(model, eta[:, None] + X @ some)[1]

    replicates = coef + (terms.contrasts @ moves.T).T
    return Effects(names, linear, by_replicate(averages, moves, len(eta))[:, None] * replicates)


def _population(model: FittedModel, new: Any, moves: np.ndarray) -> Population:
    predictor = model.predictor
    if new is None:
        frame, solved = model.training_rows("Effects"), model.training("Effects").solved
        X = predictor.term_rows(predictor.encoder.encode(frame).X)
        eta, shares = solved.eta, solved.problem.shares
    else:
        used, X, eta, shares = _new_rows(model, new)
        frame = col.as_frame(new, predictor.encoder.variables)[used]
    if len(moves):
        moves = (model.training("A bootstrap").spec.working.coordinates.basis @ moves.T).T
    # Only differences between designs meet these, and the absorbed effects drop out of those.
    coef = np.zeros(X.shape[1])
    coef[model.reported] = predictor.coef
    frame = frame[list(predictor.encoder.variables)]
    owners = predictor.owners if predictor.loss.has_several else np.ones((len(coef), 1))
    eta, moves = eta.reshape(len(eta), -1), moves.reshape(-1, len(coef))
    return Population(model, frame, X, eta, shares, moves, coef, owners)


def _of_formula(
    model: FittedModel, new: Any, chosen: list[str] | None, moves: np.ndarray
) -> Effects:
    encoders = [member.encoder for member in members_of(model.predictor.encoder)]
    formulas = formulas_of(model.predictor.encoder)
    columns = [x.names if isinstance(x, Columns) else x.side.columns for x in encoders]  # type: ignore[attr-defined]
    check_variables(chosen or (), names := list(dict.fromkeys(itertools.chain(*columns))))
    rows = _population(model, new, moves)
    levels = _levels(formulas, rows.frame, names if chosen is None else chosen)
    terms = (term for formula in formulas for term in formula.side.terms)
    uses = ({name for x in term.parts for name in x.names("column")} for term in terms)
    mixed = {name for names in uses if len(names) > 1 for name in names}
    passes = sum(len(x) for name, x in levels.items() if name in mixed or not is_separable(model))
    cells = passes * len(rows.eta)
    if cells > MAX_CELLS or cells * len(moves) > MAX_REPLICATE_CELLS:
        raise OptionError(
            f"Comparing {passes:,} levels over {len(rows.eta):,} rows is past the limit. Choose "
            "variables=, or give a sample of the rows."
        )
    if (n_levels := sum(map(len, levels.values()))) * len(rows.coef) > MAX_GRADIENT_CELLS:
        raise OptionError(f"Effects of {n_levels:,} levels are past the limit. Choose variables=.")
    found: dict[str, Sum | str] = {}
    absorbed = [name for x in formulas if x.side.absorbed for name in x.side.absorbed.columns]
    for name, labels in levels.items():
        if name in absorbed:
            found[name] = "it is absorbed too"
        elif labels:
            changes = rows.changes(name, labels, name not in mixed)
            found |= dict(zip((_label(name, label) for label in labels[1:]), changes))
        else:
            found[name] = rows.slope(name)
    if not found:
        raise OptionError("There is no column that could have an effect.")
    for why in dict.fromkeys(x for x in found.values() if isinstance(x, str)):
        warn(f"No effect is given for {listing(k for k, x in found.items() if x == why)}: {why}.")
    classes = model.predictor.response.classes if model.predictor.loss.classes else None
    prefixes = [""] if classes is None else [f"{label}~" for label in classes]
    gap = np.full(len(prefixes), np.nan)
    unknown = Sum(gap, np.zeros((len(gap), len(rows.coef))), np.tile(gap, (len(moves), 1)))
    values, gradients, replicates = zip(*(unknown if type(x) is str else x for x in found.values()))
    labels = [prefix + name for name in found for prefix in prefixes]
    linear = model.linear(np.concatenate(values), np.vstack(gradients))
    return Effects(labels, linear, np.hstack(replicates))


def _label(name: str, level: Any) -> str:
    return f"{name}[{MISSING if level is None else level}]"


def within_signs(model: FittedModel, found: Effects, limits: np.ndarray) -> np.ndarray:
    """The limits, kept to one side of zero where an effect is a multiple of a term that is."""
    if (edge := model.inference.boundary) is None or model.predictor.loss.has_several:
        return limits
    limits, term_of = limits.copy(), _sole_terms(model.predictor.encoder)
    for at, label in enumerate(found.labels):
        if (name := term_of.get(label)) is None:
            continue
        j = Terms(model.terms).position(name, "margins")
        term, effect = model.linear_terms.take(np.array([j])), found.linear.take(np.array([at]))
        multiple = effect.estimate[0] * term.estimate[0]
        if abs(term.estimate[0]) < ON_BOUND:  # There its gradient is that multiple of the term's.
            multiple = (dense(effect.contrasts) @ dense(term.contrasts).T).item()
        low, high = edge.ranges[:, j]
        signs = np.array([-np.inf if low < 0 else 0, np.inf if high > 0 else 0])
        limits[:, at] = np.clip(limits[:, at], *(signs if multiple > 0 else 0 - signs[::-1]))
    return limits


def _sole_terms(encoder: Any) -> dict[str, str | None]:
    """By the label of each effect that comes from one coefficient alone: the name of that one."""
    if isinstance(encoder, Columns):
        return {name: name for name in encoder.names}
    uses = [[name for x in term.parts for name in x.names("column")] for term in encoder.side.terms]
    counts, found = Counter(itertools.chain(*uses)), {}
    for columns, term in zip(uses, encoder.formula_terms):
        if len(columns) == 1 and counts[columns[0]] == 1 and len(encoder.names[term.columns]) == 1:
            found[columns[0]] = encoder.names[term.columns.start]
    for factor in (x for x in encoder.factors if counts[x.column] == 1 and None in x.terms):
        found |= {_label(factor.column, x): term for x, term in zip(factor.levels, factor.terms)}
    return found


def check_variables(chosen: Sequence[str], columns: Sequence[str]) -> None:
    for name in chosen:
        if name not in columns:
            raise OptionError(f"No term has a column {name!r}. {suggestion(name, columns)}")


def _levels(formulas: list[Any], frame: pd.DataFrame, names: Sequence[str]) -> dict[str, list]:
    """For each column: its levels with the baseline first, or none if it is a number."""
    learnt = {
        x.text if x.bare else x.factor_column: formula.learnt.levels[x.text]
        for formula in formulas
        for x in formula.side.expressions
        if x.text in formula.learnt.levels
    }
    bases = {f.column: f.terms.index(None) for x in formulas for f in x.factors if None in f.terms}
    found = {}
    for name in names:
        column = frame[name]
        if name in learnt:
            labels = list(learnt[name])
            found[name] = [labels.pop(bases.get(name, 0)), *labels]
        elif pd.api.types.is_bool_dtype(column):
            found[name] = [False, True]
        elif col.holds_levels(column) or column.dtype.kind in "mM":
            # A row with a gap is here only if a term, such as `impute`, gives it an effect.
            gaps = [None] * (column.hasnans and col.holds_text(column))
            found[name] = factorize(column).among(None).labels.tolist() + gaps
        else:
            found[name] = []
    return found
