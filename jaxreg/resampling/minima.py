"""Finds the replicates of a non-convex loss that have a lower minimum away from the fit's.

Replicates start at the fit, so they stay in its valley, where a new fit of their data might not.
The first few are therefore fitted again from the usual start. If any ends lower, all are.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.resampling.diagnosis import replicate
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.refit import refit
from jaxreg.resampling.refits import OK, Refits
from jaxreg.runtime import draws
from jaxreg.runtime.threads import in_parallel, one_blas_thread
from jaxreg.strategy.choice import Request, find_minimum, minimum_near

FEWEST_CHECKS, MOST_CHECKS, CHECKED_ROWS = 8, 40, 400_000
"""Forty checks find a valley that takes 5% of the replicates seven times in eight. Large data,
whose replicates differ less, get fewer."""
ELSEWHERE = 0.1
"""In standard errors: far more than the solvers' error."""


@one_blas_thread()
def solve_replicates(
    local: LocalProblem, seed: int, indices: np.ndarray, devices: Sequence[jax.Device]
) -> Refits:
    refits, solved = refit(local, seed, indices, devices), local.solved
    if solved.minimum.shape.convex or solved.loss.exponential_family or solved.minimum.sgd:
        return refits
    errors = solved.rough_se(solved.basis)

    def usual_minimum(problem: Problem, near: np.ndarray) -> np.ndarray | None:
        """From the usual start, if that leads away from `near`."""
        found = find_minimum(problem, Request("auto", None, solved.working, devices[0])).solution
        moved = np.abs(solved.basis @ (found.coef - near)) > ELSEWHERE * errors
        return found.coef if found.converged and moved.any() else None

    def lower_minimum(stream: np.ndarray, near: np.ndarray) -> np.ndarray | None:
        """`near` is the replicate's minimum in the fit's valley, or the border of that."""
        drawn = replicate(local, stream)
        problem = replace(solved.problem.recounted(drawn.counts), y=drawn.y)
        if len(near) < len(solved.coef) or solved.loss.estimate is not None:
            near = minimum_near(problem, solved.minimum, solved.coef).solution.coef
        if (other := usual_minimum(problem, near)) is None:
            return None
        fall = derivatives.objective(problem, near) - derivatives.objective(problem, other)
        return other if fall * solved.n > ELSEWHERE**2 * solved.spread / 2 else None

    def lower_minima(found: Refits, indices: np.ndarray) -> dict[int, np.ndarray]:
        """By position, of those that have finite estimates."""
        streams = draws.streams(seed, indices)
        finite = np.flatnonzero(found.status[: len(indices)] == OK).tolist()
        lower = in_parallel(lambda i: lower_minimum(streams[i], found.coef[i]), finite)
        return {i: coef for i, coef in zip(finite, lower) if coef is not None}

    n_checks = np.clip(CHECKED_ROWS // solved.row_curvature.size, FEWEST_CHECKS, MOST_CHECKS)
    first = np.arange(n_checks)
    has_first = np.array_equal(indices[:n_checks], first)
    if not lower_minima(refits if has_first else refit(local, seed, first, devices), first):
        return refits
    # A fit that `start=` put in another valley is meant to stay there.
    if not solved.minimum.by_search and usual_minimum(solved.problem, solved.coef) is not None:
        return refits
    for i, coef in (moved := lower_minima(refits, indices)).items():
        refits.coef[i] = coef[: refits.coef.shape[1]]
    return refits._replace(n_elsewhere=len(moved))
