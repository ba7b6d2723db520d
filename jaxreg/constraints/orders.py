"""`monotone`: an order on the effects of a factor's levels, of bands, or along a spline."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxreg.constraints.builders import STILL, Builder, Model
from jaxreg.constraints.redundancy import ROUNDING
from jaxreg.constraints.text import MAX_RELATIONS, Relation, Statement
from jaxreg.data.encoders import Encoder
from jaxreg.errors import ConstraintError, DataError, check_choice, listing, suggestion

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from jaxreg.data.formula.crossing import Crossing

MAX_SHOWN_LEVELS = 7
"""The text of a longer order has only its ends."""


@dataclass(frozen=True, repr=False)
class Monotone(Builder):
    column: str
    direction: str
    levels: tuple[Any, ...] | None

    def __repr__(self) -> str:
        return f"monotone({self.column!r}, {self.direction!r})"

    def expand(self, model: Model) -> list[Statement]:
        factor = self._factor(model.encoder)
        try:
            chosen = self._positions(factor)[::-1]
            if (n_relations := factor.n_cells * (len(chosen) - 1)) > MAX_RELATIONS:
                raise DataError(
                    f"its {len(chosen):,} levels in {factor.n_cells:,} cell(s) make "
                    f"{n_relations:,} relations, and the limit is {MAX_RELATIONS:,}."
                )
            effects, cells = factor.effects(chosen), factor.cells()
        except DataError as error:
            raise ConstraintError(f"{self!r}: {error}") from None
        factor.keep_order_in_new_rows()
        first = len(model.terms.names) - effects.shape[1]  # 1 if there is an intercept.
        rows = np.arange(effects.shape[0]).reshape(len(cells), len(chosen))
        pairs = [pair for cell in rows for pair in itertools.pairwise(cell)]
        if model.drift is not None and factor.partners:
            pairs = _determined_pairs(effects, rows, model.drift[first:]) or pairs
        levels = factor.levels
        names = [f"{factor.column}[{levels[at]}]" for at in chosen]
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
        # A summary says what each builder means, which here would only repeat it.
        origin = "" if factor.is_continuous and factor.name == self.column else repr(self)
        return [Statement(self._text(names[::-1], factor), relations, origin)]

    def _factor(self, encoder: Encoder | None) -> "Crossing":
        from jaxreg.data.formula.crossing import crossings  # formulaic is slow to import.

        factors = crossings(encoder)
        for factor in factors:
            if self.column in (factor.name, factor.column):
                return factor
        for factor in (x for x in factors if x.rises_with == self.column):
            if others := factor.others_with(self.column):
                raise ConstraintError(
                    f"{self!r}: the column is in {factor.name!r} and also in {listing(others)}, so "
                    "its order cannot be held. To order one term alone, give that term's name."
                )
            return factor
        hint = suggestion(self.column, [factor.column for factor in factors]) if factors else ""
        raise ConstraintError(
            f"{self!r}: the formula has no factor {self.column!r} that is not absorbed, and no "
            f"bands or spline that rise with it. Write C({self.column}), cut({self.column}, 10) or "
            f"bs({self.column}, df=5), or give a term's name. {hint}"
        )

    def _positions(self, factor: "Crossing") -> list[int]:
        """Where the levels of the order are among the factor's."""
        if self.levels is None:
            if not factor.ordered:
                raise ConstraintError(
                    f"{self!r}: the levels ({listing(factor.levels)}) are plain text, which has no "
                    "order. List them in order with levels=, or use an ordered categorical."
                )
            return factor.in_order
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

    def _text(self, names: list[str], factor: "Crossing") -> str:
        if len(names) > MAX_SHOWN_LEVELS:
            names = [*names[:2], "...", *names[-2:]]
        order = (" <= " if self.direction == "increasing" else " >= ").join(names)
        order = f"{factor.name} is {self.direction}" if factor.is_continuous else order
        return f"{order}, at any {listing(factor.partners)}" if factor.partners else order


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
    """An effect that is "increasing" or "decreasing" along a factor, bands or a spline.

    `column` is a column, or a term's name. A factor's order is that of `levels`, which may be a
    subset, or else that of an ordered categorical or of numbers. A band of gaps is left free. In
    interactions the order holds at every level of the other factors, and over the range that each
    number had in the fit.
    """
    check_choice("direction", direction, ("increasing", "decreasing"))
    if levels is not None and not 2 <= len(set(levels)) == len(levels):
        raise ConstraintError(f"monotone({column!r}): levels must be two or more, each once.")
    return Monotone(column, direction, None if levels is None else tuple(levels))
