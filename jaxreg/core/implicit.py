"""Derivatives of a minimiser, by the implicit function theorem on its KKT conditions.

With a multiplier m for each constraint, the conditions are

    gradient + A.T @ m = 0
    A @ coef - b = 0   in the rows that bind
    m = 0              in the others.

A setting that the loss estimates adds its own fixed-point equation.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution
from jaxreg.linalg.small import diagonal_scale
from jaxreg.runtime.backend import Array, epsilon

PROXIMITY = 100
"""In units of the last place. It keeps the matrix regular where binding rows repeat each other."""


def with_derivatives(problem: Problem, solve: Callable[[], Solution]) -> Solution:
    """What `solve` gives for `problem`. Its iterations are never differentiated."""
    relations, estimate = problem.relations, problem.kernel.estimate

    def conditions(unknowns: Any) -> Any:
        coef, multipliers, settings = unknowns
        here, eta = replace(problem, settings=settings), problem.eta(coef)
        wanted = dict(problem.settings)
        if estimate is not None:
            wanted |= estimate(problem.y - eta, problem.counts * problem.weights)
        drift = {name: settings[name] - wanted[name] for name in settings}
        gradient = derivatives.gradient(here, coef, here.terms(eta).slope)
        if relations is None:
            return gradient, multipliers, drift
        binds = (multipliers != 0) | relations.is_equality
        complementary = jnp.where(binds, relations.A @ coef - relations.b, multipliers)
        return gradient + multipliers @ relations.A, complementary, drift

    def forward(_: Any, guess: Any) -> tuple[Any, Array]:
        found = solve()
        # Only floats may come out beside the root.
        ending = jnp.stack([found.status, found.iterations]).astype(found.coef.dtype)
        return (found.coef, found.multipliers, dict(found.settings)), ending

    def backward(linear: Callable[[Any], Any], right: Any) -> Any:
        flat, unravel = ravel_pytree(right)
        matrix = jax.jacfwd(lambda x: ravel_pytree(linear(unravel(x)))[0])(jnp.zeros_like(flat))
        return unravel(_solve_kkt(matrix, flat, problem.n_coef, problem.n_relations))

    guess = problem.start_at(jnp.zeros(problem.n_coef, problem.design.dtype))[:3]
    root, ending = jax.lax.custom_root(conditions, guess, forward, backward, has_aux=True)
    return Solution(*root, *ending.astype(jnp.int32))


def _solve_kkt(matrix: Array, right: Array, n_coef: int, n_relations: int) -> Array:
    """Solve with the Jacobian of the conditions, scaled so that the units of X do not matter."""
    relation = jnp.arange(len(matrix)) - n_coef
    is_relation = (relation >= 0) & (relation < n_relations)
    scale = diagonal_scale(matrix)
    norms = jnp.sum((matrix[:, :n_coef] / scale[None, :n_coef]) ** 2, axis=1)
    binds = is_relation & (norms > 0)
    scale = jnp.where(binds, jnp.sqrt(jnp.where(binds, norms, 1)), scale)
    unit = matrix / jnp.outer(scale, scale) - PROXIMITY * epsilon(matrix) * jnp.diag(binds)
    return jnp.linalg.solve(unit, right / scale) / scale
