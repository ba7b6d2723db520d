"""One side of a formula as an encoder: it learns from the rows of a fit, and codes new ones."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data import limits
from jaxreg.data.encoders import Columns, Encoded, Encoder, Factor, FormulaTerm
from jaxreg.data.formula.absorbed import Absorber
from jaxreg.data.formula.assembly import assemble
from jaxreg.data.formula.contrasts import Contrast
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.layout import Layout, lay_out, sizes_of
from jaxreg.data.formula.priors import is_shrunk, prior_of, without_unseen
from jaxreg.data.formula.sides import Side
from jaxreg.data.formula.tracing import is_row_wise
from jaxreg.data.formula.transforms import KNOTTED
from jaxreg.data.formula.variables import (
    Groups,
    Learnt,
    Numbers,
    Reader,
    Variable,
    reader_of_fit,
)
from jaxreg.data.levels import Levels, codes_in
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.reasons import Reasons, refuse_undefined
from jaxreg.data.source import Source
from jaxreg.errors import DataError

FEW_LEVELS, IDENTIFIER_SHARE = 100, 0.9
"""A factor with more levels than the first, and than that share of the rows, is an identifier."""
LEAST_NUMBERS, NUMBERS_SHARE = 10, 0.8
"""Text of which so many levels, and such a share, are numbers is numbers with a slip in them."""


@dataclass(frozen=True)
class Extent:
    """What constraints need to know of the rows of a fit. A saved model does not keep it."""

    ordered: frozenset[str] = frozenset()
    """The factors whose levels have a meaningful order."""
    ranges: Mapping[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """For each numeric expression in an interaction, the ends of each of its columns."""


@dataclass(frozen=True)
class Formula:
    """The predictors of a formula, with the levels and the transforms' state learnt in the fit."""

    side: Side
    learnt: Learnt
    layout: Layout
    factors: tuple[Factor, ...]
    borrowed: Mapping[str, Any] | None = None
    """The names from the caller's scope, or None for a formula from a config or a file."""
    absorber: Absorber | None = None
    extent: Extent = Extent()
    tolerant: bool = False
    """Whether a new row with an unseen level or an undefined term is missing, and not an error."""

    @property
    def intercept(self) -> bool:
        return self.side.intercept

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def variables(self) -> tuple[str, ...]:
        return self.side.all_columns

    @property
    def formula_terms(self) -> tuple[FormulaTerm, ...]:
        found, start = [], 0
        for term, pieces in self.layout.pieces.items():
            stop = start + sum(piece.width for piece in pieces)
            variables = frozenset(part.text for part in term.parts)
            prior = prior_of(term, pieces, self.learnt.state)
            found.append(FormulaTerm(term.name, slice(start, stop), variables, prior))
            start = stop
        return tuple(found)

    @property
    def text(self) -> tuple[str, ...]:
        more = self.absorber.learnt.text if self.absorber else []
        return tuple(dict.fromkeys(self.learnt.text + more))

    @property
    def absorbed_levels(self) -> dict[str, pd.Index]:
        pairs = zip(self.absorber.side.terms, self.absorber.effects) if self.absorber else ()
        return {term.name: effect.labels[: effect.n_fitted] for term, effect in pairs}

    @functools.cached_property
    def _not_row_wise(self) -> list[str]:
        """The expressions that would mean something else on new rows."""
        parts: list[Formula | Absorber] = [self, self.absorber] if self.absorber else [self]
        pairs = ((x, part.borrowed or {}) for part in parts for x in part.side.expressions)
        return [x.text for x, borrowed in pairs if not is_row_wise(x, borrowed)]

    def terms_with(self, column: str) -> "Formula":
        """The encoder of only the terms that use a column. They keep their places in the matrix."""
        pieces = {
            term: own
            for term, own in self.layout.pieces.items()
            if any(column in part.names("column") for part in term.parts)
        }
        side, layout = Side(tuple(pieces), self.intercept), replace(self.layout, pieces=pieces)
        return replace(self, side=side, layout=layout, absorber=None)

    def encode(self, data: Any, reasons: Reasons | None = None) -> Encoded:
        """`reasons` is told why each missing row is missing."""
        if self._not_row_wise:
            raise DataError(
                f"The formula term {self._not_row_wise[0]!r} depends on the other rows, or on an "
                "array outside the data, or on code that cannot be followed row by row. It could "
                "mean something else on new data. Use center() or scale(), which remember the fit, "
                "or compute it as a column first."
            )
        source = Source(col.as_frame(data))
        reasons = reasons or Reasons(source, self.tolerant)
        reader = Reader(source, self.learnt, self.borrowed, reasons=reasons)
        readings = {x.text: reader.read(x) for x in self.side.expressions}
        for x in self.side.expressions:
            if (gaps := readings[x.text].gaps) is not None:
                reasons.gaps(gaps, x.text, x.names("column"))
        for x in self.side.expressions:
            if (undefined := readings[x.text].variable.undefined() & ~reasons.missing).any():
                reasons.undefined(undefined, x.text, x.names("column"))
        absorbed = self.absorber.encode(source, reasons) if self.absorber else ()
        numbers: dict[str, np.ndarray] = {}
        codes, shrunk = {}, {x.text for x in self.side.expressions if is_shrunk(x)}
        new_levels = {}
        for text, (variable, *_) in readings.items():
            if isinstance(variable, Numbers):
                numbers |= _blanked(variable.columns, reasons.missing)
                continue
            codes[text] = codes_in(variable.levels, self.learnt.levels[text])
            if text in shrunk:
                new_levels[text] = (codes[text] < 0) * (variable.levels.codes + np.int64(2))
                codes[text] = codes[text].clip(0)
            if (unseen := (codes[text] < 0) & ~reasons.missing).any():
                like = pd.Series(index=source.frame.index, name=text)
                reasons.unseen(unseen, variable.levels.as_column(like))
            codes[text][reasons.missing] = 0
        missing = reasons.missing
        check = functools.partial(_check_finite, source.frame.index, missing)
        try:
            X = assemble(self.layout, numbers, codes, self.learnt.levels, len(source), check)
        except KeyError:
            raise DataError("The formula does not give the columns of the fit.") from None
        X = without_unseen(X, self.side, new_levels)
        return Encoded(replace(X, absorbed=absorbed), missing)


