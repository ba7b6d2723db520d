"""The compiled programs: each draws a chunk of replicates and solves them under `vmap`."""

import functools
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint

from jaxreg.core import derivatives
from jaxreg.core.descent import Descent
from jaxreg.core.interior import InteriorPoint
from jaxreg.core.minimize import Solver, minimize
from jaxreg.core.problem import Problem
from jaxreg.core.secant import Secant
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.columns import lookup
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import Curvature, eliminate
from jaxreg.linalg.small import solve_positive
from jaxreg.resampling.heavy import HeavyRows, HeavyUnits
from jaxreg.resampling.losable import Watch
from jaxreg.resampling.schemes import Clustered, Draw, Scheme, draw_one
from jaxreg.runtime.backend import SOLVER_OPTIONS, STATIC, Array, pytree
from jaxreg.runtime.compiling import jit
from jaxreg.strategy.sgd import descend

SETTINGS_TOLERANCE = 1e-4
"""A relative change in Huber's scale moves the coefficients by less than that many errors."""
FAST_ROUNDS = 6
"""Of estimating the settings, in the fast program. All lanes wait for the slowest."""
LOST_RANK = 1e4
"""An inverse Hessian this many times the full fit's may be rounding error."""
LOST_LEVEL = 1e-6
"""A level with less than this share of its curvature in the fit is on its way to infinity."""
CARD_DRAW_CELLS = 1 << 23
"""On a card, this many counts of four bytes stay in the second-level cache."""


class Lanes(NamedTuple):
    """Where each replicate starts. Every field has one entry a lane."""

    streams: Array
    coef: Array
    multipliers: Array


class Ended(NamedTuple):
    """Where each replicate ended."""

    solution: Solution
    doubtful: Array
    """The Hessian is nearly singular, so the host should look for separation or a loss of rank."""
    states: Array
    """Of the losable cells."""


@pytree
class Shared:
    """What all the lanes of a program have in common."""

    problem: Problem
    scheme: Scheme
    watch: Watch | None
    method: Any
    """The program's solver, and whatever else it needs."""
    on_cpu: bool = field(metadata=STATIC)
    order: Array | None = None
    """Which row of the fit each row of `problem` is, if they have been sorted."""


def draw_all(shared: Shared, streams: Array) -> Draw:
    """The lanes' draws, with shape (rows, lanes)."""
    return shared.scheme.spread(choose_all(shared, streams, shared.problem.n_rows))


def lanes_at_once(scheme: Scheme, n_units: int, on_cpu: bool) -> int:
    """How many lanes are drawn together: a power of two. A CPU counts one alone twice as fast."""
    cells = 1 if on_cpu else CARD_DRAW_CELLS // drawn_cells(scheme, n_units)
    return 1 << (max(1, cells).bit_length() - 1)


def drawn_cells(scheme: Scheme, n_units: int) -> int:
    """The length of one lane's random arrays. With frequencies it is more than the rows."""
    if isinstance(scheme, Clustered):
        return sum(draw_one.eval_shape(way, np.uint64(0)).counts.size for way, _ in scheme.ways)
    return max(n_units, *(np.size(leaf) for leaf in jax.tree.leaves(scheme)))


def choose_all(shared: Shared, streams: Array, n_units: int) -> Any:
    """The random part of each draw, with the lanes last."""
    at_once = min(len(streams), lanes_at_once(shared.scheme, n_units, shared.on_cpu))

    def choose(stream: Array) -> Any:
        chosen = shared.scheme.choose(stream)
        redrawn = isinstance(chosen, Draw) and chosen.y is not None
        return Draw(y=chosen.y.astype(shared.problem.y.dtype)) if redrawn else chosen

    chosen = jax.lax.map(choose, streams, batch_size=at_once if at_once > 1 else None)
    return jax.tree.map(_lanes_last if shared.on_cpu else jnp.transpose, chosen)


def _lanes_last(array: Array) -> Array:
    """XLA has a fast transposition for CPUs, which from JAX 0.11 it uses only if told to."""
    if jax.__version_info__ < (0, 11):
        return array.T
    return with_layout_constraint(array.T, Layout(tuple(range(array.ndim))))


def over_lanes(solve: Callable[[Problem, Any, Lanes], Any]) -> Callable[[Shared, Lanes], Any]:
    """A compiled program from a function of one replicate. It also gives the cells' states."""

    @functools.wraps(solve)
    def program(shared: Shared, lanes: Lanes) -> Any:
        problem, watch, drawn = shared.problem, shared.watch, draw_all(shared, lanes.streams)
        kept, states = drawn.counts, jnp.zeros((0, len(lanes.streams)), jnp.uint8)
        if watch is not None:
            kept, states = watch.apply(drawn.counts)
        if shared.order is not None:
            drawn, kept = jax.tree.map(lambda rows: lookup(rows, shared.order), (drawn, kept))

        def one(draw: Draw, kept: Array, states: Array, lane: Lanes) -> Any:
            if draw.counts is None:
                return solve(replace(problem, y=draw.y), shared.method, lane)
            pins = () if watch is None else watch.penalties(states, problem.design.n_levels)
            own = replace(problem.recounted(draw.counts), counts=kept)
            return solve(replace(own, penalties=problem.penalties + pins), shared.method, lane)

        return jax.vmap(one, (1, 1, 1, 0))(drawn, kept, states, lanes), states.T

    return jit(program, compiler_options=SOLVER_OPTIONS)


