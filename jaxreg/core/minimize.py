"""The one verb of the core: minimise a problem with a solver, from a start."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status
from jaxreg.runtime.backend import Array, namespace, while_loop

MAX_ROUNDS = 300
"""The settings converge linearly, and take up to about 100 rounds on a few rows."""


class Solver(Protocol):
    """A small frozen value that holds a method's settings."""

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        """With the loss's settings held at those of the problem."""


class _Round(NamedTuple):
    solution: Solution
    change: Array
    number: Array


def minimize(
    problem: Problem,
    solver: Solver,
    start: Solution,
    settings_tolerance: float = 0.0,
    max_rounds: int = MAX_ROUNDS,
) -> Solution:
    """The minimum. If the loss estimates settings, as Huber's does its scale, it alternates between
    them and the coefficients until their relative change is at most `settings_tolerance`.
    """
    estimate = problem.kernel.estimate
    if estimate is None:
        return solver.minimize(problem, start)
    xp = namespace(problem.design, start.coef)
    weights = (problem.counts * problem.weights).astype(problem.design.dtype)

    def settings_at(coef: Array) -> dict[str, Array]:
        found = {**problem.settings, **estimate(problem.y - problem.eta(coef), weights)}
        return {name: xp.asarray(value, coef.dtype) for name, value in found.items()}

    def step(last: _Round) -> _Round:
        old = last.solution.settings
        found = solver.minimize(replace(problem, settings=old), last.solution)
        new = settings_at(found.coef)
        changes = [xp.where(new[name] == old[name], 0, new[name] / old[name] - 1) for name in new]
        iterations = last.solution.iterations + found.iterations
        found = found._replace(settings=new, iterations=iterations, curvature=None)
        return _Round(found, xp.abs(xp.stack(changes)).max(), last.number + 1)

    def going(last: _Round) -> Array:
        moving = (last.change > settings_tolerance) & (last.number < max_rounds)
        return last.solution.converged & moving

    first = Solution(start.coef, start.multipliers, settings_at(start.coef))
    last, change, _ = while_loop(going, step, _Round(first, xp.inf, 0))
    unsettled = last.converged & ~(change <= settings_tolerance)
    return last._replace(
        status=xp.where(unsettled, np.int32(Status.SETTINGS_UNSETTLED), last.status)
    )