def restore(side: Side, learnt: Learnt, factors: tuple[Factor, ...]) -> Formula:
    """The encoder of a safe, saved formula. A rehearsal on no rows finds what the file lacks."""
    empty = {x: pd.Series(dtype=object if x in learnt.text else float) for x in side.columns}
    rehearsed = replace(learnt, state=copy.deepcopy(learnt.state))
    reader = Reader(Source(pd.DataFrame(empty)), rehearsed, None)
    variables = {x.text: reader.read(x).variable for x in side.expressions}
    for text, variable in variables.items():
        if isinstance(variable, Groups) and text not in learnt.levels:
            raise DataError(f"{text} has no levels")
    if repr(rehearsed.state) != repr(learnt.state):
        raise DataError("a transform would learn its state again from new rows")
    limits.check_terms(sizes_of(side, variables, learnt), 0)
    return Formula(side, learnt, lay_out(side, variables, learnt), factors)


class Learner:
    """One side of a formula on all the rows of a table, until the rows of the fit are known."""

    def __init__(
        self, side: Side, source: Source, scope: Mapping[str, Any] | None, used: np.ndarray
    ) -> None:
        """`scope` is None for a formula that may run no code. `used` marks the candidate rows."""
        self.reader = reader_of_fit(side, source, scope)
        self.side, self.source, self.learnt = side, source, self.reader.learnt
        self.readings, self.learnt_from = self.reader.read_all(side.expressions, used), used

    @property
    def gaps(self) -> dict[str, np.ndarray]:
        """The rows in which each expression is missing, for those that have any."""
        return {x.text: found.gaps for x, found in self.readings.items() if found.gaps is not None}

    def columns(self) -> list[pd.Series]:
        """The numeric columns of the expressions, as a response needs them, on all the rows."""
        found = []
        for variable, *_ in self.readings.values():
            if isinstance(variable, Groups):
                raise DataError("Write a response of labels as its bare column name, without C().")
            found += [pd.Series(x, name=name, copy=False) for name, x in variable.columns.items()]
        return found

    def _variables(self, used: np.ndarray) -> dict[Expression, Variable]:
        learning = [x for x, reading in self.readings.items() if reading.learns]
        if learning and not np.array_equal(used, self.learnt_from):
            self.learnt.state.clear()
            self.readings |= self.reader.read_all(learning, used)
            self.learnt_from = used
        return {x: reading.variable for x, reading in self.readings.items()}

    def finish(self, used: np.ndarray) -> tuple[Encoder, ModelMatrix]:
        """The encoder and the design, both from the rows in `used` alone."""
        side, learnt = self.side, self.learnt
        rows = slice(None) if used.all() else used
        index, variables = self.source.frame.index[rows], {}
        numbers: dict[str, np.ndarray] = {}
        levels: dict[str, Levels] = {}
        for expression, variable in self._variables(used).items():
            variables[text := expression.text] = variable
            if not expression.bare:
                undefined = variable.undefined() & used
                refuse_undefined(undefined, text, expression.names("column"), self.source)
            if isinstance(variable, Numbers):
                numbers |= {name: values[rows] for name, values in variable.columns.items()}
            else:
                levels[text] = variable.levels.among(used)
                _check_levels(expression, levels[text], index, self.source)
                learnt.levels[text] = levels[text].labels.tolist()
        check = functools.partial(_check_finite, index, None)
        if side.is_bare and not levels and not side.absorbed:
            limits.check_array(len(numbers))
            X = np.empty((len(index), len(numbers)), order="F")
            for column, (name, values) in zip(X.T, numbers.items()):
                column[:] = values
                check(name, column)
            return Columns(tuple(numbers), side.intercept), ModelMatrix.of(X)
        limits.check_terms(sizes_of(side, variables, learnt), len(index))
        layout = lay_out(side, variables, learnt)
        codes = {text: found.codes for text, found in levels.items()}
        matrix = assemble(layout, numbers, codes, learnt.levels, len(index), check)
        factors = _main_effects(layout, learnt, levels)
        extent = _extent(side, variables, numbers, levels)
        return Formula(side, learnt, layout, factors, self.reader.borrowed, None, extent), matrix


