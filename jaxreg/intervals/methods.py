"""Chooses and applies an interval method to any targets of a bootstrap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxreg.errors import OptionError, check_choice
from jaxreg.inference import covariance
from jaxreg.inference.support import Support, support
from jaxreg.intervals import boundary, replicated, wald
from jaxreg.intervals.boundary import Geometry
from jaxreg.resampling.devices import find_devices
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.plans import BLOCK_SCHEMES
from jaxreg.resampling.refit import Refits
from jaxreg.resampling.scores import score_covariance, studentizers

METHODS = ("auto", "percentile", "basic", "normal", "bca", "studentized")


class Targets(NamedTuple):
    """Quantities that get intervals: terms, predictions or functions of the coefficients."""

    estimate: np.ndarray
    replicates: np.ndarray
    rows: np.ndarray
    """The slope of each in the working coefficients, shape (targets, coefficients)."""

    def take(self, chosen: list[int] | slice) -> "Targets":
        return Targets(self.estimate[chosen], self.replicates[:, chosen], self.rows[chosen])


@dataclass(frozen=True)
class Resampled:
    frame: Frame
    refits: Refits
    seed: int
    device: Any
    fit_geometry: Geometry | None

    @cached_property
    def support(self) -> Support:
        return support(self.frame.estimate, self.frame.plan.clusters)

    @cached_property
    def n_units(self) -> float:
        """How many independent things the scheme draws."""
        plan = self.frame.plan
        groups = plan.clusters if plan.neighbours is None else [plan.neighbours]
        return min((codes.max() + 1 for codes in groups), default=self.frame.estimate.n)

    @property
    def df(self) -> float:
        estimate = self.frame.estimate
        return max(estimate.df_resid if self.n_units == estimate.n else self.n_units - 1, 1)

    def is_thin(self, targets: Targets) -> np.ndarray:
        problem = self.frame.estimate.problem
        if problem.lasso or problem.ridge is not None:
            return np.zeros(len(targets.rows), bool)
        return self.support.is_thin(targets.rows)

    def _model_errors(self, targets: Targets) -> np.ndarray:
        return covariance.standard_errors(targets.rows, covariance.classical(self.frame.estimate))

    def standard_errors(self, targets: Targets) -> np.ndarray:
        errors, thin = replicated.standard_errors(targets.replicates), self.is_thin(targets)
        return np.where(thin, self._model_errors(targets), errors) if thin.any() else errors

    @cached_property
    def geometry(self) -> Geometry | None:
        """The fit's, with the covariance of the scores under this scheme."""
        if self.fit_geometry is None:
            return None
        estimate, plan = self.frame.estimate, self.frame.plan
        if plan.name in ("stratified", "residual", *BLOCK_SCHEMES):
            n = int(np.clip(len(self.refits.status), 2000, 10_000))
            matrix = score_covariance(self.frame, self.seed, n, find_devices(self.device))
            matrix, df = matrix * self.n_units / self.df, self.df
        else:
            # For these schemes it is known exactly, without simulation error.
            kind = "clustered" if plan.clusters else "HC3"
            matrix, df, _ = covariance.covariance(estimate, kind, plan.clusters)
        matrix = covariance.with_model_floor(estimate, matrix, self.support.thin_directions)
        return self.fit_geometry._replace(covariance=matrix, df=df)

    def _near(self, tail: float, method: str) -> Geometry | None:
        """The geometry, if the interval must be the one that holds on the boundary."""
        geometry = self.geometry if method == "auto" else None
        return geometry if geometry is not None and len(geometry.near(tail).A) else None

    def simultaneous_tail(self, targets: Targets, level: float, side: str, method: str) -> float:
        spread = targets.replicates
        if (geometry := self._near((1 - level) / 2, method)) is not None:
            spread = boundary.normal_draws(geometry.covariance, 10_000) @ targets.rows.T
        return replicated.simultaneous_tail(spread, level, side)

    def limits(self, targets: Targets, tail: float, method: str) -> np.ndarray:
        check_choice("method", method, METHODS)
        if (geometry := self._near(tail, method)) is not None:
            return boundary.limits(geometry, targets.estimate, targets.rows, tail)
        found, thin = self._from_replicates(targets, tail, method), self.is_thin(targets)
        if thin.any():
            estimate = self.frame.estimate
            df = np.inf if estimate.known_dispersion else estimate.df_resid
            found[:, thin] = wald.limits(targets.estimate, self._model_errors(targets), tail, df)[
                :, thin
            ]
        return found

    def _from_replicates(self, targets: Targets, tail: float, method: str) -> np.ndarray:
        centre, replicates, rows = targets
        if method == "auto":
            units = np.minimum(self.support.size(rows), self.n_units)
            df = np.clip(units - 1, 1, self.df)
            inflation = np.maximum(self.n_units / self.df, (df + 1) / df)
            return replicated.percentile(replicates, replicated.expanded_tail(tail, inflation, df))
        if method == "percentile":
            return replicated.percentile(replicates, tail)
        if method in ("basic", "normal"):
            return getattr(replicated, method)(centre, replicates, tail)
        plan = self.frame.plan
        if method == "bca":
            groups = plan.alike if plan.neighbours is None else plan.neighbours
            acceleration = covariance.acceleration(self.frame.estimate, rows, groups)
            return replicated.bca(centre, replicates, tail, acceleration)
        if plan.neighbours is not None or len(plan.clusters) > 1:
            raise OptionError(
                "A replicate of blocks or of two-way clusters has no standard error of its own, so "
                'it cannot be studentised. Use method="auto" or "bca".'
            )
        errors = studentizers(self.frame, self.seed, self.refits, rows, find_devices(self.device))
        return replicated.studentized(centre, replicates, tail, *errors)
