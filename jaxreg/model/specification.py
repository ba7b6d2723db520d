"""Turns what a user states into a numerical problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxreg.constraints import System, resolve
from jaxreg.core.firth import Firth
from jaxreg.core.problem import Problem, SmoothPenalty
from jaxreg.core.quadratic import Quadratic
from jaxreg.core.relations import Relations
from jaxreg.data.matrix import Absorbed, Coded, ModelMatrix
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, Sample, read_sample
from jaxreg.errors import (
    ConstraintError,
    DataError,
    OptionError,
    listing,
    refuse_traced,
    warn,
)
from jaxreg.inference.cells import Partition, guess_partitions
from jaxreg.inference.covariance import Clusters
from jaxreg.linalg.columns import Codes, Sparse
from jaxreg.linalg.matrices import Matrix, dense, has_entries, indicators
from jaxreg.losses import Loss
from jaxreg.losses.checks import check_columns, check_loss
from jaxreg.losses.kernel import Mean, trace_loss, trace_mean
from jaxreg.model import absorbed as absorption
from jaxreg.penalties import Penalty
from jaxreg.strategy.conditioning import WorkingDesign
from jaxreg.strategy.estimability import null_vector
from jaxreg.strategy.representation import Demands, working_design
from jaxreg.strategy.sizes import column_spreads

MAX_LASSO_TERMS = 2_000
"""Each is a row of the QP in a step, whose time grows with the cube of their number."""


class Statement(NamedTuple):
    """The data of a model, as the user gave them to `fit` or `path`."""

    X: Any
    """A formula, or the predictors."""
    y: Any
    """The table of a formula, or the response."""
    options: RowOptions
    loss: Loss
    constraints: Any
    intercept: bool
    event: Any

    def read(self, folds: Any = None) -> Sample:
        """A column that `folds` names is no part of a formula's dot."""
        loss, given = self.loss, {"X": self.X, "y": self.y, **self.options._asdict()}
        for name, value in (given | {"The loss": dict(loss.settings)}).items():
            refuse_traced(name, value)
        coding = Coding(loss.name, loss.y_range, loss.takes_labels, self.event)
        return read_sample(self.X, self.y, coding, self.intercept, self.options, folds)


@dataclass(frozen=True)
class Specification:
    """A problem without its penalty, and the names that go with it.

    Arrays by term cover the absorbed effects too, if there are any. `reported` picks the others.
    """

    sample: Sample
    """Without its design, which the user may change."""
    formula: str | None
    columns: RowOptions
    """For each per-row option: its column's name, True if it was an array, or None."""
    working: WorkingDesign
    problem: Problem
    mean: Mean | None
    system: System | None
    weight_scale: float
    penalty_scale: np.ndarray
    """What each term's coefficient is multiplied by in a penalty; 0 if it is not penalised."""
    reported: slice
    coded: Sequence[Coded]
    """The terms with factors, and last the absorbed ones."""
    absorbed: Sequence[Absorbed]
    null: np.ndarray | None
    """If terms are redundant, their `estimability.null_vector`."""

    @cached_property
    def partitions(self) -> list[Partition]:
        """The sets of rows that may have a coefficient to themselves."""
        return list(self._partitions())

    def _partitions(self) -> Iterator[Partition]:
        for number, part in enumerate(self.coded):
            codes = Codes(part.codes, part.values, part.coding.shape[0])
            is_absorbed = number >= len(self.coded) - len(self.absorbed)
            yield Partition(codes, part.term, part.levels, is_absorbed)
        if scipy.sparse.issparse(self.working.centred):
            yield Partition(Sparse(self.working.centred))
        else:
            yield from guess_partitions(self.working.centred)

    def clusters(self, codes: Sequence[np.ndarray]) -> Clusters:
        return Clusters(
            codes, absorption.count_nested(self.absorbed, codes, self.working.redundant)
        )

    def user_relations(self, penalty: Penalty) -> Relations | None:
        """The constraints and then the lasso terms, over the terms."""
        l1, system = penalty.resolve(self.penalty_scale).l1, self.system
        if system is None and not l1.any():
            return None
        lasso = np.flatnonzero(l1)
        rows = [_constraint_rows(system, self.reported, len(l1)), indicators(lasso, len(l1))]
        h, equality = (system.h, system.equality) if system else (np.zeros(0), np.zeros(0, bool))
        return Relations.of(scipy.sparse.vstack(rows, "csr"), h, equality, l1[lasso])

    def with_penalty(self, penalty: Penalty) -> Problem:
        problem, coordinates = self.problem, self.working.coordinates
        penalties: list[SmoothPenalty] = []
        if (l2 := penalty.resolve(self.penalty_scale).l2).any():
            penalties.append(_ridge(coordinates.basis[l2 > 0], l2[l2 > 0], problem.design.n_border))
        if penalty.firth:
            kernel = problem.kernel
            if not kernel.loss.canonical or kernel.loss.free_dispersion:
                raise OptionError(
                    "Firth's correction is for the logistic and poisson losses, and for your own "
                    f"if it declares canonical=True. For {kernel.loss.name}, a ridge penalty also "
                    "gives finite estimates."
                )
            of_slope = trace_loss(kernel.loss, kernel.y_shape, order=1)
            penalties.append(Firth(1 / self.weight_scale, of_slope))
        if (relations := self.user_relations(penalty)) is not None:
            relations = replace(relations, A=dense(coordinates.contrasts(relations.A)))
        return replace(problem, penalties=tuple(penalties), relations=relations)


