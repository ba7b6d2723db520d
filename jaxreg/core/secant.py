"""Quasi-Newton for replicates: start at the full fit with its curvature, and refine that.

The border's curvature is refined by BFGS. Each level of the design gets its own, exactly, from the
pass that gives the gradient: a thin level's can be several times that of the fit.
"""

from dataclasses import field, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxreg.core import derivatives, streaming
from jaxreg.core.box_qp import active_set
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.core.step import Iterate, QuadraticModel, advance, newton_step
from jaxreg.linalg.curvature import Curvature, reciprocal_of
from jaxreg.runtime.backend import STATIC, Array, pytree

MAX_STRETCH = 30.0
"""An inverse Hessian whose trace has grown this much on the way hints at separation."""
SLOWEST_CONTRACTION = 0.8
"""A step that shrinks less than this, or grows, leaves an error of four times its size."""
FIRST_ERROR = 1e3
"""With no earlier step to compare with, the error is taken to be this many times the step."""
LEAST_RATIO = 0.02
"""A level's curvature falls by at most this factor in one step: about four in a log link."""


class Stopping(NamedTuple):
    """When a replicate is near enough. A step is measured by the term that it moves most."""

    border: Array
    """Maps the border of a step to standard errors of terms. Shape (terms, border)."""
    levels: Array
    """The same for each level, by a factor. Shape (levels,)."""
    tolerance: Array
    least_contraction: Array
    """The error left after a step is taken to be at least this share of the step."""

    def size(self, step: Array) -> Array:
        n_border = self.border.shape[1]
        moves = jnp.concatenate([self.border @ step[:n_border], self.levels * step[n_border:]])
        return jnp.max(jnp.abs(moves))


class _Progress(NamedTuple):
    iterate: Iterate
    size: Array
    error: Array
    trusted: Array


@pytree
class Secant:
    """Minimises under `vmap`, with no values of the loss: they cost more than slopes."""

    curvature: Curvature
    """To start from."""
    schur: Array
    """The matrix that `curvature.inverse` is the inverse of."""
    growth: Array
    """For each level, the third derivative of its loss over the second: 1 for Poisson."""
    stopping: Stopping
    stream: streaming.Stream
    max_iterations: int = field(metadata=STATIC)

    def _level_reciprocal(self, problem: Problem, gradient: Array, curvatures: Array) -> Array:
        """One over the mean curvature on the way to each level's own minimum.

        If the curvature d grows as exp(growth * step), that minimum is where it has changed by the
        ratio r = 1 - growth * gradient / d, and the mean on the way is d * (r - 1) / log(r).
        """
        reciprocal = reciprocal_of(curvatures + derivatives.penalty_hessian(problem).diagonal)
        change = -self.growth * gradient[self.curvature.n_border :] * reciprocal
        change = jnp.maximum(change, LEAST_RATIO - 1)
        return reciprocal * jnp.where(change == 0, 1, jnp.log1p(change) / change)

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        stopping, relations = self.stopping, problem.relations

        def model_at(coef: Array, curvature: Curvature) -> QuadraticModel:
            gradient, curvatures = streaming.gradient(problem, coef, self.stream)
            if curvature.n_levels:
                reciprocal = self._level_reciprocal(problem, gradient, curvatures)
                curvature = replace(curvature, reciprocal=reciprocal)
            return QuadraticModel(0.0, gradient, curvature)

        def expand(last: Iterate, coef: Array) -> QuadraticModel:
            model = model_at(coef, last.model.curvature)
            change = model.gradient - last.model.gradient
            return model._replace(curvature=model.curvature.updated(coef - last.coef, change))

        def with_means(iterate: Iterate, means: Array | None) -> Iterate:
            """The loop must not carry the means: `vmap` would copy them for each lane."""
            curvature = replace(iterate.model.curvature, means=means)
            return iterate._replace(model=iterate.model._replace(curvature=curvature))

        def step(progress: _Progress) -> _Progress:
            iterate = with_means(progress.iterate, self.curvature.means)
            iterate = with_means(advance(iterate, expand, relations, active_set), None)
            size = stopping.size(iterate.step.direction)
            # Steps that shrink by a constant ratio sum to a geometric series.
            ratio = jnp.clip(size / progress.size, stopping.least_contraction, SLOWEST_CONTRACTION)
            error = jnp.where(size > 0, size * ratio / (1 - ratio), 0)
            stretch = jnp.sum(iterate.model.curvature.inverse * self.schur) - len(self.schur)
            trusted = (stretch < MAX_STRETCH) & jnp.isfinite(iterate.step.decrement)
            return _Progress(iterate, size, error, trusted)

        def going(progress: _Progress) -> Array:
            far = ~(progress.error <= stopping.tolerance)
            return far & progress.trusted & (progress.iterate.iterations < self.max_iterations)

        model = model_at(start.coef, self.curvature)
        planned = newton_step(model, start.coef, relations, active_set, start.multipliers)
        first = with_means(Iterate(start.coef, model, planned, jnp.ones(()), 0), None)
        size = stopping.size(planned.direction)
        progress = _Progress(first, size, FIRST_ERROR * size, jnp.isfinite(planned.decrement))
        last, _, error, trusted = lax.while_loop(going, step, progress)
        converged = (error <= stopping.tolerance) & trusted
        coef = jnp.where(converged, last.coef + last.step.direction, last.coef)
        status = status_of(converged, (~trusted, Status.CURVATURE_LOST))
        return Solution(coef, last.step.multipliers, problem.settings, status, last.iterations)
