"""Alternates between solving and updating the settings that a loss estimates (Huber's scale)."""

from collections.abc import Callable
from dataclasses import replace

from jaxreg.backend import Array, namespace, while_loop
from jaxreg.objective.problem import Problem
from jaxreg.solvers.result import Solution

MAX_ROUNDS = 300


def alternate(
    solve: Callable[[Problem, Solution], Solution],
    problem: Problem,
    start: Solution,
    tolerance: float,
    max_rounds: int = MAX_ROUNDS,
) -> Solution:
    """Solve from `start`, again and again until the settings change by less than `tolerance`."""
    update = problem.kernel.update
    if update is None:
        return solve(problem, start)
    xp = namespace(problem.X, start.coef)
    weights = (problem.counts * problem.weights).astype(problem.X.dtype)

    def estimate(coef: Array) -> dict[str, Array]:
        eta = problem.eta(coef.astype(problem.X.dtype))
        found = update(problem.y - eta, weights)
        return {name: xp.asarray(x, float) for name, x in {**problem.settings, **found}.items()}

    def step(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        last, _, rounds = carry
        found = solve(replace(problem, settings=last.settings), last)
        new = estimate(found.coef)
        change = xp.max(xp.stack([xp.abs(new[name] / last.settings[name] - 1) for name in new]))
        iterations = last.iterations + found.iterations
        return found._replace(settings=new, iterations=iterations), change, rounds + 1

    def going(carry: tuple[Solution, Array, Array]) -> Array:
        return carry[0].converged & (carry[1] > tolerance) & (carry[2] < max_rounds)

    first = Solution(start.coef, start.multipliers, xp.asarray(True), 0, estimate(start.coef))
    last, change, _ = while_loop(going, step, (first, xp.inf, 0))
    return last._replace(converged=last.converged & (change <= tolerance))
