"""A model taken apart into effects: one for each factor or numeric column, cell by cell.

A cell is a level, or a value of a number. Rating tables, scorecards and plots are views of these.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, eye_array

from jaxreg.data import columns as col
from jaxreg.data.encoders import Columns, FormulaTerm
from jaxreg.data.levels import codes_in, factorize
from jaxreg.data.matrix import Coded, ModelMatrix
from jaxreg.data.predictors import Member, members_of
from jaxreg.data.rows import not_negative
from jaxreg.data.source import Source
from jaxreg.errors import DataError, OptionError
from jaxreg.linalg.matrices import has_entries, indicators
from jaxreg.model.absorbed import as_terms
from jaxreg.model.bins import MISSING, as_labels, quantile_edges
from jaxreg.model.fitted import FittedModel
from jaxreg.model.inference import Training
from jaxreg.model.predictor import NewRows

MAX_VALUES = 100
"""A number with no more values than this, such as an age, gets a cell for each."""
PRESENT = "(present)"


class Effect(NamedTuple):
    name: str
    kind: Literal["levels", "curve", "slopes"]
    """An interaction with a number has no cells, but a slope for each of its coefficients."""
    terms: list[str]
    """Those of the formula that it adds up."""
    labels: list[str]
    rows: csr_array
    """Each cell's part of the design, over all the terms."""
    exposure: np.ndarray
    values: np.ndarray | None = None
    """Of a curve's cells, with NaN for the gaps."""
    predictor: int = 0
    """Which of several it is a part of."""


class Portfolio(NamedTuple):
    """The rows over which effects are taken. All have a prediction and some exposure."""

    X: ModelMatrix
    frame: pd.DataFrame
    exposure: np.ndarray
    """With a log link, `exp(offset)`; times any weights and frequencies."""

    @classmethod
    def of(cls, model: FittedModel, data: Any) -> "Portfolio":
        predictor, inference = model.predictor, model.inference
        if data is not None:
            rows, frame = predictor.read(data, "mean"), col.table_of(data)
            exposure = np.ones(len(frame))
            for name in (predictor.columns.weights, predictor.columns.frequency):
                if isinstance(name, str):
                    exposure = exposure * not_negative(col.column_of(frame, name), "a weight")
        elif isinstance(inference, Training) and inference.spec.sample.rows.frame is not None:
            frame, solved = model.training_rows("Effects"), inference.solved
            rows = NewRows(predictor.encoder.encode(frame).X, inference.spec.sample.offset, None)
            exposure = solved.problem.counts * solved.problem.weights * solved.weight_scale
        else:
            raise OptionError(
                "A saved model, or a fit from arrays, has no rows to take the exposure from. Give "
                "them as data=."
            )
        exposure = exposure * np.exp(rows.offset * (predictor.loss.link == "log"))
        if not (used := exposure > 0).any():
            raise DataError("None of the rows has a prediction and some exposure.")
        return cls(rows.X.take(used), frame[used], exposure[used])


def all_coefficients(model: FittedModel) -> np.ndarray:
    """Over all the terms, which with absorbed effects are those of `absorbed.as_terms`."""
    coef, absorbed = model.predictor.coef, model.predictor.effects
    if not absorbed:
        return coef
    return np.concatenate([[sum(x[0] for x in absorbed)], coef, *(x[1:] - x[0] for x in absorbed)])


def effects_of(model: FittedModel, rows: Portfolio, n_points: int) -> list[Effect]:
    """In the order of the formulas. A number of many values gets at most `n_points` cells."""
    n_terms, found, first = len(all_coefficients(model)), [], model.reported.start
    for number, member in enumerate(members_of(model.predictor.encoder)):
        first += member.constant is not None
        own = _own_rows(model, member, rows, first - model.reported.start)
        place = eye_array(own.X.width, n_terms, k=first, format="csr")
        found += [
            x._replace(name=member.prefix + x.name, rows=x.rows @ place, predictor=number)
            for x in _of_encoder(member.encoder, own, n_points)
        ]
        first += own.X.width
    X = as_terms(rows.X)
    place = eye_array(X.width, n_terms, k=n_terms - X.width, format="csr")
    absorbed = [_levels(part, rows.exposure) for part in X.coded[len(rows.X.coded) :]]
    return found + [effect._replace(rows=effect.rows @ place) for effect in absorbed]


