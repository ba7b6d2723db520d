"""Quasi-Newton for replicates: start at the full fit with its curvature, and refine it by BFGS."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxreg.backend import Array
from jaxreg.objective.problem import Problem
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.result import Solution
from jaxreg.solvers.step import Model, State, advance, bfgs, plan

MAX_ITERATIONS = 16
"""All lanes wait for the slowest, so past this it is cheaper to finish a lane by Newton."""
MAX_STRETCH = 30.0
"""An inverse Hessian that has grown this much on the way hints at separation."""


class Stopping(NamedTuple):
    errors: Array
    """Maps a step to the change in each term, in standard errors. Shape (terms, coefficients)."""
    tolerance: Array
    least_contraction: Array
    """The error left after a step is taken to be at least this share of the step."""


class Curvature(NamedTuple):
    """A guess at the Hessian to start from."""

    hessian: Array
    inverse: Array


class _Progress(NamedTuple):
    state: State
    size: Array
    error: Array
    trusted: Array


def secant(
    problem: Problem,
    gradient: Callable[[Problem, Array], Array],
    start: Solution,
    curvature: Curvature,
    stopping: Stopping,
) -> Solution:
    """Minimise from a feasible point, with no values of the loss: they cost more than slopes."""

    def expand(state: State, coef: Array) -> Model:
        slope = gradient(problem, coef)
        return Model(0.0, slope, bfgs(state, coef, slope))

    def size_of(state: State) -> Array:
        return jnp.max(jnp.abs(stopping.errors @ state.step.direction))

    def trusted(state: State) -> Array:
        stretch = jnp.sum(state.model.inverse * curvature.hessian) - problem.n_coef
        return (stretch < MAX_STRETCH) & jnp.isfinite(state.step.decrement)

    def step(progress: _Progress) -> _Progress:
        state = advance(progress.state, expand, problem.relations, active_set)
        size = size_of(state)
        contraction = jnp.clip(size / progress.size, stopping.least_contraction, 0.8)
        error = jnp.where(size > 0, size * contraction / (1 - contraction), 0)
        return _Progress(state, size, error, trusted(state))

    def going(progress: _Progress) -> Array:
        far = ~(progress.error <= stopping.tolerance)
        return far & progress.trusted & (progress.state.iterations < MAX_ITERATIONS)

    model = Model(0.0, gradient(problem, start.coef), curvature.inverse)
    planned = plan(model, start.coef, problem.relations, active_set, start.multipliers)
    first = State(start.coef, model, planned, 1.0, 0)
    size = size_of(first)
    progress = _Progress(first, size, 1e3 * size, jnp.isfinite(planned.decrement))
    last, _, error, sound = lax.while_loop(going, step, progress)
    converged = (error <= stopping.tolerance) & sound
    coef = jnp.where(converged, last.coef + last.step.direction, last.coef)
    return Solution(coef, last.step.multipliers, converged, last.iterations, problem.settings)
