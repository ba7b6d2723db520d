"""The objective's value, gradient and Hessian: autodiff on each row, and then matrix products."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.backend import Array, namespace, padded_size
from jaxreg.losses.tracing import LARGE, RowTerms
from jaxreg.objective import products
from jaxreg.objective.problem import Problem


class Expansion(NamedTuple):
    """The objective at a point. All but `curvature` are sums over the rows."""

    value: Array
    gradient: Array
    """Of the smooth part: lasso terms count in `value` alone."""
    dispersion_parts: Array
    rounding: Array
    """The Newton decrement that rounding error in eta alone would cause."""
    curvature: Array
    """Of each row."""

    @property
    def dispersion(self) -> Array:
        return self.dispersion_parts[0] / self.dispersion_parts[1]


def expand(problem: Problem, coef: Array) -> Expansion:
    on_host = namespace(problem.X, coef) is np and problem.accelerated is None
    sweep = _sweep_in_blocks if on_host and len(problem.y) > 4 * LARGE else _sweep
    found = sweep(problem, coef)
    value = found.value + penalty(problem, coef)
    gradient, curvature = found.gradient + ridge_gradient(problem, coef), found.curvature
    if problem.firth is not None:
        firth = _firth(problem, coef)
        value, gradient = value + firth.value, gradient + firth.gradient
        curvature = curvature * (1 + firth.curvature_gain)
    return found._replace(value=value, gradient=gradient, curvature=curvature)


def _sweep(problem: Problem, coef: Array) -> Expansion:
    """The mean loss, without penalties."""
    eta, shares = problem.eta(coef), problem.shares
    terms = problem.terms(eta)
    return Expansion(
        shares @ terms.value,
        problem.combine(shares * terms.slope),
        _dispersion_parts(problem, terms),
        shares @ abs(terms.curvature * eta * eta) * 2e-15**2,
        terms.curvature,
    )


def _sweep_in_blocks(problem: Problem, coef: np.ndarray) -> Expansion:
    """The same, but each block of X is read from memory once, and all the cores take part."""
    curvature = np.empty(len(problem.y))

    def sweep(rows: slice) -> list[Array]:
        *sums, curvature[rows] = _sweep(problem.subset(rows), coef)
        return sums

    sums = products.over_blocks(sweep, problem.X, products.summed, LARGE)
    return Expansion._make([*sums, curvature])


def objective(problem: Problem, coef: Array) -> Array:
    """The value alone, without Firth's term."""
    return problem.shares @ problem.terms(problem.eta(coef)).value + penalty(problem, coef)


def hessian(problem: Problem, curvature: Array) -> Array:
    """The Hessian of the smooth part, given each row's curvature."""
    return problem.gram(problem.shares * curvature) + ridge_hessian(problem)


def penalty(problem: Problem, coef: Array) -> Array:
    ridge, relations = problem.ridge, problem.relations
    value = 0.0 if ridge is None else ((ridge.matrix @ coef + ridge.shift) ** 2).sum()
    return value + relations.cost(coef) if relations is not None and problem.lasso else value


def ridge_gradient(problem: Problem, coef: Array) -> Array:
    ridge = problem.ridge
    return 0 * coef if ridge is None else 2 * (ridge.matrix @ coef + ridge.shift) @ ridge.matrix


def ridge_hessian(problem: Problem) -> Array:
    return 0 if problem.ridge is None else 2 * problem.ridge.matrix.T @ problem.ridge.matrix


def dispersion(problem: Problem, terms: RowTerms) -> Array:
    """The variance of the slopes over their mean curvature: about 1 for a right likelihood.

    Over the number of rows, it is the Newton decrement of a step of one standard error.
    """
    variance, curvature = _dispersion_parts(problem, terms)
    return variance / curvature


def _dispersion_parts(problem: Problem, terms: RowTerms) -> Array:
    parts = problem.shares @ terms.slope**2, problem.counts @ abs(terms.curvature) / problem.total
    return namespace(parts).array(parts)


class Smoothed(NamedTuple):
    """Derivatives of the loss averaged over `eta - width` to `eta + width`, which has no kinks."""

    slope: Array
    curvature: Array
    sharpening: Array
    """How the slope changes as the width falls to zero, to first order."""


def smooth(problem: Problem, eta: Array, width: Array) -> Smoothed:
    xp = namespace(eta)
    above, below = eta + width, eta - width
    high, low, span = problem.terms(above), problem.terms(below), above - below
    # A difference of values loses digits as the width shrinks; the end slopes bound the damage.
    bounds = xp.minimum(low.slope, high.slope), xp.maximum(low.slope, high.slope)
    slope = xp.clip((high.value - low.value) / span, *bounds)
    return Smoothed(slope, (high.slope - low.slope) / span, slope - (high.slope + low.slope) / 2)


class Firth(NamedTuple):
    value: Array
    gradient: Array
    curvature_gain: Array
    """The term acts like this much more weight on each row, which is near its true Hessian."""


def _firth(problem: Problem, coef: Array) -> Firth:
    """Minus half the log determinant of the information, and its autodiff gradient."""
    if namespace(coef) is jnp:
        return _traced_firth(problem, coef)
    n = len(problem.y)
    padded = problem.recentred(0 * coef, np.eye(len(coef)), padded_size(n), np.float64)
    value, gradient, gain = map(np.asarray, _traced_firth(padded, coef))
    return Firth(value, gradient, gain[:n])


def _log_determinant(matrix: Array) -> Array:
    """By elimination, since a batched LAPACK call can deadlock when chunks run side by side."""

    def clear(rest: Array, k: Array) -> tuple[Array, Array]:
        return rest - jnp.outer(rest[k], rest[k]) / rest[k, k], jnp.log(rest[k, k])

    return jax.lax.scan(clear, matrix, jnp.arange(len(matrix)))[1].sum()


@jax.jit
def _traced_firth(problem: Problem, coef: Array) -> Firth:
    def term(coef: Array, gain: Array) -> Array:
        curvature = problem.terms(problem.eta(coef)).curvature * (1 + gain)
        information = problem.gram(problem.shares * curvature)
        return -problem.firth * _log_determinant(information) / (2 * problem.total)

    value, (gradient, pull) = jax.value_and_grad(term, (0, 1))(coef, jnp.zeros(len(problem.y)))
    return Firth(value, gradient, jnp.where(problem.counts > 0, -2 * pull / problem.shares, 0))
