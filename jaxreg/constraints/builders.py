"""Builders that save typing: lags that decay, ordered levels of a factor, and raw matrices."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxreg.constraints.redundancy import ROUNDING
from jaxreg.constraints.terms import Terms
from jaxreg.constraints.text import CONSTANT, MAX_RELATIONS, Linear, Relation, Statement, check_size
from jaxreg.data.encoders import Encoder
from jaxreg.errors import ConstraintError, DataError, check_choice, listing, suggestion

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from jaxreg.data.formula.crossing import Crossing

MAX_PATTERN_TERMS = 5_000
MAX_SHOWN_LEVELS = 7
"""The text of a longer order has only its ends."""
STILL = 1e-6
"""A sum below this share of the sizes of its parts is the error of a regression, and so zero."""


class Model(NamedTuple):
    """What constraints are stated on."""

    terms: Terms
    encoder: Encoder | None
    drift: np.ndarray | None
    """If terms are redundant: a move of the coefficients that changes no row of the data."""


class Builder:
    """A constraint that becomes chains of relations once the model's terms are known."""

    def expand(self, model: Model) -> list[Statement]:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Decaying(Builder):
    terms: str | tuple[str, ...]
    sign: int

    def __repr__(self) -> str:
        terms = self.terms if isinstance(self.terms, str) else list(self.terms)
        return f"decaying({terms!r}, sign={self.sign:+d})"

    @property
    def chains(self) -> list[list[str]]:
        return _expand_pattern(self.terms) if isinstance(self.terms, str) else [list(self.terms)]

    def expand(self, model: Model) -> list[Statement]:
        sign = ">=" if self.sign > 0 else "<="
        return [self._chain([*names, None], sign, model.terms) for names in self.chains]

    def _chain(self, names: Sequence[str | None], sign: str, terms: Terms) -> Statement:
        """`names[0] sign names[1] sign ...`, where None stands for 0."""
        check_size(len(names) - 1)
        origin, texts, relations = repr(self), [name or "0" for name in names], []
        for pair, (left, right) in zip(itertools.pairwise(names), itertools.pairwise(texts)):
            gap: Linear = defaultdict(float)
            for name, weight in zip(pair, (1, -1) if sign == "<=" else (-1, 1)):
                if name is not None:
                    gap[terms.position(name, origin)] += weight
            relations.append(Relation.of(f"{left} {sign} {right}", gap))
        return Statement(f" {sign} ".join(texts), relations, origin)


def decaying(terms: str | Sequence[str], sign: int = +1) -> Builder:
    """Lags, most recent first, that all have `sign` and whose magnitudes never grow.

    `terms` is a list or a pattern. In "{debt,cash}_lag{0..2}" the range runs along a chain, and
    each choice from a list in braces makes a chain of its own.
    """
    if sign not in (1, -1):
        raise ConstraintError(f"decaying: sign must be +1 or -1, not {sign!r}.")
    if not len(terms):
        raise ConstraintError("decaying: terms is empty.")
    return Decaying(terms if isinstance(terms, str) else tuple(terms), int(sign))


def _expand_pattern(pattern: str) -> list[list[str]]:
    pieces = re.split(r"\{([^{}]*)\}", pattern)
    choices: list[Sequence[Any]] = [[piece] for piece in pieces]
    widths, ranges = [0] * len(pieces), []
    for i in range(1, len(pieces), 2):
        if ends := re.fullmatch(r"\s*([0-9]{1,9})\s*\.\.\s*([0-9]{1,9})\s*", pieces[i]):
            first, last = int(ends[1]), int(ends[2])
            step = 1 if last >= first else -1
            choices[i] = range(first, last + step, step)
            widths[i] = max(len(end) if end.startswith("0") else 0 for end in ends.groups())
            ranges.append(i)
        else:
            choices[i] = [choice.strip() for choice in pieces[i].split(",")]
    if math.prod(map(len, choices)) > MAX_PATTERN_TERMS:
        raise ConstraintError(f"The pattern {pattern!r} makes over {MAX_PATTERN_TERMS:,} terms.")
    along = ranges[-1] if ranges else max(len(pieces) - 2, 0)
    others = [[None] if i == along else options for i, options in enumerate(choices)]
    return [
        [
            "".join(str(lag if x is None else x).zfill(width) for x, width in zip(chosen, widths))
            for lag in choices[along]
        ]
        for chosen in itertools.product(*others)
    ]


