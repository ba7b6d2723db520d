"""`jaxreg.solve`: a fit as a pure function of arrays, for use under `jit`, `vmap` and `grad`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.constants import starting_constants
from jaxreg.core.direct import LeastSquares
from jaxreg.core.feasible import feasible_start
from jaxreg.core.implicit import with_derivatives
from jaxreg.core.minimize import minimize
from jaxreg.core.newton import Accuracy, Newton
from jaxreg.core.problem import Problem
from jaxreg.core.quadratic import Quadratic
from jaxreg.core.relations import Relations
from jaxreg.core.solution import Solution, Status
from jaxreg.errors import DataError, LossError, OptionError
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import factorize
from jaxreg.losses import as_loss
from jaxreg.losses.checks import check_columns
from jaxreg.losses.definition import RowFunction
from jaxreg.losses.kernel import has_curvature, inline_kernel
from jaxreg.runtime.backend import Array, first_column
from jaxreg.solving.designs import as_array, design_of, in_basis, whitening
from jaxreg.strategy.choice import ACCURACY, PERFECT_FIT, SETTINGS_TOLERANCE

SINGLE_ACCURACY, SINGLE_SETTINGS_TOLERANCE = 1e-2, 1e-4
"""For float32, whose rounding a fit's tolerances are below. The last step leaves its square."""
TAIL_STRETCH = 0.5
"""A step down an exponential tail raises the trace of the inverse Hessian by e - 1. At a minimum
it changes nothing."""
ANY_STEP = 1e15
"""An accuracy that every step is within, so that Newton takes one and stops."""
CONSTRAINT_ROUNDING = 1e3
"""A constraint may be past its bound by the root of so many units of the last place."""


class Result(NamedTuple):
    """What `jaxreg.solve` returns. Under `vmap` each field has a leading axis."""

    coef: Array
    """Shape (columns,)."""
    status: Array
    """0 if it converged. `jaxreg.Status(int(status)).message` says what any code means."""
    multipliers: Array
    """One for each constraint: how fast the objective would fall if its `h` rose."""
    iterations: Array


