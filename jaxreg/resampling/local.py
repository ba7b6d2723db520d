"""The problem as replicates see it: centred on the fit, and for a dense design whitened by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.newton import eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.secant import Stopping
from jaxreg.inference import covariance
from jaxreg.inference.cells import Partition
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import whitening
from jaxreg.linalg.matrices import dense, has_entries, scale_rows
from jaxreg.resampling.heavy import HeavyRows, HeavyUnits, find_heavy
from jaxreg.resampling.losable import Losable, Watch, find_losable
from jaxreg.resampling.preparation import PreparedScheme
from jaxreg.runtime.backend import padded_size
from jaxreg.strategy.precision import is_in_range, working_type

TOLERANCE = 7e-4
"""In standard errors. Replicates promise a median of 0.001, and this leaves room for float32."""
LEAST_CONTRACTION, LEAST_UNEVEN_CONTRACTION = 0.02, 0.3
"""Steps shrink steadily if every row has little leverage. If not, one short step may be luck."""
LEAST_ERROR = 1e-3
"""A term that barely varies is still solved only to this share of its model's standard error."""
ABSORBED_WEIGHT = 0.03
"""An absorbed effect need only be near enough not to move the reported terms."""
MAX_INFLATION = 1e4
"""Of a variance, by collinearity. Columns that are not whitened lose its root in float32."""
GROWTH_STEP = 1e-3
"""In standard errors of a row: the step of the difference that gives a third derivative."""


@dataclass(frozen=True)
class LocalProblem:
    solved: SolvedProblem
    prepared: PreparedScheme
    partitions: Sequence[Partition] = ()

    @property
    def size(self) -> int:
        """The rows, with their padding."""
        return padded_size(self.solved.problem.n_rows)

    @cached_property
    def coordinates(self) -> Coordinates:
        """From a replicate's coefficients to the working ones.

        Whitening would fill a structured design, so its solver is given the curvature instead.
        """
        solved = self.solved
        if not solved.problem.design.is_dense:
            return Coordinates.centred_on(solved.coef)
        return Coordinates(solved.coef, whitening(solved.hessian, eigenvalue_floor(solved.problem)))

    @cached_property
    def hessian(self) -> Bordered:
        """The fit's, in these coordinates."""
        problem = self.solved.problem
        return (
            Bordered.of(np.eye(problem.n_coef)) if problem.design.is_dense else self.solved.hessian
        )

    @cached_property
    def exact(self) -> Problem:
        return self.solved.problem.for_device(self.coordinates, self.size, np.float64)

    @cached_property
    def fast(self) -> Problem:
        """The problem in float32, where that is sound."""
        solved, sound = self.solved, is_in_range(np.abs(self.solved.row_curvature).mean())
        if not solved.problem.design.is_dense:
            diagonal = np.diag(solved.hessian.corner)
            inflation = np.diag(solved.free_curvature.inverse) * diagonal
            sound &= (inflation < MAX_INFLATION).all() and all(map(is_in_range, diagonal))
        if sound and working_type(solved.problem, solved.eta) is np.float32:
            return solved.problem.for_device(self.coordinates, self.size, np.float32)
        return self.exact

    @cached_property
    def heavy(self) -> HeavyUnits | HeavyRows | None:
        return find_heavy(self.solved, self.prepared, self.fast, self.coordinates)

    @cached_property
    def losable(self) -> Losable | None:
        return find_losable(self.solved, self.partitions, self.prepared)

    @cached_property
    def watch(self) -> Watch | None:
        """With its pins in these coordinates."""
        if self.losable is None:
            return None
        watch, n_border = self.losable.watch, self.solved.problem.design.n_border
        return replace(watch, pins=watch.pins @ self.coordinates.basis[:n_border, :n_border])

    @cached_property
    def growth(self) -> np.ndarray:
        """For each level, the third derivative of its loss over the second."""
        solved, problem = self.solved, self.solved.problem
        if not problem.design.n_levels or solved.loss.squared:
            return np.zeros(problem.design.n_levels)
        step = GROWTH_STEP * min(1, np.sqrt(solved.spread / np.abs(solved.row_curvature).mean()))
        low, high = (
            problem.design.level_sums(problem.shares * problem.terms(solved.eta + move).curvature)
            for move in (-step, step)
        )
        total = (low + high)[:-1] + 2 * derivatives.penalty_hessian(problem).diagonal
        found = (high - low)[:-1] / (step * total)
        # Where curvature jumps, as Huber's does, a difference says nothing of its growth.
        return np.where(np.abs(found * step) < 2 * GROWTH_STEP, found, 0)

    @cached_property
    def stopping(self) -> Stopping:
        solved, n_border = self.solved, self.solved.problem.design.n_border
        basis = solved.working.coordinates.basis
        weights = np.full(basis.shape[0], ABSORBED_WEIGHT)
        weights[solved.reported] = 1
        in_border = has_entries(basis[:, :n_border])
        terms = basis[in_border]
        errors = solved.rough_se(terms)
        if self.heavy is not None:
            # Where a few rows matter much, a term may vary far less than the model says.
            robust = covariance.robust(solved, "HC0").standard_errors(terms)
            errors = np.clip(robust, LEAST_ERROR * errors, errors)
        scaled = self.coordinates.contrasts(scale_rows(terms, weights[in_border] / errors))
        levels = self.coordinates.basis[n_border:]
        # A term may be the difference of two levels.
        level_weights = np.sqrt(2) * (1 if self.reports_levels else ABSORBED_WEIGHT)
        steady = self.heavy is None and self.losable is None
        return Stopping(
            dense(scaled[:, :n_border]),
            level_weights / solved.rough_se(levels),
            TOLERANCE,
            LEAST_CONTRACTION if steady else LEAST_UNEVEN_CONTRACTION,
        )

    @cached_property
    def reports_levels(self) -> bool:
        """Whether a reported term involves the levels. If not, a replicate's need not be kept."""
        return bool(has_entries(self.solved.basis[:, self.solved.problem.design.n_border :]).any())
