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
    """The minimum over the thinned rows, if they can stand for the others."""
    part = problem.thinned
    if part is None:
        return None
    solution, inverse = newton(part, start, multipliers, qp, accuracy, None, 12)
    terms = part.terms(part.eta(solution.coef))
    if not (solution.converged and is_representative(part, inverse, terms.curvature)):
        return None
    return Pilot(solution, inverse, dispersion(part, terms))


def is_representative(part: Problem, inverse: np.ndarray, curvature: np.ndarray) -> bool:
    """False if a direction rests on few of these rows or on none, as that of a rare level does."""
    # A row that is flat here may not be so at the minimum over all, so each counts as average.
    mean, squares = np.abs(curvature).mean(), part.column_squares()
    inflation = np.diag(inverse) * mean * squares / len(part.y)
    if not (squares.all() and inflation.max() < MAX_INFLATION):
        return False
    root = np.linalg.cholesky(inverse)
    if (p := len(root)) > SKETCH:
        root = root @ np.random.default_rng(0).normal(0, SKETCH**-0.5, (p, SKETCH))
    whitened = part.times(root)
    return (mean * part.shares * np.einsum("ij,ij->i", whitened, whitened)).max() < MAX_LEVERAGE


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
