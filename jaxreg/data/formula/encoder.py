"""One side of a formula as an encoder: it codes new rows as it learnt to in the fit."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.data import columns as col
from jaxreg.data import limits
from jaxreg.data.encoders import Encoded, Factor, FormulaTerm
from jaxreg.data.formula.absorbed import Absorber
from jaxreg.data.formula.assembly import assemble
from jaxreg.data.formula.layout import Layout, lay_out, sizes_of
from jaxreg.data.formula.priors import is_shrunk, prior_of, without_unseen
from jaxreg.data.formula.sides import Side
from jaxreg.data.formula.tracing import is_row_wise
from jaxreg.data.formula.variables import Groups, Learnt, Numbers, Reader
from jaxreg.data.levels import codes_in
from jaxreg.data.reasons import Reasons
from jaxreg.data.source import Source
from jaxreg.errors import DataError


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
                raw = next(x for x in self.side.expressions if x.text == text).renamed_column
                shown = variable.levels.as_column(like) if raw is None else source.column(raw)
                reasons.unseen(unseen, shown)
            codes[text][reasons.missing] = 0
        missing = reasons.missing
        check = functools.partial(check_finite, source.frame.index, missing)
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


def _blanked(columns: dict[str, np.ndarray], missing: np.ndarray) -> dict[str, np.ndarray]:
    """With NaN in the missing rows, where arithmetic on an infinity would make NumPy warn."""
    if not missing.any():
        return columns
    return {name: np.where(missing, np.nan, values) for name, values in columns.items()}


def check_finite(index: pd.Index, missing: np.ndarray | None, name: str, x: np.ndarray) -> None:
    if not (finite := np.isfinite(x)).all():
        bad = ~finite if missing is None else ~(finite | missing)
        col.refuse_rows(bad, pd.Series(x, index, name=name), "must be finite")
