"""The compiled epochs of SGD, for one problem or for a batch of replicates that share shuffles."""

import functools
import math
from collections.abc import Callable
from dataclasses import field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxreg.core import derivatives
from jaxreg.core.box_qp import active_set
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.core.step import QuadraticModel, newton_step, project
from jaxreg.linalg.by_predictor import weighted
from jaxreg.linalg.curvature import Curvature
from jaxreg.runtime import draws
from jaxreg.runtime.backend import STATIC, Array, choose, pytree

VALUE_NOISE = 1e-4
"""A relative rise in value that may be rounding error. Rows are float32 if that spoils their
slopes by no more than this share, and the value of a few rows is then no better."""
WIDE = 16
"""From so many columns on, XLA adds up weighted rows several times faster than it multiplies a
vector by a matrix. Several lanes make that a product of matrices, which is faster still."""
SUMMED_ROWS = 2048
"""So many rows are added up in their own type, and those sums in float64."""


class Lane(NamedTuple):
    """The state of one descent."""

    coef: Array
    optimizer_state: Any
    value: Array
    best: Array
    best_value: Array
    best_gradient: Array
    factor: Array
    """What the rate is multiplied by."""
    waited: Array
    """The epochs since the last new best."""
    arrived: Array
    diverged: Array


class Run(NamedTuple):
    lanes: Lane
    epochs: Array
    history: Array
    """The first lane's objective after each epoch."""
    going: Array
    """Whether there are epochs still to run."""