def solve(
    X: Array,
    y: Array,
    *,
    loss: str | RowFunction = "squared",
    predictors: Mapping[str, Array] | None = None,
    n_classes: int | None = None,
    weights: Array = None,
    offset: Array = None,
    ridge: Array = None,
    constraints: tuple[Array, Array] | None = None,
    start: Array = None,
) -> Result:
    """Minimise the weighted mean of `loss(X @ coef + offset, y)` plus `sum(ridge * coef**2)`.

    It adds no intercept, and computes in JAX's default precision. Its derivatives are implicit,
    with respect to any array and to any value that the loss closes over.

    Args:
        X: shape (rows, columns).
        y: shape (rows,), or (rows, k) for a loss that takes several columns.
        loss: as for `fit`. It must have curvature, which a quantile's lacks.
        predictors: the matrix of each further predictor of the loss; by default a column of ones.
            Their coefficients follow those of X, and those of any other classes or of any cuts.
        n_classes: for a loss of classes, whose numbers in `y` are from 0.
        weights, offset: shape (rows,).
        ridge: one strength, or one for each coefficient. One spares scalars and cuts.
        constraints: `(G, h)` for `G @ coef <= h`.
        start: coefficients to start from, which need not meet the constraints.
    """
    chosen, X = as_loss(loss), as_array("X", X)
    if X.ndim != 2 or not X.size:
        raise DataError(f"X must have rows and columns, but has shape {X.shape}.")
    n, y = len(X), as_array("y", y)
    design, penalized = design_of(X, chosen, predictors or {}, n_classes)
    p, eta_shape = design.n_coef, design.predictor_shape
    y = y[:, 0] if y.shape == (n, 1) else y
    if y.ndim not in (1, 2) or len(y) != n:
        raise DataError(f"y has shape {y.shape}, but X has {n:,} rows.")
    check_columns(chosen, y.size // n)
    kernel = inline_kernel(chosen, y.shape[1:], eta_shape, X.dtype)
    if not has_curvature(chosen):
        raise LossError(
            f"The loss {chosen.name!r} has no curvature, so its minimiser has no useful "
            "derivative. Use jaxreg.fit, or a smooth loss such as huber or expectile."
        )
    strengths = [] if ridge is None else [_shaped("ridge", ridge, p)]
    strengths = [each if np.ndim(ridge) else each * penalized for each in strengths]
    offset = _shaped("offset", 0.0 if offset is None else offset, n)
    weights = _shaped("weights", 1.0 if weights is None else weights, n)
    problem = Problem(
        design=design,
        y=y,
        offset=jnp.outer(offset, jnp.eye(1, eta_shape[0])) if eta_shape else offset,
        weights=weights / weights.mean(),
        counts=jnp.ones(n),
        total=jnp.asarray(n, float),
        settings={name: jnp.asarray(value, float) for name, value in chosen.settings.items()},
        kernel=kernel,
        penalties=tuple(Quadratic(jnp.eye(p), jnp.zeros(p), each) for each in strengths),
        relations=None if constraints is None else _relations(constraints, p),
    )
    start = None if start is None else _shaped("start", start, p)
    # A loss that may close over traced values cannot be an argument of a compiled function.
    return (_compiled if chosen.pure else _solve)(problem, start, chosen.squared)


def _shaped(name: str, value: Any, size: int) -> Array:
    array = as_array(name, value)
    if array.shape not in ((), (size,)):
        raise DataError(f"{name} must be a number or have shape ({size},), not {array.shape}.")
    return jnp.broadcast_to(array, (size,))


def _relations(constraints: Any, p: int) -> Relations | None:
    if not isinstance(constraints, tuple | list) or len(constraints) != 2:
        raise OptionError("constraints must be a pair (G, h), for G @ coef <= h.")
    G = jnp.atleast_2d(jnp.asarray(constraints[0], float))
    if G.shape[1:] != (p,):
        raise OptionError(f"G has shape {G.shape}, but needs one column for each of X's {p}.")
    h = _shaped("h", constraints[1], len(G))
    return Relations.of(G, h, np.zeros(len(G), bool), np.zeros(0)) if len(G) else None


def _solve(problem: Problem, start: Array | None, squared: bool) -> Result:
    # On a GPU the default would round float32 products to ten bits.
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        basis, inverse = whitening(jax.lax.stop_gradient(problem))
        inner = replace(problem, design=in_basis(problem.design, basis))
        inner = inner.with_penalties_of(problem, Coordinates.linear(basis))
        coef = None if start is None else inverse @ start
        found = with_derivatives(inner, lambda: _minimum(inner, coef, squared))
        status = jnp.where(_is_valid(problem), found.status, np.int32(Status.INVALID_INPUT))
        return Result(basis @ found.coef, status, found.multipliers, found.iterations)


def _is_valid(problem: Problem) -> Array:
    y, (low, high) = problem.y, problem.kernel.loss.y_range
    strengths = [quadratic.strengths for quadratic in problem.quadratics]
    negative = jnp.concatenate([problem.weights, *strengths]) < 0
    bad, loss = (y < low) | (y > high), problem.kernel.loss
    if loss.classes:
        bad |= (y < 0) | (y >= loss.n_classes(*problem.design.predictor_shape)) | (y % 1 != 0)
    if loss.censored:
        bad = (y[:, 0] <= 0) | ((y[:, 1] != 0) & (y[:, 1] != 1))
    return ~(negative.any() | bad.any())


_compiled = jax.jit(_solve, static_argnums=2)


def _minimum(problem: Problem, coef: Array | None, squared: bool) -> Solution:
    relations, single = problem.relations, problem.design.dtype == np.float32
    if squared and relations is None:
        return LeastSquares().minimize(problem, problem.start_at(jnp.zeros(problem.n_coef)))
    coef = _starting_point(problem) if coef is None else coef
    if relations is not None:
        coef = feasible_start(problem, problem, coef)
    floor = PERFECT_FIT * derivatives.dispersion(problem, problem.terms(problem.eta(coef)))
    floor = jnp.where(jnp.isfinite(floor) & (problem.kernel.estimate is None), floor, 0)
    if problem.kernel.loss.has_several and problem.kernel.loss.likelihood:
        floor = PERFECT_FIT
    newton = Newton(Accuracy(SINGLE_ACCURACY if single else ACCURACY, floor))
    tolerance = SINGLE_SETTINGS_TOLERANCE if single else SETTINGS_TOLERANCE
    found = minimize(problem, newton, problem.start_at(coef), tolerance)
    status = found.status
    if not squared:
        in_tail = _is_in_tail(replace(problem, settings=found.settings), found)
        status = jnp.where(found.converged & in_tail, np.int32(Status.CURVATURE_LOST), status)
    if relations is not None:
        sizes = abs(relations.A) @ (abs(found.coef) + abs(coef)) + abs(relations.b)
        rounding = jnp.sqrt(CONSTRAINT_ROUNDING * jnp.finfo(coef.dtype).eps) * sizes.max()
        broken = jnp.any(relations.A @ found.coef - relations.b > rounding)
        status = jnp.where(broken, np.int32(Status.QP_FAILED), status)
    return found._replace(status=status)


def _starting_point(problem: Problem) -> Array:
    """The best of zero, a regression of y, and the constants that the usual links suggest."""
    if problem.kernel.loss.has_several:
        return _with_constants(problem)
    y, zero = first_column(problem.y), problem.start_at(jnp.zeros(problem.n_coef))
    plain = replace(problem, relations=None)
    regression = LeastSquares().minimize(replace(plain, y=y), zero).coef
    ones = replace(plain, y=jnp.ones_like(y), offset=jnp.zeros_like(y), penalties=())
    mean, shift = problem.shares @ y, problem.shares @ problem.offset
    levels = jnp.stack([0 * mean, jnp.log(mean), jnp.log(mean / (1 - mean)), 1 / mean]) - shift
    constant = LeastSquares().minimize(ones, zero).coef
    candidates = jnp.vstack([zero.coef, regression, jnp.outer(levels, constant)])
    values = jax.vmap(lambda coef: derivatives.objective(plain, coef))(candidates)
    return candidates[jnp.argmin(jnp.where(jnp.isfinite(values), values, jnp.inf))]


def _with_constants(problem: Problem) -> Array:
    """For several predictors: the regression of a constant for each on its columns."""
    wanted = jnp.outer(problem.shares, starting_constants(problem))
    return factorize(derivatives.hessian(problem, 1.0)).solve(problem.design.rmatvec(wanted))


def _is_in_tail(problem: Problem, found: Solution) -> Array:
    """Whether one more step would still change the Hessian, as it does under separation."""

    def hessian(coef: Array) -> Any:
        return derivatives.hessian(problem, problem.terms(problem.eta(coef)).curvature)

    before = hessian(found.coef)
    one_step = Newton(Accuracy(ANY_STEP, 1.0), max_iterations=0).minimize(problem, found)
    inverses = [factorize(each).inverse for each in (hessian(one_step.coef), before)]
    return ~(jnp.sum((inverses[0] - inverses[1]) * before.corner) < TAIL_STRETCH)
