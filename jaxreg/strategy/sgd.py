"""Fits by SGD: runs the compiled epochs in rounds, and keeps the best point."""

import time
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.core.descent import Descent, Lane, Run
from jaxreg.core.problem import Problem
from jaxreg.errors import ConvergenceError
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.runtime.backend import NO_TRITON, Array, padded_size
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.memory import send
from jaxreg.runtime.threads import stop_if_abandoned
from jaxreg.strategy.sgd_options import SGD
from jaxreg.strategy.sgd_plan import SGDPlan, plan_descent

ROUND = 20
"""With an automatic rate, the scaling is renewed after this many epochs."""
PERFECT = 1e-12
"""A fit that leaves less than this share of the first dispersion counts as leaving that much."""
FAR_ABOVE = 10
"""An objective this many times the start's above it is no noise, even from single rows."""
CALL_SECONDS = 0.2
"""Compiled code cannot be interrupted, so it returns to Python about this often."""

_run_epochs = jit(Descent.run, compiler_options=NO_TRITON)


class SGDRun(NamedTuple):
    coef: np.ndarray
    gradient: np.ndarray
    history: np.ndarray
    plan: SGDPlan
    """The last one made."""
    least_dispersion: float
    steady: bool
    """It was planned from some of the rows and never faltered, so they can stand for the rest."""


def descend(problem: Problem, descent: Descent, counts: Array, y: Array = None) -> Run:
    """Run each lane until it stops, on the device that holds the arguments."""
    run, epochs = jax.device_put(descent.blank(len(counts)), counts.sharding), 1
    while True:
        began = time.perf_counter()
        run = _run_epochs(descent, problem, run, np.int32(epochs), counts, y)
        if not run.going:
            return jax.device_get(run)
        stop_if_abandoned()
        # How the epochs are split into calls changes no result.
        speed_up = CALL_SECONDS / (time.perf_counter() - began)
        epochs = int(np.clip(epochs * speed_up, 1, 64 * epochs))


def run_sgd(
    problem: Problem,
    part: Problem | None,
    options: SGD,
    start: np.ndarray,
    terms: Coordinates,
    device: jax.Device,
) -> SGDRun:
    """Descend from `start`. `part` and `terms` are as for `plan_descent`."""
    # Some of the rows may miss an outlier. Only a descent that can recover takes that risk,
    # and it is planned again from all the rows as soon as it falters.
    quick = options.automatic and options.scale and part is not None
    plan = plan_descent(problem, part if quick else None, options, start, terms, 0.0)
    floor, renewed = PERFECT * plan.dispersion, plan.descent.variance_reduced and options.scale
    history, length = np.zeros(0), ROUND
    while True:
        left = options.max_epochs - len(history)
        descent = replace(
            plan.descent,
            max_epochs=min(left, length) if renewed else left,
            patience=1 if quick and renewed else options.patience,
        )
        lane, values = _round(problem, plan, descent, device)
        history = np.r_[history, values]
        stuck = not np.any(lane.best != plan.descent.start)
        far_above = values.min() > lane.best_value + FAR_ABOVE * abs(lane.best_value)
        if lane.diverged or (stuck and far_above and not renewed):
            raise _divergence(options, plan.descent, len(history))
        coef = plan.coordinates.outer_point(lane.best)
        gradient = plan.coordinates.outer_gradient(lane.best_gradient)
        if not renewed or len(values) >= left or (stuck and len(values) >= options.patience):
            break
        # Without a new best, the rate needs its whole patience to decay.
        length = options.patience if stuck and not quick else ROUND
        # A standard error here may be far smaller than it looked from the start of the round.
        quick = quick and bool(lane.arrived)
        plan = plan_descent(problem, part if quick else None, options, coef, terms, floor)
        if lane.arrived and plan.starts_at_end(problem, gradient):
            break
    return SGDRun(coef, gradient, history, plan, floor, quick and lane.waited == 0)


def _round(
    problem: Problem, plan: SGDPlan, descent: Descent, device: jax.Device
) -> tuple[Lane, np.ndarray]:
    """Where one round ends, and the objective after each of its epochs."""
    local = problem.for_device(plan.coordinates, padded_size(problem.n_rows), plan.dtype)
    run = descend(*send((local, descent, local.counts[None]), device))
    return jax.tree.map(lambda lanes: lanes[0], run.lanes), run.history[: run.epochs]


def _divergence(options: SGD, descent: Descent, epoch: int) -> ConvergenceError:
    rate = "its schedule" if descent.schedule else f"{float(descent.rate):g}"
    return ConvergenceError(
        f"SGD diverged in epoch {epoch}: the learning rate "
        f"({'that of the optimizer' if options.is_built else rate}) is too high. Lower "
        "learning_rate, or leave it out"
        + ("." if options.scale else ", or let jaxreg scale the columns (scale=True).")
    )
