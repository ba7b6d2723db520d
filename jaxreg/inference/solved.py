"""A solved problem, which all inference starts from, with what its residuals say of the noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxreg.inference.at_minimum import AtMinimum
from jaxreg.linalg.by_predictor import squared, weighted
from jaxreg.runtime.backend import first_column

OVERDISPERSION = 1.2
"""A dispersion this many times the model's makes its standard errors a tenth too small."""
WHOLE = 1e-3
"""Shares that were rounded for a file give counts within this of whole numbers."""


def _are_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values - values.round()) <= np.minimum(WHOLE, np.abs(values) / 2)).all())


@dataclass(frozen=True)
class SolvedProblem(AtMinimum):
    """Adds the dispersion: the model's, Pearson's, and which of them serves each purpose."""

    @cached_property
    def pearson(self) -> float:
        """The dispersion from Pearson residuals, on the scale of `problem.weights`."""
        if self.df_resid <= 0:
            return np.nan
        problem, slope = self.problem, self.terms.slope
        if self.loss.has_several:
            # The predictors have different units, which the Hessian takes out.
            meat = weighted(problem.shares * problem.weights, squared(slope))
            ratio = self.curvature.trace_with(problem.design.gram(meat)) / self.df_model
            return float(ratio * self.n / self.df_resid)
        if self.loss.exponential_family:
            squares = np.where(slope == 0, 0, slope**2 / self.row_curvature)
        else:
            squares = slope**2 / (problem.counts @ self.row_curvature / self.n)
        return float((problem.counts * problem.weights) @ squares / self.df_resid)

    @property
    def known_dispersion(self) -> bool:
        return self.loss.is_likelihood and not self.loss.free_dispersion and self.band is None

    @property
    def dispersion(self) -> float:
        return 1 / self.weight_scale if self.known_dispersion else self.pearson

    @cached_property
    def safe_dispersion(self) -> float:
        """Pearson's; but for counts no less than the model's, which few events cannot refute."""
        return float(np.fmax(self.pearson, self.dispersion)) if self.has_counts else self.pearson

    @cached_property
    def has_counts(self) -> bool:
        """Whether the likelihood has no dispersion, and y can be its counts: not an amount."""
        if not self.known_dispersion:
            return False
        y, weights = first_column(self.problem.y), self.problem.weights * self.weight_scale
        if self.loss.has_several:  # It estimates its own spread.
            return _are_whole(weights)
        return bool(np.isnan(self.pearson)) or _are_whole(y) or _are_whole(y * weights)

    @property
    def is_overdispersed(self) -> bool:
        """Whether the dispersion is above the model's by much, and by more than chance."""
        if not self.known_dispersion or self.has_plain_events or self.loss.has_several:
            return False
        chance = 3 * np.sqrt(2 / max(self.df_resid, 1))
        return bool(self.pearson / self.dispersion > OVERDISPERSION + chance)

    @property
    def has_model_dispersion(self) -> bool:
        """Whether the loss fixes the dispersion, and the data do not refute it."""
        return self.has_counts and not self.is_overdispersed

    @property
    def outcome_dispersion(self) -> float:
        """For drawing new outcomes."""
        return self.dispersion if self.has_model_dispersion else self.pearson

    @property
    def prior_has_model_dispersion(self) -> bool:
        """Counts that vary more than the model allows would pass their noise off as a signal."""
        is_family = self.loss.exponential_family
        return self.has_model_dispersion if is_family else self.known_dispersion

    @property
    def prior_dispersion(self) -> float:
        """The one with which a quadratic penalty is a normal prior."""
        return self.dispersion if self.prior_has_model_dispersion else self.pearson

    def as_variance(self, dispersion: float) -> float:
        """A dispersion as users know it: what multiplies the variance function at a weight of 1."""
        # The squared loss is twice the normal's negative log-likelihood.
        return dispersion * self.weight_scale / (2 if self.loss.squared else 1)

    @cached_property
    def has_plain_events(self) -> bool:
        """Whether each row is one outcome among classes, whose variance its mean then fixes."""
        problem, has_classes = self.problem, self.loss.binary or self.loss.classes
        if not (has_classes and self.known_dispersion and self.weight_scale == 1):
            return False
        return bool((problem.weights == 1).all() and _are_whole(problem.y))