def _own_rows(model: FittedModel, member: Member, rows: Portfolio, first: int) -> Portfolio:
    """With the columns of one predictor, which start at `first` if the model has several."""
    if not model.predictor.loss.has_several:
        return rows
    if not isinstance(member.encoder, Columns):
        return rows._replace(X=member.encoder.encode(rows.frame).X)
    places = np.searchsorted(rows.X.positions, first + np.arange(len(member.encoder.names)))
    return rows._replace(X=ModelMatrix.of(rows.X.numeric[:, places]))


def _of_encoder(encoder: Any, rows: Portfolio, n_points: int) -> list[Effect]:
    coded: dict[str, list[Coded]] = {}
    for part in rows.X.coded:
        coded.setdefault(part.term, []).append(part)
    found = []
    for terms, name, values in _groups(encoder, rows, coded):
        names, parts = [term.name for term in terms], coded.get(terms[0].name, [])
        columns = np.concatenate([np.arange(x.columns.start, x.columns.stop) for x in terms])
        if values is not None:
            found.append(_curve(name, names, values, rows, columns, n_points))
        elif len(parts) == 1 and _is_plain(parts[0]):
            found.append(_levels(parts[0], rows.exposure)._replace(name=name))
        else:
            labels = [f"per unit of {encoder.names[j]}" for j in columns]
            units, nothing = indicators(columns, rows.X.width), np.full(len(columns), np.nan)
            found.append(Effect(name, "slopes", names, labels, units, nothing))
    clashes = pd.Index([effect.name for effect in found]).duplicated(keep=False)
    return [
        x._replace(name=" + ".join(x.terms)) if clash else x for x, clash in zip(found, clashes)
    ]


def _groups(
    encoder: Any, rows: Portfolio, coded: dict[str, list[Coded]]
) -> Iterator[tuple[list[FormulaTerm], str, pd.Series | None]]:
    """The terms of each effect, its name and, if it is a curve, what it is a function of.

    All the numeric terms of one raw column, such as `x + I(x**2)`, make one curve.
    """
    if isinstance(encoder, Columns):
        for term in encoder.formula_terms:
            yield [term], term.name, _design_column(rows.X, term.columns.start)
        return
    groups: dict[Any, list[tuple[FormulaTerm, Sequence[Any]]]] = {}
    for stated, term in zip(encoder.side.terms, encoder.formula_terms):
        columns = {name for part in stated.parts for name in part.names("column")}
        is_curve = len(columns) == 1 and term.name not in coded
        if term.columns.start < term.columns.stop:
            groups.setdefault(columns.pop() if is_curve else stated, []).append(
                (term, stated.parts)
            )
    for key, members in groups.items():
        terms, (term, parts) = [term for term, _ in members], members[0]
        values = None
        is_alone = len(terms) == len(parts) == 1 and term.name not in coded
        if is_alone and (flag := parts[0]).function == "is_missing":
            column = None if flag.in_full else flag.bound(flag.core.args[0], "column")
            gaps = _design_column(rows.X, term.columns.start) != 0
            yield terms, column or term.name, pd.Series(PRESENT, gaps.index).mask(gaps)
            continue
        if isinstance(key, str):
            yield terms, parts[0].text if parts[0].in_full else key, rows.frame[key]
            continue
        if term.name not in coded and term.columns.stop - term.columns.start == 1:
            values = _design_column(rows.X, term.columns.start)
        elif term.name not in coded and len(parts) == 1:
            values = _argument(encoder, parts[0], rows.frame)
        is_named_by_column = len(parts) == 1 and not parts[0].in_full
        yield terms, (is_named_by_column and parts[0].factor_column) or term.name, values


def _design_column(X: ModelMatrix, position: int) -> pd.Series:
    column = X.numeric[:, [np.searchsorted(X.positions, position)]]
    return pd.Series(ModelMatrix.of(column).dense()[:, 0], dtype=float)


def _argument(encoder: Any, expression: Any, frame: pd.DataFrame) -> pd.Series | None:
    """What a spline or a polynomial is a function of, such as the ratio in `bs(debt / equity)`."""
    from jaxreg.data.formula.variables import Numbers, Reader  # formulaic is slow to import.

    if expression.function is None:
        return None
    tree = expression.core.args[0]
    inner = replace(expression, text=ast.unparse(tree), tree=tree, in_full=None)
    found = Reader(Source(frame), encoder.learnt, encoder.borrowed).read(inner).variable
    is_one = isinstance(found, Numbers) and len(found.columns) == 1
    return pd.Series(found.columns[inner.text]) if is_one else None  # type: ignore[union-attr]


class Filled(NamedTuple):
    """Where the gaps of a raw column are among the levels of a factor that imputes them."""

    position: int
    exposure: float