def learn(side: Side, frame: pd.DataFrame, frequency: str | None = None) -> Encoder:
    """The encoder of a side that runs no code, from the rows in which it has no gap."""
    counts = None if frequency is None else col.as_floats(col.column_of(frame, frequency))
    used = np.ones(len(frame), bool) if counts is None else counts > 0
    learner = Learner(side, Source(frame, counts=counts), None, used)
    for gaps in learner.gaps.values():
        used = used & ~gaps
    if not used.any():
        raise DataError("There are no rows to fit: each has a missing value.")
    return learner.finish(used)[0]


def _blanked(columns: dict[str, np.ndarray], missing: np.ndarray) -> dict[str, np.ndarray]:
    """With NaN in the missing rows, where arithmetic on an infinity would make NumPy warn."""
    if not missing.any():
        return columns
    return {name: np.where(missing, np.nan, values) for name, values in columns.items()}


def _check_finite(index: pd.Index, missing: np.ndarray | None, name: str, x: np.ndarray) -> None:
    if not (finite := np.isfinite(x)).all():
        bad = ~finite if missing is None else ~(finite | missing)
        col.refuse_rows(bad, pd.Series(x, index, name=name), "must be finite")


def _check_levels(expression: Expression, levels: Levels, index: pd.Index, source: Source) -> None:
    """Refuse a factor that looks like an identifier, or like spoilt numbers."""
    text, (codes, labels, _) = expression.text, levels

    def refuse(bad: np.ndarray, problem: str) -> None:
        col.refuse_rows(bad, levels.as_column(pd.Series(index=index, name=text)), problem)

    if codes.min() < 0:
        refuse(codes < 0, "must be finite")
    plain = expression.bare and not isinstance(source.column(text).dtype, pd.CategoricalDtype)
    # A thousand levels tell cheaply whether all of them are worth reading as numbers.
    if plain and len(labels) > LEAST_NUMBERS and _numeric(labels[:: len(labels) // 1000 + 1]).any():
        numeric = _numeric(labels)
        if numeric.sum() >= LEAST_NUMBERS and NUMBERS_SHARE < numeric.mean() < 1:
            problem = f"has text among its numbers (write C({text}) if it is a factor)"
            refuse(~numeric[codes], problem)
    if len(labels) > max(FEW_LEVELS, IDENTIFIER_SHARE * len(codes)):
        raise DataError(
            f"The factor {text!r} has {len(labels):,} levels in {len(codes):,} rows, so it "
            "looks like an identifier, or like numbers held as text. Leave it out of the formula, "
            "convert it to numbers, or pass it as cluster."
        )


def _numeric(labels: pd.Index) -> np.ndarray:
    return pd.notna(pd.to_numeric(labels.to_numpy(object), errors="coerce"))


def _extent(
    side: Side,
    variables: Mapping[str, Variable],
    numbers: Mapping[str, np.ndarray],
    levels: Mapping[str, Levels],
) -> Extent:
    interacting = {part.text for term in side.terms if term.parts[1:] for part in term.parts}
    may_have_order = levels or any(x.function in KNOTTED for x in side.expressions)
    ranges = {
        text: {name: (numbers[name].min(), numbers[name].max()) for name in variable.columns}
        for text, variable in variables.items()
        if may_have_order and text in interacting and isinstance(variable, Numbers)
    }
    return Extent(frozenset(text for text, found in levels.items() if found.ordered), ranges)


def _main_effects(layout: Layout, learnt: Learnt, levels: dict[str, Levels]) -> tuple[Factor, ...]:
    """The factors whose main effect is a dummy for each level, but perhaps the baseline."""
    factors = []
    for term, pieces in layout.pieces.items():
        expression = term.parts[0]
        if len(term.parts) > 1 or not pieces:
            continue
        contrast = pieces[0].parts[text := expression.text]
        if isinstance(contrast, Contrast) and contrast.indicates and contrast.names:
            terms = np.full(contrast.matrix.shape[0], None, object)
            rows, columns = contrast.matrix.nonzero()
            terms[rows] = np.array(contrast.names, object)[columns]
            column = text if expression.bare else expression.factor_column or text
            ordered = bool(levels[text].ordered)
            factors.append(Factor(text, column, learnt.levels[text], terms.tolist(), ordered))
    return tuple(factors)
