"""The compiled programs: each draws a chunk of replicates and solves them under `vmap`."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxreg.backend import Array, namespace
from jaxreg.objective import derivatives, streaming
from jaxreg.objective.problem import Problem
from jaxreg.resampling.frame import Heavy
from jaxreg.resampling.schemes import STATIC, Draw, Scheme, pytree
from jaxreg.solvers import linear
from jaxreg.solvers.alternation import MAX_ROUNDS, alternate
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.interior import interior
from jaxreg.solvers.newton import Accuracy, newton
from jaxreg.solvers.result import Solution
from jaxreg.solvers.secant import Curvature, Stopping, secant
from jaxreg.solvers.sgd_loop import Descent, descend
from jaxreg.solvers.smoothing import smoothing

SETTINGS_TOLERANCE = 1e-4
LOST_RANK = 1e4
"""An inverse Hessian this many times the full fit's may be rounding error."""


class Lanes(NamedTuple):
    streams: Array
    coef: Array
    multipliers: Array


class Solved(NamedTuple):
    coef: Array
    multipliers: Array
    converged: Array
    doubtful: Array
    """The Hessian is nearly singular, so the host should look for separation or a loss of rank."""
    iterations: Array


@pytree
class Shared:
    """What all the lanes of a program have in common."""

    problem: Problem
    scheme: Scheme
    method: Any
    """The settings of the program's solver."""
    on_cpu: bool = field(metadata=STATIC)


