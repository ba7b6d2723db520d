"""Brings a fit back from where its loss is rounding error.

A textbook negative binomial takes `gammaln(y + k) - gammaln(k)`. On Poisson counts k runs to
infinity, and near e^35 that difference has no digits left. Newton then finds minima in the noise.
"""

from dataclasses import replace

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.newton import Newton
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status

FAR = 10
"""Nearer to 0, a further predictor cannot cost a loss enough digits to matter."""
NUDGES = (-1e-3, 1e-3)
"""Of a predictor: enough to change how the loss rounds, and with a fifth power below rounding."""
QUIET = 1e-8
"""Noise in a row's loss. It is about what a negative binomial has left to gain at that noise."""
MARGIN = 100
"""A change in the loss, or in its noise, is real if it is this many times the noise."""
LEG = 4
"""Iterations between two looks at the noise."""
HALVINGS = 8
"""They find where the noise begins to well within a unit of the predictor."""


def noise_at(problem: Problem, coef: np.ndarray) -> float:
    """The mean rounding error of a row's loss, as it shows when the further predictors move."""
    eta = problem.eta(coef)
    is_further = np.arange(eta.shape[1]) >= eta.shape[1] - len(problem.kernel.loss.predictors)
    here = problem.terms(eta)

    def surprise(move: np.ndarray) -> float:
        """Against the integral of the slopes, by the trapezoid rule with its end correction."""
        there = problem.terms(eta + move)
        rise = (here.slope + there.slope) / 2 + (here.curvature - there.curvature) @ move / 12
        return problem.shares @ np.abs(there.value - here.value - rise @ move)

    return float(np.max([surprise(nudge * is_further) for nudge in NUDGES]))


def out_of_the_noise(problem: Problem, newton: Newton, start: Solution, end: Solution) -> Solution:
    """`end`, if its gain over the last quiet point on the way is real; or else that point.

    A real gain is well above the noise, and not far above what the slope there promised.
    The quiet point has not converged, and is an answer only if it proves to lie on a plateau.
    """
    n_further = len(problem.kernel.loss.predictors)
    if not n_further or np.abs(problem.eta(end.coef)[:, -n_further:]).max() < FAR:
        return end
    noise, limit = noise_at(problem, end.coef), max(QUIET, MARGIN * noise_at(problem, start.coef))
    if noise <= limit:
        return end
    quiet = _last_quiet(problem, newton, start, limit)
    there = derivatives.expand(problem, quiet.coef)
    gain = there.value - derivatives.objective(problem, end.coef)
    promised = there.gradient @ (quiet.coef - end.coef)
    return end if MARGIN * noise < gain < MARGIN * promised else quiet


def _last_quiet(problem: Problem, newton: Newton, start: Solution, limit: float) -> Solution:
    """Follow Newton's path again, and stop where the noise reaches `limit`."""
    here, leg = start, replace(newton, max_iterations=LEG)
    for _ in range(newton.max_iterations // LEG):
        there = leg.minimize(problem, here)
        if not noise_at(problem, there.coef) <= limit:
            break
        if (here := there).converged:
            return here
    quiet, noisy = here.coef, there.coef
    for _ in range(HALVINGS):
        middle = (quiet + noisy) / 2
        quiet, noisy = (middle, noisy) if noise_at(problem, middle) <= limit else (quiet, middle)
    return there._replace(coef=quiet, status=np.int32(Status.STALLED))
