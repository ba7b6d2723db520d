"""Which columns the terms of a formula make, named and ordered as formulaic's are.

A term with factors is split into pieces, one for each subset of them, and keeps those that no
earlier term has. So a factor loses a column exactly where the model already spans it.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxreg.data.formula.contrasts import Contrast, contrast_of, is_sparse
from jaxreg.data.formula.sides import Side, Term
from jaxreg.data.formula.variables import Groups, Learnt, Numbers, Variable
from jaxreg.data.limits import TermSize

Choice = dict[str, bool]
"""The variables of a piece, in the order of its term, and whether each is reduced by a column."""


class Piece(NamedTuple):
    """All products of the columns of some variables. The first variable's change fastest."""

    start: int
    scale: float
    parts: dict[str, Contrast | list[str]]
    """For each variable: its contrast if it is a factor, or else the names of its columns."""

    @property
    def width(self) -> int:
        return math.prod(len(names_of(part)) for part in self.parts.values())


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    pieces: dict[Term, list[Piece]]

    @property
    def baselines(self) -> list[int]:
        """The positions of the columns that belong to a level which is stated as a baseline."""
        found = []
        for piece in itertools.chain(*self.pieces.values()):
            parts = list(piece.parts.values())[::-1]
            if stated := {x.baseline for x in parts if isinstance(x, Contrast) and x.baseline}:
                columns = enumerate(itertools.product(*map(names_of, parts)), piece.start)
                found += [j for j, names in columns if stated.intersection(names)]
        return found


def sizes_of(side: Side, variables: Mapping[str, Variable], learnt: Learnt) -> dict[str, TermSize]:
    sizes = {}
    for term in side.terms:
        levels, widths, sparse = [], [], True
        for part in term.parts:
            if isinstance(variable := variables[part.text], Numbers):
                widths.append(len(variable.columns))
            else:
                # A factor of one level has few columns, but doubles the pieces as any other does.
                levels.append(max(2, len(variable.listed or learnt.levels[part.text])))
                sparse &= is_sparse(variable.contrasts)
        sizes[term.name] = TermSize(levels, math.prod(widths) if widths else 0, sparse)
    return sizes


def lay_out(side: Side, variables: Mapping[str, Variable], learnt: Learnt) -> Layout:
    @functools.cache
    def columns_of(text: str, reduced: bool) -> Any:
        variable = variables[text]
        if not isinstance(variable, Groups):
            return list(variable.columns)[reduced:]
        contrast = contrast_of(text, variable, learnt.levels[text], reduced)
        if learnt.rules == 1:
            starts = tuple(f"{text}[{mark}__" for mark in ("", "T.", "S.", "H.", "D."))
            return contrast.without([name.startswith(starts) for name in contrast.names])
        return contrast

    names: list[str] = []
    pieces: dict[Term, list[Piece]] = {}
    spanned: set[frozenset[str]] = {frozenset()} if side.intercept or side.absorbed else set()
    for term in side.terms:
        pieces[term] = []
        spans = {part.text: variables[part.text].spans_intercept for part in term.parts}
        for choice, n_merged in _merge(_new_choices(spans, spanned)):
            parts = {text: columns_of(text, reduced) for text, reduced in choice.items()}
            # formulaic applies a term's number once for each piece that was merged.
            pieces[term].append(Piece(len(names), math.prod([term.scale] * n_merged), parts))
            names.extend(functools.reduce(_cross, [names_of(part) for part in parts.values()]))
    return Layout(tuple(names), pieces)


def names_of(part: Contrast | list[str]) -> list[str]:
    return part.names if isinstance(part, Contrast) else part


def _cross(fast: Iterable[str], slow: Iterable[str]) -> list[str]:
    return [f"{first}:{second}" for second in slow for first in fast]


def _new_choices(spans: dict[str, bool], spanned: set[frozenset[str]]) -> list[Choice]:
    """The pieces of a term that are not yet `spanned`, smallest first. They are added to it.

    A variable that spans the constant is in a piece reduced, or not at all.
    """
    options = [(True, False) if optional else (True,) for optional in spans.values()]
    subsets = [list(itertools.compress(spans, kept)) for kept in itertools.product(*options)]
    new = [subset for subset in subsets if frozenset(subset) not in spanned]
    spanned.update(map(frozenset, new))
    return [{text: spans[text] for text in subset} for subset in sorted(new, key=len)]


def _merge(choices: list[Choice]) -> list[tuple[Choice, int]]:
    """Fewer pieces with the same span, and how many went into each.

    A piece with a reduced variable and the same piece without it make one with it in full.
    """
    kept: dict[frozenset, tuple[int, Choice, int]] = {}
    for rank, choice in enumerate(choices):
        n_merged = 1
        while True:
            items = frozenset(choice.items())
            smaller = {items - {(text, True)}: text for text, reduced in choice.items() if reduced}
            if not (partners := smaller.keys() & kept.keys()):
                break
            earliest = min(partners, key=lambda partner: kept[partner][0])
            n_merged += kept.pop(earliest)[2]
            choice = choice | {smaller[earliest]: False}
        kept[items] = rank, choice, n_merged
    return [(choice, n_merged) for _, choice, n_merged in kept.values()]