def _start(problem: Problem, lane: Lanes) -> Solution:
    return Solution(lane.coef, lane.multipliers, problem.settings)


class Reference(NamedTuple):
    """The fit's Hessian, against which a replicate's is judged."""

    schur: Array
    diagonal: Array

    def curvature_of(
        self, hessian: Bordered, stretch: float = LOST_RANK
    ) -> tuple[Curvature, Array]:
        """The curvature of a replicate's Hessian, and whether it has lost a direction."""
        schur, means, reciprocal = eliminate(hessian)
        inverse = solve_positive(schur, jnp.eye(len(schur)))
        sound = jnp.abs(jnp.sum(inverse * self.schur) - len(schur)) < stretch
        sound &= jnp.all(reciprocal * self.diagonal * LOST_LEVEL < 1)
        return Curvature(inverse, means, reciprocal), ~sound

    def is_lost(self, problem: Problem, by_row: Array, stretch: float = LOST_RANK) -> Array:
        return self.curvature_of(derivatives.hessian(problem, by_row), stretch)[1]


@pytree
class Fast:
    secant: Secant
    heavy: HeavyUnits | HeavyRows | None
    hessian: Bordered | None
    """That of `secant`, less its penalties, if there are heavy units."""
    from_fit: bool = field(metadata=STATIC)


@over_lanes
def by_secant(problem: Problem, method: Fast, lane: Lanes) -> tuple[Solution, Array]:
    """A lane that starts from the fit gets back only as many coefficients as it came with."""
    secant = method.secant
    if method.heavy is not None and method.hessian is not None:
        hessian = method.heavy.recounted(method.hessian, problem.counts)
        hessian = derivatives.plus_penalty_hessian(problem, hessian)
        reference = Reference(secant.schur, jnp.zeros(hessian.n_levels))
        curvature, lost = reference.curvature_of(hessian)
        curvature = replace(curvature, inverse=jnp.where(lost, jnp.nan, curvature.inverse))
        secant = replace(secant, curvature=curvature, schur=eliminate(hessian)[0])
    width = len(lane.coef)
    if method.from_fit:
        # With one starting point for all lanes, the first gradient is a single matrix product.
        lane = lane._replace(coef=jnp.zeros(problem.n_coef))
    found = minimize(problem, secant, _start(problem, lane), SETTINGS_TOLERANCE, FAST_ROUNDS)
    return found._replace(coef=found.coef[:width]), jnp.asarray(False)


class Safe(NamedTuple):
    solver: Solver
    reference: Reference
    row_curvature: Array | None
    """For a kinked loss, one curvature that stands for every row's."""


def _row_curvature(problem: Problem, method: Safe, coef: Array) -> Array:
    own = method.row_curvature
    return problem.terms(problem.eta(coef)).curvature if own is None else own


@over_lanes
def by_solver(problem: Problem, method: Safe, lane: Lanes) -> tuple[Solution, Array]:
    found = minimize(problem, method.solver, _start(problem, lane), SETTINGS_TOLERANCE)
    problem = replace(problem, settings=found.settings)
    return found, method.reference.is_lost(problem, _row_curvature(problem, method, found.coef))


class NearRows(NamedTuple):
    """Rows far from the fit are taken to stay on their side of a hinge, which is then checked."""

    safe: Safe
    near: Array
    far_slopes: Array
    """Of each row, with 0 for the near ones."""


@over_lanes
def by_near_rows(problem: Problem, method: NearRows, lane: Lanes) -> tuple[Solution, Array]:
    solver, reference, row_curvature = method.safe
    assert isinstance(solver, InteriorPoint)
    slopes, near = problem.shares * method.far_slopes, problem.take(method.near)
    found = replace(solver, tilt=problem.design.rmatvec(slopes)).minimize(near, _start(near, lane))
    stayed = jnp.all(slopes * (problem.eta(found.coef) - problem.y) >= 0)
    sound = found.converged & stayed & ~reference.is_lost(near, row_curvature)
    # The next program starts afresh, since this point may be far off.
    status = status_of(sound, (found.converged, Status.CURVATURE_LOST))
    return found._replace(coef=jnp.where(sound, found.coef, lane.coef), status=status), False


class Stochastic(NamedTuple):
    descent: Descent
    to_local: Coordinates
    """From the descent's coefficients to those of the other programs."""


@jit
def _draw_by_lane(shared: Shared, streams: Array) -> Draw:
    counts, y = jax.tree.map(jnp.transpose, draw_all(shared, streams))
    return Draw(jnp.broadcast_to(shared.problem.counts, y.shape) if counts is None else counts, y)


def by_sgd(shared: Shared, lanes: Lanes) -> tuple[tuple[Solution, Array], Array]:
    """It returns to Python between runs of epochs, so it is not one compiled program."""
    descent = shared.method.descent
    run = descend(shared.problem, descent, *_draw_by_lane(shared, lanes.streams))
    found = descent.solution(run, Solution(lanes.coef, lanes.multipliers, {}))
    coef = jax.device_get(shared.method.to_local).outer_point(found.coef)
    return (found._replace(coef=coef), ~found.converged), lanes.multipliers[:, :0]


@over_lanes
def weak_hessian(problem: Problem, method: Safe, lane: Lanes) -> Array:
    """Whether a point short of the minimum may be on its way to infinity."""
    by_row = _row_curvature(problem, method, lane.coef)
    # An ordinary replicate's trace is within a few times the number of coefficients.
    return method.reference.is_lost(problem, by_row, 10.0 + problem.n_coef)