@pytree
class Descent:
    """Gradient descent with the patience rule. Only the static fields cause a new compilation."""

    start: Array
    n_rows: Array
    rate: Array
    gain: Array
    """Multiplies the gradient, to undo the units of the loss."""
    decay: Array
    patience: Array
    max_epochs: Array
    tolerance: Array
    """Stop when the squared length of the scaled gradient is below this."""
    stream: Array
    optimizer: Any = field(metadata=STATIC)
    """A built optax optimiser, or a function from a rate to one."""
    schedule: Callable[[Array], Array] | None = field(metadata=STATIC)
    batch_size: int = field(metadata=STATIC)
    neighbours: int = field(metadata=STATIC)
    """So many rows in a row stay together in a shuffle. It divides `n_rows`."""
    variance_reduced: bool = field(metadata=STATIC)
    """Each step's gradient is corrected by that at the best point, as in SVRG."""
    history_size: int = field(metadata=STATIC)

    def _transformation(self) -> Any:
        import optax

        built = self.optimizer
        if not hasattr(built, "update"):
            built = built(self.schedule or self.rate)
        return optax.with_extra_args_support(built)

    def _going(self, lane: Lane) -> Array:
        return (lane.waited < self.patience) & ~lane.arrived & ~lane.diverged

    def _shuffle(self, epoch: Array, size: int) -> Array:
        stream, k = draws.word(self.stream, epoch.astype(jnp.uint64)), self.neighbours
        groups = draws.shuffle(stream, self.n_rows // k, size // k)
        return (k * groups[:, None] + jnp.arange(k, dtype=groups.dtype)[None]).ravel()

    def blank(self, n_lanes: int) -> Run:
        """On the host, zeros in the form of a run, from which `run` begins one."""
        coef, zero = np.zeros(len(self.start)), np.float64(0)
        state = jax.eval_shape(self._transformation().init, coef)
        lane = Lane(coef, state, zero, coef, zero, coef, zero, np.int32(0), np.False_, np.False_)
        lanes = jax.tree.map(lambda leaf: np.zeros((n_lanes, *leaf.shape), leaf.dtype), lane)
        return Run(lanes, np.int32(0), np.zeros(self.history_size), np.True_)

    def run(self, problem: Problem, run: Run, epochs: Array, counts: Array, y: Array = None) -> Run:
        """At most so many more `epochs`. `counts` and a redrawn `y` have shape (lanes, rows)."""
        size, until = problem.n_rows, jnp.minimum(run.epochs + epochs, self.max_epochs)

        measure = functools.partial(_measure, is_alone=len(counts) == 1)

        def own(counts: Array, y: Array | None) -> Problem:
            counts = counts.astype(problem.design.dtype)
            total = jnp.sum(counts * problem.weights, dtype=float)
            return replace(problem, counts=counts, total=total, y=problem.y if y is None else y)

        def begin(lane: Lane, counts: Array, y: Array | None) -> Lane:
            coef = jnp.asarray(self.start)
            value, gradient = measure(own(counts, y), coef)
            state = self._transformation().init(coef)
            begun = Lane(coef, state, value, coef, value, gradient, jnp.ones(()), *lane[-3:])
            return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), begun, lane)

        def all_lanes(run: Run) -> Run:
            order = self._shuffle(run.epochs, size) if self.batch_size < size else None

            def epoch(lane: Lane, counts: Array, y: Array | None) -> Lane:
                new = self._epoch(own(counts, y), order, lane, measure)
                return choose(self._going(lane), lambda: new, lambda: lane)

            lanes = jax.vmap(epoch)(run.lanes, counts, y)
            history = run.history.at[run.epochs].set(lanes.value[0], mode="drop")
            going = jnp.any(self._going(lanes)) & (run.epochs + 1 < self.max_epochs)
            return Run(lanes, run.epochs + 1, history, going)

        start = functools.partial(jax.vmap(begin), run.lanes, counts, y)
        run = run._replace(lanes=lax.cond(run.epochs == 0, start, lambda: run.lanes))
        return lax.while_loop(lambda run: run.going & (run.epochs < until), all_lanes, run)

    def _epoch(
        self, whole: Problem, order: Array | None, lane: Lane, measure: Callable[..., Any]
    ) -> Lane:
        optimizer, relations = self._transformation(), whole.relations
        identity = Curvature.of(jnp.eye(whole.n_coef))
        batch_size = min(self.batch_size, whole.n_rows)

        def step(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            coef, state = carry
            batch, filled = whole, jnp.ones(())
            if order is not None:
                places = index * batch_size + jnp.arange(batch_size)
                batch = whole.take(order[jnp.minimum(places, whole.n_rows - 1)])
                # A short last batch takes a short step, so that every row counts the same.
                counts = jnp.where(places < self.n_rows, batch.counts, 0)
                batch = replace(batch, counts=counts, total=whole.total * batch_size / self.n_rows)
                filled = jnp.minimum(self.n_rows / batch_size - index, 1)
            value, gradient = measure(batch, coef, lane.best if self.variance_reduced else None)
            if self.variance_reduced:
                gradient += filled * lane.best_gradient
            gradient *= self.gain
            update, state = optimizer.update(
                gradient,
                state,
                coef,
                value=self.gain * value,
                grad=gradient,
                value_fn=lambda coef: self.gain * derivatives.objective(batch, coef),
            )
            return project(coef + lane.factor * update, identity, relations, active_set), state

        def arrived(coef: Array, gradient: Array) -> Array:
            model = QuadraticModel(0.0, self.gain * gradient, identity)
            step = newton_step(model, coef, relations, active_set, jnp.zeros(whole.n_relations))
            return step.decrement < self.tolerance

        n_steps = -(-self.n_rows // batch_size)
        coef, state = lax.fori_loop(0, n_steps, step, (lane.coef, lane.optimizer_state))
        value, gradient = measure(whole, coef)
        improved, diverged = value < lane.best_value, ~jnp.isfinite(value)
        if self.variance_reduced:
            # Rounding hides a small fall in value, but the slopes at both ends show it.
            level = value <= lane.best_value + VALUE_NOISE * jnp.abs(lane.best_value)
            improved |= level & ((gradient + lane.best_gradient) @ (coef - lane.best) < 0)
            restart = lane.best, lane.optimizer_state
            coef, state = choose(improved, lambda: (coef, state), lambda: restart)
            diverged = jnp.asarray(False)
        now = lane._replace(coef=coef, optimizer_state=state, value=value, diverged=diverged)
        best = {"best": coef, "best_value": value, "best_gradient": gradient}
        return choose(
            improved,
            lambda: now._replace(**best, factor=1.0, waited=0, arrived=arrived(coef, gradient)),
            lambda: now._replace(factor=lane.factor * self.decay, waited=lane.waited + 1),
        )

    def solution(self, run: Run, start: Solution) -> Solution:
        """Each lane's best point. A descent with no tolerance ends well unless it diverges."""
        lanes = run.lanes
        ended_well = lanes.arrived if self.variance_reduced else ~lanes.diverged
        status = status_of(ended_well, (lanes.diverged, Status.DIVERGED))
        return start._replace(coef=lanes.best, status=status, iterations=run.epochs + 0 * status)


def _measure(
    problem: Problem, coef: Array, anchor: Array = None, *, is_alone: bool
) -> tuple[Array, Array]:
    """The objective at `coef`, and its gradient less that at any `anchor`."""
    terms = problem.terms(problem.eta(coef))
    slope, pull = terms.slope, derivatives.penalty_terms(problem, coef).gradient
    if anchor is not None:
        slope -= problem.terms(problem.eta(anchor)).slope
        pull -= derivatives.penalty_terms(problem, anchor).gradient
    design, values = problem.design, weighted(problem.counts * problem.weights, slope)
    if is_alone and design.is_dense and design.n_coef >= WIDE:
        height = math.gcd(design.n_rows, SUMMED_ROWS)
        blocks = design.matrix().reshape(-1, height, design.n_coef)
        summed = (values.reshape(-1, height, 1) * blocks).sum(axis=1).sum(axis=0, dtype=float)
    else:
        summed = design.rmatvec(values)
    return derivatives.objective(problem, coef, terms.value), summed / problem.total + pull
