"""Chooses and applies an interval method to any targets of a bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.errors import OptionError, check_choice
from jaxreg.inference.covariance import Errors, Linear
from jaxreg.inference.influence import acceleration
from jaxreg.inference.sandwiches import of_prior
from jaxreg.inference.solved import SolvedProblem
from jaxreg.intervals import boundary, replicated
from jaxreg.intervals.analytic import Analytic
from jaxreg.intervals.boundary import Geometry
from jaxreg.intervals.reference import Reference, reference
from jaxreg.intervals.replicated import Interval
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.matrices import dense
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.minima import solve_replicates
from jaxreg.resampling.refits import Refits
from jaxreg.resampling.scores import studentizers
from jaxreg.runtime.devices import find_devices

METHODS = ("auto", "percentile", "basic", "normal", "bca", "studentized")
BAND_DRAWS = 10_000
"""Of a normal distribution, for a simultaneous band near constraints."""
SORT_CELLS = 10_000_000
"""Replicates are sorted so many cells at a time, to spare a copy of them all."""


class Targets(NamedTuple):
    """Quantities that get intervals: terms, predictions or functions of the coefficients."""

    linear: Linear
    replicates: np.ndarray
    """Shape (replicates, targets)."""
    losable: np.ndarray
    """Whether each involves a cell that a replicate can lose."""

    def take(self, chosen: list[int] | slice) -> "Targets":
        return Targets(self.linear.take(chosen), self.replicates[:, chosen], self.losable[chosen])


@dataclass(frozen=True)
class Resampled:
    local: LocalProblem
    refits: Refits
    seed: int
    device: object
    solved: SolvedProblem
    """The one that the fit's own errors come from."""
    errors: Errors
    """The default ones, with the clusters that the scheme draws whole."""
    fit_geometry: Geometry | None

    @property
    def devices(self) -> Sequence[jax.Device]:
        return find_devices(self.device)

    @cached_property
    def complete(self) -> Refits:
        """The refits with their absorbed effects, which are solved again if they were not kept."""
        if not any(partition.absorbed for partition in self.local.partitions):
            return self.refits
        local, indices = replace(self.local, complete=True), np.arange(len(self.refits.status))
        return solve_replicates(local, self.seed, indices, self.devices)

    @cached_property
    def reference(self) -> Reference:
        return reference(self.solved, self.local.prepared, self.errors)

    @cached_property
    def analytic(self) -> Analytic:
        """The fit's intervals, with the covariance of this scheme."""
        found, geometry = self.reference.covariance, self.fit_geometry
        return Analytic(found, geometry and geometry._replace(covariance=found.matrix, df=found.df))

    def is_thin(self, targets: Targets) -> np.ndarray:
        """Whether each rests on so little that resampling it says nothing."""
        if not self.solved.has_intervals or self.local.prepared.trusts_model:
            return np.zeros(len(targets.losable), bool)
        return self.errors.support().is_thin(targets.linear.contrasts)

    def _analytic_errors(self, targets: Targets) -> np.ndarray:
        """Where there is no sandwich, as for a quantile with few rows, those of the replicates."""
        if self.analytic.covariance.matrix.is_finite:
            return self.analytic.standard_errors(targets.linear)
        return replicated.standard_errors(targets.replicates)

    def standard_errors(self, targets: Targets) -> np.ndarray:
        found = replicated.standard_errors(targets.replicates)
        if self.local.prepared.falls_short and self.reference.missed is not None:
            found = np.hypot(found, self.reference.missed.standard_errors(targets.linear.contrasts))
        if (prior := of_prior(self.solved)) is not None:
            found = np.hypot(found, prior.standard_errors(targets.linear.contrasts))
        thin = self.is_thin(targets)
        return np.where(thin, self._analytic_errors(targets), found) if thin.any() else found

    def is_near(self, tail: float, method: str) -> bool:
        """Whether the interval must be the one that holds on the boundary."""
        return method == "auto" and self.fit_geometry is not None and self.analytic.is_near(tail)

    def simultaneous_tail(self, targets: Targets, level: float, side: str, method: str) -> float:
        spread, contrasts = targets.replicates, targets.linear.contrasts
        if self.is_near((1 - level) / 2, method) and self.analytic.covariance.matrix.is_finite:
            matrix = self.analytic.covariance.matrix
            if matrix.inner.n_levels:
                spread = boundary.normal_draws(matrix.between(contrasts, contrasts), BAND_DRAWS)
            else:
                spread = boundary.normal_draws(matrix.inner.corner, BAND_DRAWS) @ dense(contrasts).T
        return replicated.simultaneous_tail(spread, level, side)

    def limits(self, targets: Targets, tail: float, method: str) -> np.ndarray:
        """By default each side is the longer of the replicates' own and the sandwich's."""
        if self.is_near(tail, method):
            return self.analytic.limits(targets.linear, tail, self._analytic_errors(targets))
        found = np.hstack([interval(tail) for interval in self._intervals(targets, method)])
        ignored = self._ignored(targets, method)
        if method != "auto" and not ignored.any():
            return found
        usual = self.analytic.limits(targets.linear, tail, self._analytic_errors(targets))
        if method == "auto":
            found = np.array([np.fmin(found[0], usual[0]), np.fmax(found[1], usual[1])])
        return np.where(ignored, usual, found)

    def p_values(self, targets: Targets, method: str) -> np.ndarray:
        """The least error rate at which the interval leaves out zero."""
        found = np.concatenate([replicated.p_values(x) for x in self._intervals(targets, method)])
        usual = self.analytic.p_values(targets.linear, self._analytic_errors(targets))
        least = usual if method == "auto" else 1 / (len(targets.replicates) + 1)
        return np.where(self._ignored(targets, method), usual, np.maximum(found, least))

    def _ignored(self, targets: Targets, method: str) -> np.ndarray:
        """Whether each target's interval is the sandwich's alone."""
        if method == "percentile":
            return np.zeros(len(targets.losable), bool)
        ignored = self.is_thin(targets)
        if method == "auto" and targets.losable.any():
            # A thin cell that matters little to a target must not make its interval infinite.
            ignored |= targets.losable & ~np.isfinite(targets.replicates).all(axis=0)
        return ignored

    def _intervals(self, targets: Targets, method: str) -> "map[Interval]":
        """For each run of the targets."""
        check_choice("method", method, METHODS)
        prepared = self.local.prepared
        if method == "studentized" and (prepared.block_length or len(prepared.clusters) > 1):
            raise OptionError(
                "A replicate of blocks or of two-way clusters has no standard error of its own, so "
                'it cannot be studentised. Use method="auto" or "bca".'
            )

        def of_run(run: slice) -> Interval:
            linear, replicates, _ = targets.take(run)
            if method == "auto":
                return replicated.recentred(self.analytic.covariance.centre(linear), replicates)
            if method == "bca":
                groups = prepared.alike if prepared.neighbours is None else prepared.neighbours
                skew = acceleration(self.local.solved, linear.contrasts, groups)
                return replicated.bca(linear.estimate, replicates, skew)
            if method == "studentized":
                refits, contrasts = self.complete, linear.contrasts
                errors = studentizers(self.local, self.seed, refits, contrasts, self.devices)
                return replicated.studentized(linear.estimate, replicates, *errors)
            if method == "percentile":
                return replicated.Ordered(replicates).percentile
            simple = replicated.basic if method == "basic" else replicated.normal
            return simple(linear.estimate, replicates)

        n, k = targets.replicates.shape
        return map(of_run, blocks(k, k if method == "studentized" else max(1, SORT_CELLS // n)))
