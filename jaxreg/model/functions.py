"""Intervals for any function of the coefficients, smooth or in steps.

By default an output is first taken as linear, and gets the limits that a term would. The
coefficients are then moved to those limits, within any constraints, and the function is read on the
way. That is exact for a function of one linear combination, and never leaves the function's range.
For any other, the interval also holds the replicates' own quantiles.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError
from jaxreg.inference.covariance import Linear
from jaxreg.inference.ties import user_coefficients
from jaxreg.intervals import replicated
from jaxreg.intervals.cone import Cone
from jaxreg.intervals.methods import Resampled, Targets
from jaxreg.linalg.matrices import dense, row_norms
from jaxreg.model import targets
from jaxreg.model.fitted import MAX_COVARIANCE_TERMS, FittedModel
from jaxreg.resampling.refits import NOT_CONVERGED

SMALL_STEP = 1e-3
"""In standard errors: central differences over it give a smooth function's slope to six digits."""
WIDE_STEP = 2.0
"""In standard errors: over this, a function in steps shows its trend."""
SLOPE_NOISE = 1e-4
"""A cosine of such a slope with a lost direction that is below this is no dependence on it."""
SMOOTH = 0.05
"""A smooth function's slope changes by less than this share over ten small steps."""
SCATTER = 1e-4
"""Of their range: replicates that are this near to monotone depend on one combination alone."""
READINGS = np.array([0.25, 0.5, 0.75, 1])
"""The shares of the way to a limit at which the function is read, in case it turns back."""
SOFTNESS = 1e-8
"""The share of its variance that a combination keeps while the other coefficients are projected.
So a limit that the constraints forbid becomes the nearest that they allow."""


