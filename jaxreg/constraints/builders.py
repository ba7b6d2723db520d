"""Builders that save typing: lags that decay, ordered levels of a factor, and raw matrices."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.constraints.terms import Terms
from jaxreg.constraints.text import CONSTANT, Linear, Relation, Statement, check_size
from jaxreg.data.encoders import Factor
from jaxreg.errors import ConstraintError, check_choice, listing, suggestion

MAX_PATTERN_TERMS = 5_000


class Builder:
    """A constraint that becomes chains of relations once the model's terms are known."""

    def expand(self, terms: Terms, factors: Sequence[Factor]) -> list[Statement]:
        raise NotImplementedError

    def chain(self, names: Sequence[str | None], sign: str, terms: Terms) -> Statement:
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

    def expand(self, terms: Terms, factors: Sequence[Factor]) -> list[Statement]:
        sign = ">=" if self.sign > 0 else "<="
        return [self.chain([*names, None], sign, terms) for names in self.chains]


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

    def expand(self, terms: Terms, factors: Sequence[Factor]) -> list[Statement]:
        factor = next((f for f in factors if self.column in (f.name, f.column)), None)
        if factor is None:
            hint = suggestion(self.column, [f.column for f in factors]) if factors else ""
            raise ConstraintError(
                f"{self!r}: the formula has no factor {self.column!r} with a main effect in "
                f"treatment coding. A numeric column becomes one as C({self.column}). {hint}"
            )
        if self.levels is None and not factor.ordered:
            raise ConstraintError(
                f"{self!r}: the levels ({listing(factor.levels)}) are plain text, which has no "
                "order. List them in order with levels=, or use an ordered categorical."
            )
        term_of = dict(zip(factor.levels, factor.terms))
        term_of |= {str(level): term for level, term in term_of.items()}
        levels = factor.levels if self.levels is None else self.levels
        for level in levels:
            if level not in term_of:
                hint = suggestion(level, factor.levels)
                raise ConstraintError(f"{self!r}: the data have no level {level!r}. {hint}")
        sign = ">=" if self.direction == "increasing" else "<="
        return [self.chain([term_of[level] for level in reversed(levels)], sign, terms)]


def monotone(
    column: str, direction: str = "increasing", levels: Sequence[Any] | None = None
) -> Builder:
    """Effects of a factor that are "increasing" or "decreasing" along its levels.

    The baseline counts as 0. The order is that of `levels`, which may be a subset, or else that
    of an ordered categorical or of numbers.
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

    def expand(self, terms: Terms, factors: Sequence[Factor]) -> list[Statement]:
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