def draw_all(shared: Shared, streams: Array) -> Draw:
    """The lanes' draws, with shape (rows, lanes)."""
    # On a CPU, counting is several times faster while one replicate's rows stay in cache.
    at_once = max(1, 16384 // len(shared.problem.y)) if shared.on_cpu else len(streams)
    at_once = min(len(streams), 1 << (at_once.bit_length() - 1))

    def draw(stream: Array) -> Draw:
        counts, y = shared.scheme.draw(stream)
        return Draw(counts, None if y is None else y.astype(shared.problem.y.dtype))

    drawn = jax.lax.map(draw, streams, batch_size=at_once if at_once > 1 else None)
    return jax.tree.map(jnp.transpose, drawn)


def replicate(problem: Problem, draw: Draw) -> Problem:
    return replace(problem, y=draw.y) if draw.counts is None else problem.recounted(draw.counts)


def over_lanes(solve: Callable[[Problem, Any, Lanes], Any]) -> Callable[[Shared, Lanes], Any]:
    """A compiled program from the solver of one replicate."""

    @functools.wraps(solve)
    def program(shared: Shared, lanes: Lanes) -> Any:
        def one(draw: Draw, lane: Lanes) -> Any:
            return solve(replicate(shared.problem, draw), shared.method, lane)

        return jax.vmap(one, (1, 0))(draw_all(shared, lanes.streams), lanes)

    return jax.jit(program)


def _alternating(
    solve: Callable[[Problem, Solution], Solution],
    problem: Problem,
    lane: Lanes,
    rounds: int = MAX_ROUNDS,
) -> Solution:
    start = Solution(lane.coef, lane.multipliers, True, 0, problem.settings)
    return alternate(solve, problem, start, SETTINGS_TOLERANCE, rounds)


def _solved(solution: Solution, doubtful: Array) -> Solved:
    return Solved(*solution[:3], doubtful, solution.iterations)


def _nearly_singular(problem: Problem, curvature: Array, stretch: float = LOST_RANK) -> Array:
    """Whether the Hessian has lost a direction that the full fit's, the identity, has."""
    eye = jnp.eye(problem.n_coef)
    inverse = linear.solve_positive(derivatives.hessian(problem, curvature), eye)
    return ~(jnp.abs(jnp.trace(inverse - eye)) < stretch)


@pytree
class Secant:
    stopping: Stopping
    heavy: Heavy | None
    hessian: Array | None
    """Of the full problem, where that is not the identity."""
    block: int = field(metadata=STATIC)
    guarded: bool = field(metadata=STATIC)
    from_fit: bool = field(metadata=STATIC)


@over_lanes
def by_secant(problem: Problem, method: Secant, lane: Lanes) -> Solved:
    inverse = eye = jnp.eye(problem.n_coef)
    hessian = eye if method.hessian is None else method.hessian
    if (heavy := method.heavy) is not None:
        change = problem.counts[heavy.rows].astype(heavy.counts.dtype) / heavy.counts - 1
        hessian += (change @ heavy.hessians).reshape(eye.shape)
    if hessian is not eye:
        inverse = linear.solve_positive(hessian, eye)
    if heavy is not None:
        inverse = jnp.where(jnp.trace(inverse - eye) < LOST_RANK, inverse, jnp.nan)
    if method.from_fit:
        # With one starting point for all lanes, the first gradient is a single matrix product.
        lane = lane._replace(coef=jnp.zeros(problem.n_coef))
    gradient = functools.partial(streaming.gradient, block=method.block, guarded=method.guarded)

    def solve(problem: Problem, start: Solution) -> Solution:
        return secant(problem, gradient, start, Curvature(hessian, inverse), method.stopping)

    return _solved(_alternating(solve, problem, lane, rounds=6), jnp.asarray(False))


@pytree
class Newton:
    accuracy: Accuracy
    convex: bool = field(metadata=STATIC)


@over_lanes
def by_newton(problem: Problem, method: Newton, lane: Lanes) -> Solved:
    def solve(problem: Problem, start: Solution) -> Solution:
        options = method.accuracy, None, 100, method.convex
        return newton(problem, start.coef, start.multipliers, active_set, *options)[0]

    solution = _alternating(solve, problem, lane)
    terms = replace(problem, settings=solution.settings).terms(problem.eta(solution.coef))
    return _solved(solution, _nearly_singular(problem, terms.curvature))


@pytree
class Smoothing:
    width: Array
    curvature: Array
    convex: bool = field(metadata=STATIC)


@over_lanes
def by_smoothing(problem: Problem, method: Smoothing, lane: Lanes) -> Solved:
    def solve(problem: Problem, start: Solution) -> Solution:
        return smoothing(
            problem, start.coef, start.multipliers, active_set, method.width, method.convex
        )

    return _solved(_alternating(solve, problem, lane), _nearly_singular(problem, method.curvature))


class Interior(NamedTuple):
    slopes: Array
    curvature: Array
    near: Array | None
    """The rows close to the fit. The others are taken to stay on their side, which is checked."""
    far_slopes: Array | None


@over_lanes
def by_interior(problem: Problem, method: Interior, lane: Lanes) -> Solved:
    start = jnp.zeros(problem.n_coef)
    if method.near is None:
        solution = interior(problem, method.slopes, start)
        return _solved(solution, _nearly_singular(problem, method.curvature))
    pulls, near = problem.shares * method.far_slopes, problem.subset(method.near)
    solution = interior(near, method.slopes, start, problem.combine(pulls), 40)
    stayed = jnp.all(pulls * (problem.eta(solution.coef) - problem.y) >= 0)
    pinned = ~_nearly_singular(near, method.curvature)
    return _solved(solution._replace(converged=solution.converged & stayed & pinned), False)


class Stochastic(NamedTuple):
    descent: Descent
    to_frame: Array
    shift: Array
    """A descent's coefficients are `to_frame @ u + shift` in the frame."""


@jax.jit
def by_sgd(shared: Shared, lanes: Lanes) -> Solved:
    problem, method = shared.problem, shared.method
    counts, y = jax.tree.map(jnp.transpose, draw_all(shared, lanes.streams))
    if counts is None:
        counts = jnp.broadcast_to(problem.counts, y.shape)
    run = descend(problem, method.descent, counts, y)
    last = run.lanes
    arrived = last.arrived if method.descent.variance_reduced else ~last.diverged
    coef = last.best @ method.to_frame.T + method.shift
    return Solved(coef, lanes.multipliers, arrived, ~arrived, jnp.full(len(coef), run.epochs))


@over_lanes
def weak_hessian(problem: Problem, curvature: Array | None, lane: Lanes) -> Array:
    """Whether a point short of the minimum may be on its way to infinity."""
    found = problem.terms(problem.eta(lane.coef)).curvature if curvature is None else curvature
    return _nearly_singular(problem, found, 10.0 + problem.n_coef)


@over_lanes
def gradient_at(problem: Problem, _: None, lane: Lanes) -> Array:
    return derivatives.expand(problem.recounted(problem.counts), lane.coef).gradient


@pytree
class Sandwich:
    rows: Array
    """The combinations of the coefficients whose standard errors are wanted."""
    groups: Array | None
    frequency: Array
    width: Array | None
    """Over which to average the curvature of a kinked loss."""
    streamed: bool = field(default=False, metadata=STATIC)


def sandwich_errors(problem: Problem, method: Sandwich, lane: Lanes) -> Array:
    """Standard errors at a replicate's minimum, for studentising. It also runs on the host."""
    xp = namespace(lane.coef)

    def by_row(part: Problem) -> tuple[Array, Array]:
        """Each row's weight in the Hessian, and its pull on the gradient for one occurrence."""
        terms = part.terms(eta := part.eta(lane.coef))
        bent = terms if method.width is None else derivatives.smooth(part, eta, method.width)
        return part.shares * bent.curvature, part.weights * terms.slope / part.total

    def weights(part: Problem) -> list[Array]:
        bends, pulls = by_row(part)
        return [bends, part.counts * pulls**2]

    if method.streamed:
        bread, meat = streaming.grams(problem, weights)
    elif method.groups is None:
        bread, meat = map(problem.gram, weights(problem))
    else:
        # Each copy of a cluster counts as a cluster of its own.
        (bends, pulls), copies = by_row(problem), xp.sqrt(problem.counts * method.frequency)
        sums = jax.ops.segment_sum(problem.scaled_rows(copies * pulls), method.groups, len(pulls))
        bread, meat = problem.gram(bends), sums.T @ sums
    across = linear.inverse(bread + derivatives.ridge_hessian(problem)) @ method.rows.T
    return xp.sqrt(xp.sum(across * (meat @ across), axis=0))


replicate_errors = over_lanes(sandwich_errors)
