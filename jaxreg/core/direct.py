"""Least squares in closed form."""

from typing import NamedTuple

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.curvature import factorize
from jaxreg.runtime.backend import Array, namespace, pytree

REFINED_ROWS = 10_000
"""Refining costs two more passes, which on fewer rows than this is not worth a decision."""
PRODUCT_ROUNDING = 1e-15
"""The relative error of an entry of the Gram matrix, summed in blocks."""
NEGLIGIBLE = 1e-8
"""An error of so many standard errors is a hundredth of what a fit promises."""


class Moments(NamedTuple):
    """The mean squared loss is `(coef @ hessian @ coef + total) / 2 - cross @ coef`."""

    hessian: Bordered
    cross: Array
    total: Array

    @classmethod
    def of(cls, problem: Problem) -> "Moments":
        weights, target = 2 * problem.shares, problem.y - problem.offset
        weighted = weights * target
        design = problem.design
        return cls(design.gram(weights), design.rmatvec(weighted), weighted @ target)


@pytree
class LeastSquares:
    """The normal equations, refined on the residuals if rounding could matter.

    It takes the loss to be `(y - eta)**2`, whatever the kernel, and allows no relations.
    """

    moments: Moments | None = None

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        xp, moments = namespace(problem.design), self.moments or Moments.of(problem)
        hessian = derivatives.plus_penalty_hessian(problem, moments.hessian)
        curvature, zero = factorize(hessian), xp.zeros_like(start.coef)
        coef = curvature.solve(moments.cross - derivatives.penalty_terms(problem, zero).gradient)

        def rounding_in_errors() -> float:
            conditioning = 1 + np.diag(hessian.corner) @ np.diag(curvature.inverse)
            unexplained = (moments.total - coef @ moments.cross) / moments.total
            return PRODUCT_ROUNDING * conditioning * np.sqrt(problem.total / unexplained)

        if xp is not np or problem.n_rows < REFINED_ROWS or not rounding_in_errors() < NEGLIGIBLE:
            slope = 2 * (problem.eta(coef) - problem.y)
            coef = coef - curvature.solve(derivatives.gradient(problem, coef, slope))
        finite = xp.isfinite(coef).all()
        status = status_of(finite, (~finite, Status.NOT_FINITE))
        return Solution(
            coef, start.multipliers, problem.settings, status, 1, curvature if xp is np else None
        )