def filled_gaps(encoder: Any, rows: Portfolio) -> dict[str, Filled]:
    """For each factor of one column such as `cut(impute(x))`, even if these rows have no gap."""
    from jaxreg.data.formula.variables import Reader  # formulaic is slow to import.

    found = {}
    for factor in encoder.side.expressions:
        columns, levels = factor.names("column"), encoder.learnt.levels.get(factor.text)
        if levels is None or len(columns) != 1 or "impute" not in factor.names("library"):
            continue
        column = rows.frame[columns[0]]
        gap = Source(column.iloc[:1].reset_index(drop=True).reindex([0, 1]).to_frame())
        groups: Any = Reader(gap, encoder.learnt, encoder.borrowed).read(factor).variable
        position = int(codes_in(groups.levels, levels)[1])
        # A level such as "unknown" that holds nothing but the gaps is their row already.
        if position >= 0 and (factor.function != "impute" or column.eq(levels[position]).any()):
            found[factor.text] = Filled(position, rows.exposure[column.isna().to_numpy()].sum())
    return found


def _is_plain(part: Coded) -> bool:
    """Whether no number multiplies the factor. A shrunk one has a 0 for each new level."""
    return part.values is None or (
        part.new_levels is not None and (part.values + part.new_levels.values == 1).all()
    )


def _levels(part: Coded, exposure: np.ndarray) -> Effect:
    exposure = exposure if part.values is None else exposure * part.values
    sums = np.bincount(part.codes, exposure, len(part.levels))
    labels = [":".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in part.levels]
    return Effect(part.term, "levels", [part.term], labels, part.coding, sums)


def _curve(
    name: str, terms: list[str], x: pd.Series, rows: Portfolio, columns: np.ndarray, n_points: int
) -> Effect:
    """Each cell takes the design of one of its rows: the middle one, by exposure."""
    is_number = col.holds_amounts(x)
    codes, distinct, _ = factorize(x).among(None)
    cells = codes = codes.astype(int) % (len(distinct) + 1)  # The gaps come last.
    mass = np.bincount(codes, rows.exposure)
    middles = np.arange(len(mass))
    if is_number and len(distinct) > MAX_VALUES:
        ranks, gaps = middles[: len(distinct)], middles[len(distinct) :]
        ends = np.r_[quantile_edges(ranks, mass[ranks], n_points), ranks[-1], gaps]
        cells, below = np.searchsorted(ends, codes), np.cumsum(mass)
        middles = np.searchsorted(below, (below[ends] + np.r_[0, below[ends[:-1]]]) / 2)
    examples = np.empty(len(mass), int)
    examples[codes] = np.arange(len(codes))
    own = indicators(columns, rows.X.width)
    design = rows.X.take(examples[middles]).sparse()[:, columns] @ own
    known = distinct[middles[middles < len(distinct)]]
    n_gaps, exposure = len(middles) - len(known), np.bincount(cells, rows.exposure)
    if not is_number:
        return Effect(
            name, "levels", terms, [*map(str, known), *[MISSING] * n_gaps], design, exposure
        )
    labels = as_labels(known.to_numpy(float)) + [MISSING] * n_gaps
    values = np.r_[known.to_numpy(float), [np.nan] * n_gaps]
    return Effect(name, "curve", terms, labels, design, exposure, values)


def with_limits(model: FittedModel, rows: csr_array, tail: float) -> np.ndarray:
    """The estimates and limits of contrasts over all the terms, shape (3, contrasts).

    One that involves an absorbed effect, or that the fit does not determine, has no limits.
    """
    estimate, null = rows @ all_coefficients(model), model.predictor.null
    reported, found = rows[:, model.reported], np.array([estimate] * 3)
    known = (rows != 0).sum(axis=1) == (reported != 0).sum(axis=1)
    if model.inference.infinite is not None:
        known &= ~has_entries(reported[:, model.inference.infinite != 0])
    if null is not None:
        known &= np.abs(rows @ null) <= 1
    found[1:, ~known] = np.nan
    if (moves := known & has_entries(rows)).any():
        linear = model.linear(estimate[moves], rows[moves])
        found[1:, moves] = model.limits_of(linear, tail, model.analytic.standard_errors(linear))
    if (edge := model.inference.boundary) is not None:
        # What is feasible for each term bounds the contrast, as it does that term's own interval.
        up, down = (csr_array(reported * (sign * reported > 0)) for sign in (1, -1))
        for part in (up, down):
            part.eliminate_zeros()
        low, high = (up @ ends[0] + down @ ends[1] for ends in (edge.ranges, edge.ranges[::-1]))
        found[1:] = np.clip(found[1:], np.minimum(low, estimate), np.maximum(high, estimate))
    return found
