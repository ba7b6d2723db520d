"""Chooses and applies an interval method to any targets of a bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.errors import OptionError, check_choice
from jaxreg.inference import covariance
from jaxreg.inference.covariance import Clusters
from jaxreg.inference.support import Support, support
from jaxreg.intervals import boundary, replicated, wald
from jaxreg.intervals.boundary import Geometry
from jaxreg.linalg.matrices import Matrix, dense
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.refit import refit
from jaxreg.resampling.refits import Refits
from jaxreg.resampling.scores import score_covariance, studentizers
from jaxreg.runtime.devices import find_devices

METHODS = ("auto", "percentile", "basic", "normal", "bca", "studentized")
SCORE_DRAWS = 2_000, 10_000
"""The fewest and the most draws for a covariance of scores: its errors are then within 2%."""
BAND_DRAWS = 10_000
"""Of a normal distribution, for a simultaneous band near constraints."""


class Targets(NamedTuple):
    """Quantities that get intervals: terms, predictions or functions of the coefficients."""

    estimate: np.ndarray
    replicates: np.ndarray
    """Shape (replicates, targets)."""
    contrasts: Matrix
    """The slope of each in the working coefficients, shape (targets, coefficients)."""

    def take(self, chosen: list[int] | slice) -> "Targets":
        return Targets(self.estimate[chosen], self.replicates[:, chosen], self.contrasts[chosen])


@dataclass(frozen=True)
class Resampled:
    local: LocalProblem
    refits: Refits
    seed: int
    device: object
    fit_geometry: Geometry | None
    clusters: Clusters
    """Those that the scheme draws whole."""

    @property
    def devices(self) -> Sequence[jax.Device]:
        return find_devices(self.device)

    @cached_property
    def complete(self) -> Refits:
        """The refits with their absorbed effects, which are solved again if they were not kept."""
        if not any(partition.absorbed for partition in self.local.partitions):
            return self.refits
        indices = np.arange(len(self.refits.status))
        return refit(replace(self.local, complete=True), self.seed, indices, self.devices)

    @cached_property
    def support(self) -> Support:
        return support(self.local.solved, self.local.partitions, self.clusters.codes)

    @cached_property
    def n_units(self) -> float:
        """How many independent things the scheme draws."""
        sizes = (int(codes.max()) + 1 for codes in self.local.prepared.together)
        return min(sizes, default=self.local.solved.n)

    @property
    def df(self) -> float:
        solved = self.local.solved
        return max(solved.df_resid if self.n_units == solved.n else self.n_units - 1, 1)

    def is_thin(self, targets: Targets) -> np.ndarray:
        if self.local.solved.problem.shrinks:
            return np.zeros(len(targets.estimate), bool)
        return self.support.is_thin(targets.contrasts)

    def _model_errors(self, targets: Targets) -> np.ndarray:
        return covariance.classical(self.local.solved).standard_errors(targets.contrasts)

    def standard_errors(self, targets: Targets) -> np.ndarray:
        errors, thin = replicated.standard_errors(targets.replicates), self.is_thin(targets)
        return np.where(thin, self._model_errors(targets), errors) if thin.any() else errors

    @cached_property
    def geometry(self) -> Geometry | None:
        """The fit's, with the covariance of the scores under this scheme."""
        if self.fit_geometry is None:
            return None
        solved = self.local.solved
        if self.local.prepared.has_sandwich:
            kind = "CR1" if self.clusters.codes else "HC3"
            matrix, df, _ = covariance.covariance(solved, kind, self.clusters)
        else:
            n = int(np.clip(len(self.refits.status), *SCORE_DRAWS))
            matrix = score_covariance(self.local, self.seed, n, self.devices)
            matrix, df = matrix * (self.n_units / self.df), self.df
        matrix = covariance.with_model_floor(solved, matrix, self.support.thin_directions)
        return self.fit_geometry._replace(covariance=matrix, df=df)

    def _near(self, tail: float, method: str) -> Geometry | None:
        """The geometry, if the interval must be the one that holds on the boundary."""
        geometry = self.geometry if method == "auto" else None
        return geometry if geometry is not None and len(geometry.near(tail).A) else None

    def simultaneous_tail(self, targets: Targets, level: float, side: str, method: str) -> float:
        spread, contrasts = targets.replicates, targets.contrasts
        if (geometry := self._near((1 - level) / 2, method)) is not None:
            matrix = geometry.covariance
            if matrix.inner.n_levels:
                spread = boundary.normal_draws(matrix.between(contrasts, contrasts), BAND_DRAWS)
            else:
                spread = boundary.normal_draws(matrix.inner.corner, BAND_DRAWS) @ dense(contrasts).T
        return replicated.simultaneous_tail(spread, level, side)

    def limits(self, targets: Targets, tail: float, method: str) -> np.ndarray:
        check_choice("method", method, METHODS)
        if (geometry := self._near(tail, method)) is not None:
            return boundary.limits(geometry, targets.estimate, targets.contrasts, tail)
        found, thin = self._from_replicates(targets, tail, method), self.is_thin(targets)
        if thin.any():
            solved = self.local.solved
            df = np.inf if solved.known_dispersion else solved.df_resid
            modelled = wald.limits(targets.estimate, self._model_errors(targets), tail, df)
            found[:, thin] = modelled[:, thin]
        return found

    def _from_replicates(self, targets: Targets, tail: float, method: str) -> np.ndarray:
        centre, replicates, contrasts = targets
        if method == "auto":
            units = np.minimum(self.support.size(contrasts), self.n_units)
            df = np.clip(units - 1, 1, self.df)
            inflation = np.maximum(self.n_units / self.df, (df + 1) / df)
            return replicated.percentile(replicates, replicated.expanded_tail(tail, inflation, df))
        if method == "percentile":
            return replicated.percentile(replicates, tail)
        if method in ("basic", "normal"):
            return getattr(replicated, method)(centre, replicates, tail)
        prepared = self.local.prepared
        if method == "bca":
            groups = prepared.alike if prepared.neighbours is None else prepared.neighbours
            acceleration = covariance.acceleration(self.local.solved, contrasts, groups)
            return replicated.bca(centre, replicates, tail, acceleration)
        if prepared.neighbours is not None or len(prepared.clusters) > 1:
            raise OptionError(
                "A replicate of blocks or of two-way clusters has no standard error of its own, so "
                'it cannot be studentised. Use method="auto" or "bca".'
            )
        errors = studentizers(self.local, self.seed, self.complete, contrasts, self.devices)
        return replicated.studentized(centre, replicates, tail, *errors)
