"""The coordinates in which replicates are solved: centred on the fit and whitened by it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxreg.backend import pad_rows, padded_size
from jaxreg.inference import covariance
from jaxreg.inference.estimate import Estimate
from jaxreg.objective.precision import working_type
from jaxreg.objective.problem import Problem
from jaxreg.resampling.plans import Plan
from jaxreg.solvers.secant import Stopping

HEAVY = 1 / 40
"""A direction can vanish from a replicate only if its units have more leverage than this."""
MAX_HEAVY_CELLS = 32_000_000
TOLERANCE = 7e-4


class Heavy(NamedTuple):
    """The units whose counts change a replicate's Hessian noticeably."""

    rows: np.ndarray
    """One row of each unit."""
    counts: np.ndarray
    hessians: np.ndarray
    """Each unit's part of the Hessian, shape (units, coefficients**2)."""


@dataclass(frozen=True)
class Frame:
    """A replicate's coefficients are `estimate.coef + estimate.root @ u`."""

    estimate: Estimate
    plan: Plan

    @property
    def size(self) -> int:
        return padded_size(len(self.estimate.eta))

    def coefficients(self, u: np.ndarray) -> np.ndarray:
        return self.estimate.coef + u @ self.estimate.root.T

    def _local(self, dtype: type) -> Problem:
        estimate = self.estimate
        return estimate.problem.recentred(estimate.coef, estimate.root, self.size, dtype)

    def penalized(self, local: Problem, penalties: Problem | None) -> Problem:
        """A problem of this frame, with the ridge and the relations of another."""
        if penalties is None:
            return local
        estimate = self.estimate
        moved = penalties.subset(slice(1)).recentred(estimate.coef, estimate.root, 1, np.float64)
        return replace(local, ridge=moved.ridge, relations=moved.relations)

    @cached_property
    def exact(self) -> Problem:
        return self._local(np.float64)

    @cached_property
    def fast(self) -> Problem:
        """The problem in float32, where that is sound."""
        estimate = self.estimate
        scale_fits = 1e-15 < np.abs(estimate.curvature).mean() < 1e15
        if scale_fits and working_type(estimate.problem, estimate.eta) is np.float32:
            return self._local(np.float32)
        return self.exact

    @cached_property
    def reach(self) -> np.ndarray:
        """The squared length of each whitened row."""
        whitened = self.fast.X[: len(self.estimate.eta)]
        return np.einsum("ij,ij->i", whitened, whitened).astype(float)

    @cached_property
    def heavy(self) -> Heavy | None:
        """None if no unit is heavy. It has no Hessians if they would take too much memory."""
        estimate, plan = self.estimate, self.plan
        problem, curvature = estimate.problem, np.abs(estimate.curvature)
        # A row that is flat at the fit may not be so in a replicate, so it counts as average.
        leverage = problem.shares * np.maximum(curvature, problem.shares @ curvature) * self.reach
        together = [*plan.clusters, *([] if plan.neighbours is None else [plan.neighbours])]
        for groups in together:
            leverage = np.maximum(leverage, np.bincount(groups, leverage)[groups])
        rows = np.flatnonzero(leverage / (1 if together else problem.counts) > HEAVY)
        if not len(rows):
            return None
        alike = plan.alike
        codes = rows if alike is None else alike[rows]
        _, firsts, units = np.unique(codes, return_index=True, return_inverse=True)
        size, p = padded_size(len(firsts)), problem.n_coef
        if size * p * p > MAX_HEAVY_CELLS:
            return Heavy(rows, rows, np.empty((0, 0)))
        whitened = self.fast.X[rows]
        weighted = whitened * (problem.shares * estimate.curvature)[rows, None].astype(
            whitened.dtype
        )
        hessians = np.zeros((size, p, p), whitened.dtype)
        if alike is None:
            hessians[: len(rows)] = weighted[:, :, None] * whitened[:, None, :]
        else:
            members = np.split(np.argsort(units), np.cumsum(np.bincount(units))[:-1])
            hessians[: len(members)] = [weighted[inside].T @ whitened[inside] for inside in members]
        rows = pad_rows(rows[firsts], size)
        return Heavy(rows, problem.counts[rows].astype(hessians.dtype), hessians.reshape(size, -1))

    @cached_property
    def stopping(self) -> Stopping:
        estimate = self.estimate
        terms = estimate.design.basis[~estimate.design.redundant]
        errors = estimate.yardstick(terms)
        if self.heavy is not None:
            # Where a few rows matter much, a term may vary far less than the model says.
            robust = covariance.standard_errors(terms, covariance.robust(estimate, "HC0"))
            errors = np.clip(robust, 1e-3 * errors, errors)
        scaled = terms @ estimate.root / errors[:, None]
        return Stopping(scaled, TOLERANCE, 0.02 if self.heavy is None else 0.3)