@dataclass(frozen=True)
class Function:
    function: Callable[[pd.Series], Any]
    model: FittedModel
    resampled: Resampled
    terms: Targets

    def __post_init__(self) -> None:
        if (width := self.resampled.refits.coef.shape[1]) > MAX_COVARIANCE_TERMS:
            raise OptionError(
                f"The slope of a function of {width:,} terms would take too long, past the limit "
                f"of {MAX_COVARIANCE_TERMS:,}. Use conf_int or predict, or the replicates."
            )

    def __call__(self, coef: np.ndarray) -> np.ndarray:
        found = self.function(self.model.by_term(coef, "estimate"))
        return np.array([*found.values()] if isinstance(found, dict) else np.ravel(found), float)

    def _at(self, working: np.ndarray) -> np.ndarray:
        solved = self.resampled.local.solved
        return self(user_coefficients(solved, working[None])[0, solved.reported])

    @cached_property
    def linear(self) -> Linear:
        """An output that is flat or in steps at the fit gets its trend among the replicates."""
        local, coef = self.resampled.local, self.terms.linear.estimate
        solved, width = local.solved, self.resampled.refits.coef.shape[1]
        errors = np.sqrt(solved.spread / solved.n / local.hessian.main_diagonal())
        axes = local.coordinates.contrasts(solved.basis).T

        def change(centre: np.ndarray, move: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self(centre + move) - self(centre - move), posinf=0, neginf=0) / 2

        def trend(centre: np.ndarray, step: float) -> np.ndarray:
            """Over one standard error along each axis, shape (outputs, axes)."""
            moves = (step * errors[j] * dense(axes[[j]])[0] for j in range(width))
            found = np.column_stack([change(centre, move) / step for move in moves])
            return np.pad(found, [(0, 0), (0, len(errors) - width)])

        slopes = trend(coef, SMALL_STEP)
        mixture = np.random.default_rng(0).uniform(1, 2, len(errors))
        mixture *= 10 * SMALL_STEP / np.linalg.norm(mixture)
        surprise = change(coef, axes.T @ (errors * mixture)) - slopes @ mixture
        rough = ~(np.abs(surprise) < SMOOTH * row_norms(slopes * mixture))
        if rough.any():
            finite = np.where(np.isfinite(self.terms.replicates), self.terms.replicates, coef)
            slopes[rough] = trend(finite.mean(axis=0), WIDE_STEP)[rough]
        contrasts = local.coordinates.outer_gradient(slopes / errors)
        over_terms = solved.working.coordinates.outer_gradient(contrasts)[:, solved.reported]
        return Linear(self(coef), contrasts, over_terms)

    @cached_property
    def targets(self) -> Targets:
        """With the function of each replicate as `boot.replicates` shows it."""
        refits, contrasts = self.resampled.refits, self.linear.contrasts
        values = np.array([self(coef) for coef in self.terms.replicates])
        # A lost baseline makes every level's term infinite, but not a difference of two of them.
        spared = ~np.isfinite(values)
        spared[refits.unknown(contrasts, SLOPE_NOISE)[:2]] = False
        values[self._lossy] = np.where(spared[self._lossy], self._held, values[self._lossy])
        return Targets(self.linear, values, refits.can_lose(contrasts, SLOPE_NOISE))

    @cached_property
    def _lossy(self) -> np.ndarray:
        """The replicates that converged, but have no finite value for some term."""
        is_whole = np.isfinite(self.terms.replicates[:, self.model.estimable]).all(axis=1)
        return np.flatnonzero(~is_whole & (self.resampled.refits.status != NOT_CONVERGED))

    @cached_property
    def _held(self) -> np.ndarray:
        """The function of those, where the solver held what they lost.

        An infinity would spoil more than its own rows, since 0 times it is NaN.
        """
        found = [self._at(coef) for coef in self.resampled.refits.coef[self._lossy]]
        return np.reshape(found, (len(found), len(self.linear.estimate)))

    def limits(self, tail: float) -> np.ndarray:
        """The default ones, shape (2, outputs)."""
        resampled, estimate = self.resampled, self.linear.estimate
        straight = targets.of_linear(
            self.linear, resampled.local.solved, resampled.refits, SLOPE_NOISE
        )
        reach = resampled.limits(straight, tail, "auto") - estimate
        found = np.array([self._read(j, both) for j, both in enumerate(reach.T)]).T
        values = self.targets.replicates.copy()
        values[self._lossy], values[resampled.refits.status == NOT_CONVERGED] = self._held, np.nan
        own = replicated.percentile(values, tail)
        is_curved = ~_is_monotone(straight.replicates, values)
        is_curved = is_curved & (np.isfinite(own) | ~straight.losable)
        wider = np.array([np.fmin(found[0], own[0]), np.fmax(found[1], own[1])])
        return np.where(is_curved | np.isinf(reach), wider, found)

    def _read(self, j: int, reach: np.ndarray) -> np.ndarray:
        """The least and the greatest of output j, as its linear part goes to both limits."""
        solved, contrast = self.resampled.solved, self.linear.contrasts[j]
        toward, geometry = solved.curvature.solve(contrast), self.resampled.fit_geometry
        variance, reach = contrast @ toward, np.nan_to_num(reach, posinf=0, neginf=0)
        if not variance > 0:
            return np.full(2, self.linear.estimate[j])
        # With a bias, both limits can lie on one side of the estimate.
        start = np.clip(0, *reach)
        steps = np.outer(start + np.outer(reach - start, READINGS), toward / variance)
        if geometry is not None and ((excess := steps @ geometry.A.T - geometry.slack) > 0).any():
            pushes = solved.curvature.solve(geometry.A.T)
            pushes -= (1 - SOFTNESS) * np.outer(toward, geometry.A @ toward) / variance
            steps -= Cone(geometry.A @ pushes).project(excess) @ pushes.T
        values = [self._at(solved.coef + step)[j] for step in steps]
        values += [self.linear.estimate[j]] * bool(start == 0)
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def _is_monotone(straight: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each column of values rises or falls with that of `straight`."""

    def of_column(x: np.ndarray, y: np.ndarray) -> bool:
        known = np.isfinite(x) & np.isfinite(y)
        steps = np.diff(y[known][np.argsort(x[known])])
        slack = SCATTER * np.abs(steps.sum())
        return bool((steps >= -slack).all() or (steps <= slack).all())

    return np.array([of_column(x, y) for x, y in zip(straight.T, values.T)])
