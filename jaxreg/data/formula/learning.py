"""Learns the encoder of one side of a formula from the rows of a fit."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data import limits
from jaxreg.data.encoders import Columns, Encoder, Factor
from jaxreg.data.formula.assembly import assemble
from jaxreg.data.formula.contrasts import Contrast
from jaxreg.data.formula.encoder import Extent, Formula, check_finite
from jaxreg.data.formula.expression import Expression
from jaxreg.data.formula.layout import Layout, lay_out, sizes_of
from jaxreg.data.formula.sides import Side
from jaxreg.data.formula.transforms import KNOTTED
from jaxreg.data.formula.variables import Groups, Learnt, Numbers, Variable, reader_of_fit
from jaxreg.data.levels import Levels
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.reasons import refuse_undefined
from jaxreg.data.source import Source
from jaxreg.errors import DataError

FEW_LEVELS, IDENTIFIER_SHARE = 100, 0.9
"""A factor with more levels than the first, and than that share of the rows, is an identifier."""
LEAST_NUMBERS, NUMBERS_SHARE = 10, 0.8
"""Text of which so many levels, and such a share, are numbers is numbers with a slip in them."""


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
        check = functools.partial(check_finite, index, None)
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