@dataclass(frozen=True, repr=False)
class Monotone(Builder):
    column: str
    direction: str
    levels: tuple[Any, ...] | None

    def __repr__(self) -> str:
        return f"monotone({self.column!r}, {self.direction!r})"

    def expand(self, model: Model) -> list[Statement]:
        factor = self._factor(model.encoder)
        chosen = self._positions(factor)[::-1]
        try:
            if (n_relations := factor.n_cells * (len(chosen) - 1)) > MAX_RELATIONS:
                raise DataError(
                    f"its {len(chosen):,} levels in {factor.n_cells:,} cell(s) make "
                    f"{n_relations:,} relations, and the limit is {MAX_RELATIONS:,}."
                )
            effects, cells = factor.effects(chosen), factor.cells()
        except DataError as error:
            raise ConstraintError(f"{self!r}: {error}") from None
        first = len(model.terms.names) - effects.shape[1]  # 1 if there is an intercept.
        rows = np.arange(effects.shape[0]).reshape(len(cells), len(chosen))
        pairs = [pair for cell in rows for pair in itertools.pairwise(cell)]
        if model.drift is not None and factor.partners:
            pairs = _determined_pairs(effects, rows, model.drift[first:]) or pairs
        names = [f"{factor.column}[{factor.levels[at]}]" for at in chosen]
        labels = self._as_terms(factor, chosen) or names
        sign, weight = (">=", -1) if self.direction == "increasing" else ("<=", 1)
        later, earlier = np.array(pairs, int).reshape(-1, 2).T
        gaps, relations = weight * (effects[later] - effects[earlier]), []
        gaps = gaps * (abs(gaps) > ROUNDING * abs(effects[later]))
        for pair, (start, stop) in zip(pairs, itertools.pairwise(gaps.indptr)):
            label = f" {sign} ".join(labels[row % len(chosen)] for row in pair)
            label += f" where {cell}" if (cell := cells[pair[0] // len(chosen)]) else ""
            gap = dict(zip((first + gaps.indices[start:stop]).tolist(), gaps.data[start:stop]))
            relations.append(Relation.of(label, gap))
        return [Statement(self._text(names[::-1], factor.partners), relations, repr(self))]

    def _factor(self, encoder: Encoder | None) -> "Crossing":
        from jaxreg.data.formula.crossing import crossings  # formulaic is slow to import.

        factors = crossings(encoder)
        for factor in factors:
            if self.column in (factor.name, factor.column):
                return factor
        hint = suggestion(self.column, [factor.column for factor in factors]) if factors else ""
        raise ConstraintError(
            f"{self!r}: the formula has no factor {self.column!r} that is not absorbed. "
            f"A numeric column becomes one as C({self.column}). {hint}"
        )

    def _positions(self, factor: "Crossing") -> list[int]:
        """Where the levels of the order are among the factor's."""
        if self.levels is None:
            if not factor.ordered:
                raise ConstraintError(
                    f"{self!r}: the levels ({listing(factor.levels)}) are plain text, which has no "
                    "order. List them in order with levels=, or use an ordered categorical."
                )
            return list(range(len(factor.levels)))
        position = {level: at for at, level in enumerate(factor.levels)}
        position |= {str(level): at for level, at in position.items()}
        for level in self.levels:
            if level not in position:
                hint = suggestion(level, factor.levels)
                raise ConstraintError(f"{self!r}: the data have no level {level!r}. {hint}")
        return [position[level] for level in self.levels]

    @staticmethod
    def _as_terms(factor: "Crossing", chosen: list[int]) -> list[str] | None:
        """The term of each level, with 0 for the baseline, if that is the level's whole effect."""
        plain = next((x for x in factor.formula.factors if x.name == factor.name), None)
        if plain is None or not factor.stands_alone:
            return None
        return [plain.terms[at] or "0" for at in chosen]

    def _text(self, names: list[str], partners: list[str]) -> str:
        if len(names) > MAX_SHOWN_LEVELS:
            names = [*names[:2], "...", *names[-2:]]
        order = (" <= " if self.direction == "increasing" else " >= ").join(names)
        return f"{order}, at any {listing(partners)}" if partners else order


def _determined_pairs(
    effects: "csr_array", cells: np.ndarray, drift: np.ndarray
) -> list[tuple[Any, Any]]:
    """In each cell, each row of `effects` and the next whose difference from it the data determine.

    So an order passes over a level that has no rows in that cell.
    """
    moves, sizes, pairs = effects @ drift, abs(effects) @ np.abs(drift), []
    for cell in cells:
        for at, row in enumerate(cell, 1):
            rest = cell[at:]
            still = np.abs(moves[rest] - moves[row]) <= STILL * (sizes[rest] + sizes[row])
            pairs += [(row, other) for other in rest[still][:1]]
    return pairs


def monotone(
    column: str, direction: str = "increasing", levels: Sequence[Any] | None = None
) -> Builder:
    """Effects of a factor that are "increasing" or "decreasing" along its levels.

    The order is that of `levels`, which may be a subset, or else that of an ordered categorical
    or of numbers. If the factor is in interactions, it holds at every level of the other factors,
    and over the range that each number had in the fit.
    """
    check_choice("direction", direction, ("increasing", "decreasing"))
    if levels is not None and not 2 <= len(set(levels)) == len(levels):
        raise ConstraintError(f"monotone({column!r}): levels must be two or more, each once.")
    return Monotone(column, direction, None if levels is None else tuple(levels))


@dataclass(frozen=True, repr=False, eq=False)
class Inequalities(Builder):
    G: np.ndarray
    h: np.ndarray
    terms: tuple[str, ...] | None

    def __repr__(self) -> str:
        return "inequalities(G, h)"

    def expand(self, model: Model) -> list[Statement]:
        terms = model.terms
        names = terms.names if self.terms is None else self.terms
        if self.G.shape[1] != len(names):
            raise ConstraintError(
                f"{self!r}: G has {self.G.shape[1]} columns for {len(names)} terms "
                f"({listing(names)}). Give it one for each, or name its columns with terms=."
            )
        positions, statements = terms.positions(names, repr(self)), []
        for row, bound in zip(self.G, self.h):
            gap: Linear = defaultdict(float, {CONSTANT: -bound})
            for column in np.flatnonzero(row):
                gap[positions[column]] += row[column]
            relation = Relation.of("", gap)
            label = _label(relation, terms)
            statements.append(Statement(label, [relation._replace(label=label)], repr(self)))
        return statements


def _label(relation: Relation, terms: Terms) -> str:
    parts = [
        ("- " if weight < 0 else "+ ")
        + ("" if abs(weight) == 1 else f"{abs(weight):g} * ")
        + terms.names[term]
        for term, weight in zip(relation.terms, relation.weights)
    ]
    return f"{' '.join(parts).removeprefix('+ ') or 0} <= {relation.bound:g}"


def inequalities(G: Any, h: Any, terms: Sequence[str] | None = None) -> Builder:
    """`G @ coef <= h`.

    The columns of G are `terms`, or its own column names if it is a DataFrame, or else all the
    model's terms in order, with the intercept first.
    """
    if terms is None and isinstance(G, pd.DataFrame):
        terms = [str(name) for name in G.columns]
    try:
        matrix = np.array(G, np.float64, ndmin=2)
        bounds = np.array(np.broadcast_to(np.ravel(h), len(matrix)), np.float64)
    except (TypeError, ValueError):
        raise ConstraintError(
            "inequalities: G must be a matrix, with one h for each row."
        ) from None
    if matrix.ndim != 2 or not (np.isfinite(matrix).all() and np.isfinite(bounds).all()):
        raise ConstraintError("inequalities: G and h must be a finite matrix and a finite vector.")
    return Inequalities(matrix, bounds, None if terms is None else tuple(terms))
