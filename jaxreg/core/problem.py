"""The minimisation problem as a pytree. A replicate is the same problem with new counts or y."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Protocol

import numpy as np

from jaxreg.core.quadratic import PenaltyTerms, Quadratic
from jaxreg.core.relations import Relations
from jaxreg.core.solution import Solution
from jaxreg.linalg.blocks import Rows, take
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.design import Design
from jaxreg.losses.kernel import Kernel, RowTerms
from jaxreg.runtime.backend import STATIC, Array, by_row, namespace, pad_rows, pytree

ROW_FIELDS = ("y", "offset", "weights", "counts")


class SmoothPenalty(Protocol):
    """A pytree that adds to the objective. `derivatives.py` is the one place that adds it.

    A `Quadratic` has a constant Hessian. Any other may read the rows, and gives a `row_gain`.
    """

    def expand(self, problem: "Problem", coef: Array) -> PenaltyTerms: ...

    def in_coordinates(self, coordinates: Coordinates) -> "SmoothPenalty": ...


@pytree
class Problem:
    """Minimise `sum(counts * weights * loss(X @ coef + offset, y)) / total` plus the penalties."""

    design: Design
    y: Array
    """Shape (rows,) or (rows, columns)."""
    offset: Array
    """The shape of `eta`."""
    weights: Array
    """Variance weights, with a mean of 1. Shape (rows,)."""
    counts: Array
    """How often each row occurs. Shape (rows,)."""
    total: Array
    settings: Mapping[str, Array]
    kernel: Kernel = field(metadata=STATIC)
    penalties: tuple[SmoothPenalty, ...] = ()
    relations: Relations | None = None

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    @property
    def n_coef(self) -> int:
        return self.design.n_coef

    @property
    def n_relations(self) -> int:
        return 0 if self.relations is None else len(self.relations)

    @property
    def has_lasso(self) -> bool:
        return self.relations is not None and self.relations.has_lasso

    @property
    def has_penalty(self) -> bool:
        return self.has_lasso or bool(self.penalties)

    @property
    def quadratics(self) -> tuple[Quadratic, ...]:
        return tuple(penalty for penalty in self.penalties if isinstance(penalty, Quadratic))

    @property
    def shrinks(self) -> bool:
        """Whether a penalty biases the estimates on purpose."""
        return self.has_lasso or bool(self.quadratics)

    @property
    def penalty_reads_rows(self) -> bool:
        """Whether a penalty depends on the rows, as Firth's does, so that none can be left out."""
        return len(self.quadratics) < len(self.penalties)

    @property
    def shares(self) -> Array:
        """Each row's weight in the mean loss."""
        return self.counts * self.weights / self.total

    def eta(self, coef: Array) -> Array:
        return self.design.matvec(coef) + self.offset

    def terms(self, eta: Array) -> RowTerms:
        """The loss of each row and its derivatives. Absent rows give 0, even if they overflow."""
        terms = self.kernel.rows(eta, self.y, self.settings)
        xp = namespace(eta, self.counts)
        if xp is np and self.counts.all():
            return terms
        return RowTerms(*(xp.where(by_row(self.counts > 0, term), term, 0) for term in terms))

    def start_at(self, coef: Array) -> Solution:
        """A start with no multipliers, and with the problem's own settings."""
        return Solution(coef, namespace(coef).zeros(self.n_relations, coef.dtype), self.settings)

    def recounted(self, counts: Array) -> "Problem":
        """The problem with new counts. Without a penalty the old total gives the same minimiser."""
        total = self.weights @ counts if self.has_penalty else self.total
        return replace(self, counts=counts, total=total)

    def take(self, rows: Rows) -> "Problem":
        """Some of the rows, with the same total."""
        taken = {name: take(getattr(self, name), rows) for name in ROW_FIELDS}
        return replace(self, design=self.design.take(rows), **taken)

    def alone(self) -> "Problem":
        """With its own total, so that rows that were taken from more have their own mean loss."""
        return replace(self, total=self.counts @ self.weights)

    def with_penalties_of(self, other: "Problem", coordinates: Coordinates) -> "Problem":
        """This problem, in the inner coordinates, with another's penalties and relations."""
        penalties = tuple(penalty.in_coordinates(coordinates) for penalty in other.penalties)
        relations = other.relations and other.relations.in_coordinates(coordinates)
        return replace(self, penalties=penalties, relations=relations)

    def for_device(self, coordinates: Coordinates, size: int, dtype: type) -> "Problem":
        """The problem in the inner coordinates, with `size` rows of `dtype`.

        The rows that are added are copies of a real one, with a count of 0.
        """
        eta, design = self.design.for_device(coordinates, size, dtype)
        moved = replace(
            self,
            design=design,
            y=pad_rows(self.y, size, dtype=dtype),
            offset=pad_rows(eta + self.offset, size, dtype=dtype),
            weights=pad_rows(self.weights, size, dtype=dtype),
            counts=pad_rows(self.counts, size, 0, dtype),
        )
        return moved.with_penalties_of(self, coordinates)
