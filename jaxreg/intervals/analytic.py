"""Intervals and p-values that come from a covariance, with or without constraints near by."""

from typing import NamedTuple

import numpy as np

from jaxreg.inference.covariance import Covariance, Linear
from jaxreg.intervals import boundary, wald
from jaxreg.intervals.boundary import Geometry


class Analytic(NamedTuple):
    covariance: Covariance
    geometry: Geometry | None

    def is_near(self, tail: float) -> bool:
        """Whether a constraint is too near for the ordinary interval."""
        return self.geometry is not None and len(self.geometry.near(tail).A) > 0

    def standard_errors(self, targets: Linear) -> np.ndarray:
        return self.covariance.matrix.standard_errors(targets.contrasts)

    def limits(self, targets: Linear, tail: float, se: np.ndarray | None = None) -> np.ndarray:
        """Shape (2, k). Standard errors that are known need not be worked out again."""
        se = self.standard_errors(targets) if se is None else se
        centre, df = self.covariance.centre(targets), self.covariance.df_of(targets)
        if self.geometry is None:
            return wald.limits(centre, se, tail, df)
        widths = boundary.half_widths(self.geometry, targets.contrasts, se, df, tail)
        return centre + np.array([[-1], [1]]) * widths

    def p_values(self, targets: Linear, se: np.ndarray) -> np.ndarray:
        """Against zero, if no constraint is near."""
        return wald.p_values(self.covariance.centre(targets) / se, self.covariance.df_of(targets))
