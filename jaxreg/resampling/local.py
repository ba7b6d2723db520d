"""The problem as replicates see it: centred on the fit, and for a dense design whitened by it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.newton import eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.secant import Stopping
from jaxreg.inference import sandwiches
from jaxreg.inference.cells import Partition
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import main, own
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import whitening
from jaxreg.linalg.matrices import dense, has_entries, indicators, scale_rows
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
SORTED_LEVELS = 4096
"""The effects and the sums of this many levels, for one chunk, fill a core's cache."""
GROWTH_STEP = 1e-3
"""In standard errors of a row: the step of the difference that gives a third derivative."""


@dataclass(frozen=True)
class LocalProblem:
    solved: SolvedProblem
    prepared: PreparedScheme
    partitions: Sequence[Partition] = ()
    complete: bool = False
    """Whether the replicates must give the absorbed effects too."""
    card: jax.Device | None = None
    """Where a large dense design is whitened and cast, if not on the host."""

    def on(self, devices: Sequence[jax.Device]) -> "LocalProblem":
        """For one run on these devices. What it puts on a card is freed with it."""
        return self if devices[0].platform == "cpu" else replace(self, card=devices[0])

    @cached_property
    def sent(self) -> Problem:
        """The fit's problem, from whose one copy of the rows each program's are made."""
        problem = self.solved.problem
        if self.card is None:
            return problem
        return replace(problem, design=problem.design.sent_to(self.card))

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

    def working_coefficients(self, local: np.ndarray) -> np.ndarray:
        """Of shape (..., coefficients), or of the border of that."""
        if self.solved.problem.design.is_dense:
            return self.coordinates.outer_point(local)
        return self.solved.coef[: local.shape[-1]] + local

    @cached_property
    def hessian(self) -> Bordered:
        """The fit's, in these coordinates."""
        problem = self.solved.problem
        return (
            Bordered.of(np.eye(problem.n_coef))
            if problem.design.is_dense
            else self.solved.hessian.held()
        )

    @cached_property
    def exact(self) -> Problem:
        return self.sent.for_device(self.coordinates, self.size, np.float64)

    @cached_property
    def order(self) -> np.ndarray | None:
        """The rows of `fast` with their padding: by level, if the levels outgrow the cache."""
        design = self.solved.problem.design
        if design.n_levels < SORTED_LEVELS:
            return None
        by_level = indicators(design.level_codes(), design.n_levels + 1).tocsc().indices
        return np.r_[by_level, design.n_rows : self.size].astype(np.int32)

    @cached_property
    def fast(self) -> Problem:
        """The problem in float32, where that is sound."""
        solved, sound = self.solved, is_in_range(np.abs(self.solved.row_curvature).mean())
        if not solved.problem.design.is_dense:
            diagonal = np.diag(solved.hessian.corner)
            inflation = np.diag(solved.free_curvature.inverse) * diagonal
            sound &= (inflation < MAX_INFLATION).all() and all(map(is_in_range, diagonal))
        dtype = working_type(solved.problem, solved.eta) if sound else np.float64
        if self.order is not None:
            sorted_rows = solved.problem.take(self.order[: solved.problem.n_rows])
            return sorted_rows.for_device(self.coordinates, self.size, dtype)
        if dtype is np.float64:
            return self.exact
        return self.sent.for_device(self.coordinates, self.size, dtype)

    @cached_property
    def heavy(self) -> HeavyUnits | HeavyRows | None:
        """With its rows numbered as those of `fast`."""
        found = find_heavy(self.solved, self.prepared, self.fast, self.coordinates)
        if found is None or self.order is None:
            return found
        return replace(found, rows=np.argsort(self.order)[found.rows])

    @cached_property
    def losable(self) -> Losable | None:
        return find_losable(self.solved, self.partitions, self.prepared, self.keeps_levels)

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
        typical = np.abs(main(own(solved.row_curvature))).mean()
        step = GROWTH_STEP * min(1, np.sqrt(solved.spread / typical))

        def curvatures(move: float) -> np.ndarray:
            eta = solved.eta.copy()
            main(eta)[:] += move
            bends = main(own(problem.terms(eta).curvature))
            return problem.design.level_sums(problem.shares * bends)

        low, high = curvatures(-step), curvatures(step)
        total = (low + high)[:-1] + 2 * derivatives.penalty_hessian(problem).diagonal
        found = (high - low)[:-1] / (step * total)
        # Where curvature jumps, as Huber's does, a difference says nothing of its growth.
        return np.where(np.abs(found * step) < 2 * GROWTH_STEP, found, 0)

    @cached_property
    def stopping(self) -> Stopping:
        solved, n_border = self.solved, self.solved.problem.design.n_border
        basis = solved.working.coordinates.basis
        weights = np.full(basis.shape[0], 1 if self.complete else ABSORBED_WEIGHT, float)
        weights[solved.reported] = 1
        in_border = has_entries(basis[:, :n_border])
        terms = basis[in_border]
        errors = solved.rough_se(terms)
        if self.heavy is not None:
            # Where a few rows matter much, a term may vary far less than the model says.
            robust = sandwiches.of_rows(solved).standard_errors(terms)
            errors = np.clip(robust, LEAST_ERROR * errors, errors)
        scaled = self.coordinates.contrasts(scale_rows(terms, weights[in_border] / errors))
        levels = self.coordinates.basis[n_border:]
        # A term may be the difference of two levels.
        level_weights = np.sqrt(2) * (1 if self.keeps_levels else ABSORBED_WEIGHT)
        return Stopping(
            dense(scaled[:, :n_border]),
            level_weights / solved.rough_se(levels),
            TOLERANCE,
            self._least_contraction(),
        )

    def _least_contraction(self) -> float:
        design = self.solved.problem.design
        if self.heavy is not None or (self.watch is not None and len(self.watch.border_cells)):
            return LEAST_UNEVEN_CONTRACTION
        if not design.n_levels or self.prepared.draws_whole(design.level_codes()):
            return LEAST_CONTRACTION
        # The solver shares the level means, but a replicate's own differ by their standard errors.
        coupling = np.sqrt(design.n_levels / design.n_rows)
        return float(np.clip(coupling, LEAST_CONTRACTION, LEAST_UNEVEN_CONTRACTION))

    @cached_property
    def keeps_levels(self) -> bool:
        """Whether the replicates' levels are wanted, as they are unless they are all absorbed."""
        levels = self.solved.basis[:, self.solved.problem.design.n_border :]
        return self.complete or bool(has_entries(levels).any())
