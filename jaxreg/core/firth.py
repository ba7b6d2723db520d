"""Firth's bias correction, as a penalty."""

from dataclasses import field, replace

from jaxreg.core.problem import Problem
from jaxreg.core.quadratic import PenaltyTerms
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import factorize
from jaxreg.losses.kernel import Kernel
from jaxreg.runtime.backend import STATIC, Array, pytree


@pytree
class Firth:
    """Minus half the log determinant of the information I, for a canonical link.

    With `h = x @ inv(I) @ x`, the derivative of log det I is the sum of `x * h * third derivative`
    over the rows (Firth, Bias reduction of maximum likelihood estimates, 1993).
    """

    weight: Array
    """Of the term, relative to the summed loss."""
    of_slope: Kernel = field(metadata=STATIC)
    """The kernel of order 1."""

    def expand(self, problem: Problem, coef: Array) -> PenaltyTerms:
        design, shares, factor = problem.design, problem.shares, self.weight / problem.total
        _, curvature, third = replace(problem, kernel=self.of_slope).terms(problem.eta(coef))
        information = factorize(design.gram(shares * curvature), convex=True)
        h = design.leverage(information)
        gradient = design.rmatvec(shares * third * h)
        value = information.log_determinant()
        return PenaltyTerms(-factor / 2 * value, -factor / 2 * gradient, factor * curvature * h)

    def in_coordinates(self, coordinates: Coordinates) -> "Firth":
        return self
