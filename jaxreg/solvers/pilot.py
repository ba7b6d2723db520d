"""Newton on many rows: a pilot fit on some of them supplies the start and the curvature."""

from typing import NamedTuple

import numpy as np

from jaxreg.objective.derivatives import dispersion
from jaxreg.objective.problem import Problem
from jaxreg.solvers.newton import Accuracy, newton
from jaxreg.solvers.result import Solution
from jaxreg.solvers.step import QP

MAX_LEVERAGE = 0.25
MAX_INFLATION = 1e6
SKETCH = 32
"""So many random directions put a leverage of 1 below the limit less than once in 100,000 times."""


class Pilot(NamedTuple):
    solution: Solution
    inverse: np.ndarray
    """Of the Hessian."""
    dispersion: float


def run_pilot(
    problem: Problem, start: np.ndarray, multipliers: np.ndarray, qp: QP, accuracy: Accuracy
) -> Pilot | None:
    """The minimum over the thinned rows, unless some direction rests on few of them or none."""
    part = problem.thinned
    if part is None or not (squares := part.column_squares()).all():
        return None
    solution, inverse = newton(part, start, multipliers, qp, accuracy, None, 12)
    terms = part.terms(part.eta(solution.coef))
    # A row that is flat here may not be so at the minimum over all, so each counts as average.
    curvature = np.abs(terms.curvature).mean()
    inflation = np.diag(inverse) * curvature * squares / len(part.y)
    if not (solution.converged and inflation.max() < MAX_INFLATION):
        return None
    root = np.linalg.cholesky(inverse)
    if (p := len(root)) > SKETCH:
        root = root @ np.random.default_rng(0).normal(0, SKETCH**-0.5, (p, SKETCH))
    whitened = part.times(root)
    leverage = curvature * part.shares * np.einsum("ij,ij->i", whitened, whitened)
    if not leverage.max() < MAX_LEVERAGE:
        return None
    return Pilot(solution, inverse, max(dispersion(part, terms), accuracy.least_dispersion))


def piloted_newton(
    problem: Problem, start: np.ndarray, multipliers: np.ndarray, qp: QP, accuracy: Accuracy
) -> Solution:
    """Passes over all the rows with a pilot's curvature, or else plain Newton."""
    # The pilot's minimum is off by a standard error in each direction anyway.
    rough = accuracy._replace(errors=np.sqrt(problem.n_coef))
    if (pilot := run_pilot(problem, start, multipliers, qp, rough)) is not None:
        first = pilot.solution
        # The last step, which is still taken, leaves at most a fifth of the error.
        enough = accuracy._replace(errors=5 * accuracy.errors)
        found = newton(problem, first.coef, first.multipliers, qp, enough, pilot.inverse, 25)[0]
        if found.converged:
            return found._replace(iterations=first.iterations + found.iterations)
    return newton(problem, start, multipliers, qp, accuracy)[0]