def _ridge(terms: Matrix, strengths: np.ndarray, n_border: int) -> Quadratic:
    """Of these rows of the basis, each of which is in the border or is one level."""
    in_border, by_level = has_entries(terms[:, :n_border]), strengths @ terms[:, n_border:]
    strengths = np.r_[strengths[in_border], by_level]
    return Quadratic(terms[in_border][:, :n_border], np.zeros(len(strengths)), strengths)


def _constraint_rows(system: System | None, reported: slice, n_terms: int) -> Matrix:
    if system is None:
        return scipy.sparse.csr_array((0, n_terms))
    return scipy.sparse.csr_array(system.G) @ indicators(reported.start + system.columns, n_terms)


def specify(
    statement: Statement,
    sample: Sample,
    penalty: Penalty,
    exact: bool = True,
    one_strength: bool = True,
) -> Specification:
    """`exact` says that the solver is not SGD. Without `one_strength`, the result serves every
    strength of this kind of penalty.
    """
    loss, y, n = statement.loss, sample.response.y, len(sample.X)
    check_columns(loss, y.size // n)
    kernel, mean = trace_loss(loss, y.shape[1:]), trace_mean(loss)
    check_loss(kernel, mean, n)
    system = resolve(statement.constraints, sample.terms, sample.encoder)

    ones = np.ones(n)
    counts = ones if sample.frequency is None else sample.frequency
    total = counts.sum()
    weight_scale = 1.0 if sample.weights is None else float(counts @ sample.weights / total)
    weights = ones if sample.weights is None else sample.weights / weight_scale
    shares = counts / total if sample.weights is None else counts * weights / total

    matrix, absorbed, width = absorption.as_terms(sample.X), sample.X.absorbed, sample.X.width
    intercept = sample.encoder.intercept or bool(absorbed)
    reported, n_absorbed = slice(int(bool(absorbed)), intercept + width), matrix.width - width
    scale = column_spreads(sample.X, shares) if penalty.standardize else np.ones(width)
    scale = np.r_[[0.0] * intercept, scale, np.zeros(n_absorbed)]
    if penalty.l1 and width > MAX_LASSO_TERMS:
        raise DataError(
            f"A lasso takes at most {MAX_LASSO_TERMS:,} terms, and the model has {width:,}. "
            "A ridge penalty takes more."
        )
    demands = Demands(
        intercept=intercept,
        penalty_scale=scale if penalty.shrinks else None,
        ridge=penalty.l2 * one_strength,
        lasso=penalty.l1 > 0,
        constraints=system and _constraint_rows(system, reported, len(scale)),
        allows_levels=exact,
        n_absorbed=n_absorbed,
    )
    target = (y - sample.offset if sample.offset.any() else y) if loss.squared and exact else None
    working = working_design(matrix, demands, shares, sample.rounding, target)
    null, caught = null_vector(matrix, intercept, working), np.zeros(0, int)
    if system is not None and null is not None and working.redundant[reported].any():
        move = null[reported]
        system = resolve(statement.constraints, sample.terms, sample.encoder, move)
        caught = caught if system is None else system.undetermined(move)
    _report_redundant(working, reported, sample, caught)
    settings = {name: float(value) for name, value in loss.settings.items()}
    return Specification(
        sample=replace(sample, X=ModelMatrix.of(np.zeros((0, 0)))),
        formula=str(statement.X) if isinstance(statement.X, str) else None,
        columns=RowOptions(*map(_column_name, statement.options)),
        working=working,
        problem=Problem(working.design, y, sample.offset, weights, counts, total, settings, kernel),
        mean=mean,
        system=system,
        weight_scale=weight_scale,
        penalty_scale=scale,
        reported=reported,
        coded=matrix.coded,
        absorbed=absorbed,
        null=null,
    )


def _column_name(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) <= 2
    if is_pair and all(isinstance(item, str) for item in value):
        return list(value)
    return value if value is None or isinstance(value, str) else True


def _report_redundant(
    working: WorkingDesign, reported: slice, sample: Sample, caught: np.ndarray
) -> None:
    """`caught` has the terms that leave a constraint undetermined."""
    redundant, entangled = working.redundant[reported], working.entangled[reported]
    if not redundant.any():
        return
    beside = " or the absorbed effects" if sample.X.absorbed else ""
    if redundant.all():
        problem = "collinear with the absorbed effects" if beside else "zero"
        raise DataError(f"Every column of the model is {problem}.")
    names = np.array(sample.terms)
    if len(caught):
        raise ConstraintError(
            f"The constraints involve {listing(names[caught])}, but the terms "
            f"{listing(names[entangled])} are collinear or constant, so their coefficients "
            "are not determined. Leave one of them out, or add a ridge penalty."
        )
    warn(
        f"These terms are constant or collinear with earlier ones{beside}, and get NaN: "
        f"{listing(names[redundant], 30)}. A ridge penalty would fit them all."
    )
