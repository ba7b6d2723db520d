"""The compiled epochs of SGD, for one problem or for a batch of replicates that share shuffles."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxreg import draws
from jaxreg.backend import Array, choose
from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.sgd_options import optax_function
from jaxreg.solvers.step import Model, plan, project


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Descent:
    """Everything that the epochs need. Only the static fields cause a new compilation."""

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
    optimizer: Any = field(metadata={"static": True})
    schedule: Callable[[Array], Array] | None = field(metadata={"static": True})
    batch_size: int = field(metadata={"static": True})
    variance_reduced: bool = field(metadata={"static": True})
    history_size: int = field(metadata={"static": True})


class Lane(NamedTuple):
    coef: Array
    optimizer_state: Any
    best: Array
    best_value: Array
    best_gradient: Array
    value: Array
    factor: Array
    waited: Array
    arrived: Array
    diverged: Array


class Run(NamedTuple):
    lanes: Lane
    epochs: Array
    history: Array
    """The first lane's objective after each epoch."""


def _transformation(descent: Descent) -> Any:
    import optax

    given = descent.optimizer
    if not hasattr(given, "update"):
        build = optax_function(given, "optimizer") if isinstance(given, str) else given
        given = build(descent.schedule or descent.rate)
    return optax.with_extra_args_support(given)


def descend(problem: Problem, descent: Descent, counts: Array, y: Array | None = None) -> Run:
    """Run each lane until it stops. `counts` and a redrawn `y` have shape (lanes, rows)."""
    optimizer, eye = _transformation(descent), jnp.eye(problem.n_coef)
    size = len(problem.y)
    batch_size = min(descent.batch_size, size)

    def own(counts: Array, y: Array | None) -> Problem:
        counts = counts.astype(problem.X.dtype)
        total = jnp.sum(counts * problem.weights, dtype=float)
        return replace(problem, counts=counts, total=total, y=problem.y if y is None else y)

    def measure(problem: Problem, coef: Array) -> tuple[Array, Array]:
        terms = problem.terms(problem.eta(coef.astype(problem.X.dtype)))
        weights = problem.counts * problem.weights
        value = jnp.sum(weights * terms.value, dtype=float) / problem.total
        gradient = problem.combine(weights * terms.slope) / problem.total
        ridge = derivatives.ridge_gradient(problem, coef)
        return value + derivatives.penalty(problem, coef), gradient + ridge

    def arrived(coef: Array, gradient: Array) -> Array:
        model = Model(0.0, descent.gain * gradient, eye)
        step = plan(model, coef, problem.relations, active_set, jnp.zeros(problem.n_relations))
        return step.decrement < descent.tolerance

    def begin(counts: Array, y: Array | None) -> Lane:
        coef = descent.start
        value, gradient = measure(own(counts, y), coef)
        state, no = optimizer.init(coef), jnp.asarray(False)
        return Lane(coef, state, coef, value, gradient, value, 1.0, 0, no, no)

    def going(lane: Lane) -> Array:
        return (lane.waited < descent.patience) & ~lane.arrived & ~lane.diverged

    def epoch(order: Array, lane: Lane, counts: Array, y: Array | None) -> Lane:
        whole = own(counts, y)

        def step(index: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
            coef, state = carry
            batch, filled = whole, jnp.ones(())
            if batch_size < size:
                places = index * batch_size + jnp.arange(batch_size)
                batch = whole.subset(order[jnp.minimum(places, size - 1)])
                # A short last batch takes a short step, so that every row counts the same.
                counts = jnp.where(places < descent.n_rows, batch.counts, 0)
                total = whole.total * batch_size / descent.n_rows
                batch = replace(batch, counts=counts, total=total)
                filled = jnp.minimum(descent.n_rows / batch_size - index, 1)
            value, gradient = measure(batch, coef)
            if descent.variance_reduced:
                gradient += filled * lane.best_gradient - measure(batch, lane.best)[1]
            gradient *= descent.gain
            extras = {"value": descent.gain * value, "grad": gradient}
            update, state = optimizer.update(
                gradient,
                state,
                coef,
                value_fn=lambda c: descent.gain * measure(batch, c)[0],
                **extras,
            )
            return project(coef + lane.factor * update, eye, problem.relations, active_set), state

        n_steps = -(-descent.n_rows // batch_size)
        coef, state = lax.fori_loop(0, n_steps, step, (lane.coef, lane.optimizer_state))
        value, gradient = measure(whole, coef)
        improved = value < lane.best_value
        diverged = ~jnp.isfinite(value)
        if descent.variance_reduced:
            # Rounding hides a small fall in value, but the slopes at both ends show it.
            level = value <= lane.best_value + 1e-6 * jnp.abs(lane.best_value)
            improved |= level & ((gradient + lane.best_gradient) @ (coef - lane.best) < 0)
            coef, state = choose(improved, lambda: (coef, state), lambda: (lane.best, lane[1]))
            diverged = jnp.asarray(False)
        now = lane._replace(coef=coef, optimizer_state=state, value=value, diverged=diverged)
        best = {"best": coef, "best_value": value, "best_gradient": gradient}
        new = choose(
            improved,
            lambda: now._replace(**best, factor=1.0, waited=0, arrived=arrived(coef, gradient)),
            lambda: now._replace(factor=lane.factor * descent.decay, waited=lane.waited + 1),
        )
        return choose(going(lane), lambda: new, lambda: lane)

    def all_lanes(run: Run) -> Run:
        stream = draws.word(descent.stream, run.epochs.astype(jnp.uint64))
        order = draws.shuffle(stream, descent.n_rows, size) if batch_size < size else None
        lanes = jax.vmap(functools.partial(epoch, order))(run.lanes, counts, y)
        return Run(
            lanes, run.epochs + 1, run.history.at[run.epochs].set(lanes.value[0], mode="drop")
        )

    first = Run(jax.vmap(begin)(counts, y), jnp.asarray(0), jnp.zeros(descent.history_size))
    return lax.while_loop(
        lambda run: jnp.any(going(run.lanes)) & (run.epochs < descent.max_epochs), all_lanes, first
    )
