"""Fits by SGD: runs the compiled epochs in rounds, and keeps the best point."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.backend import padded_size
from jaxreg.errors import ConvergenceError
from jaxreg.objective.problem import Problem
from jaxreg.solvers.sgd_course import Course, plan_course
from jaxreg.solvers.sgd_loop import Descent, Lane, descend
from jaxreg.solvers.sgd_options import SGD

ROUND = 20
"""With an automatic rate, the scaling is renewed after this many epochs."""
PERFECT = 1e-12
"""A fit that leaves less than this share of the first dispersion counts as leaving that much."""

_descend = jax.jit(descend)


class Trace(NamedTuple):
    coef: np.ndarray
    gradient: np.ndarray
    history: np.ndarray
    course: Course
    """The last one planned."""
    least_dispersion: float
    steady: bool
    """It was planned from some of the rows and never faltered, so they can stand for the rest."""


def run_sgd(
    problem: Problem, options: SGD, start: np.ndarray, raw: np.ndarray, device: jax.Device
) -> Trace:
    """Descend from `start`. `raw` maps the user's coefficients to the working ones."""
    # Some of the rows may miss an outlier. Only a descent that can recover takes that risk,
    # and it is planned again from all the rows as soon as it falters.
    quick = options.automatic and options.scale and problem.thinned is not None
    course = plan_course(problem, options, start, raw, quick, 0.0)
    floor, renewed = PERFECT * course.dispersion, course.descent.variance_reduced and options.scale
    history, length = np.zeros(0), ROUND
    while True:
        left = options.max_epochs - len(history)
        descent = dataclasses.replace(
            course.descent,
            max_epochs=min(left, length) if renewed else left,
            patience=1 if quick and renewed else options.patience,
        )
        lane, values = _run(problem, course, descent, device)
        history = np.r_[history, values]
        stuck = not np.any(lane.best != course.descent.start)
        # It blew up, or every epoch was worse than the start by more than noise could explain.
        far_above = values.min() > lane.best_value + 10 * abs(lane.best_value)
        if lane.diverged or (stuck and far_above and not renewed):
            raise _divergence(options, course.descent, len(history))
        coef = course.origin + course.basis @ lane.best
        gradient = np.linalg.solve(course.basis.T, lane.best_gradient)
        if not renewed or len(values) >= left or (stuck and len(values) >= options.patience):
            break
        # Without a new best, the rate needs its whole patience to decay.
        length = options.patience if stuck and not quick else ROUND
        # A standard error here may be far smaller than it looked from the start of the round.
        quick = quick and bool(lane.arrived)
        course = plan_course(problem, options, coef, raw, quick, floor)
        if lane.arrived and course.is_at_end(problem, gradient):
            break
    return Trace(coef, gradient, history, course, floor, quick and lane.waited == 0)


def _run(
    problem: Problem, course: Course, descent: Descent, device: jax.Device
) -> tuple[Lane, np.ndarray]:
    """Where one round ends, and the objective after each of its epochs."""
    size = padded_size(len(problem.y))
    local = problem.recentred(course.origin, course.basis, size, course.dtype)
    run = jax.device_get(_descend(*jax.device_put((local, descent, local.counts[None]), device)))
    return jax.tree.map(lambda lanes: lanes[0], run.lanes), run.history[: run.epochs]


def _divergence(options: SGD, descent: Descent, epoch: int) -> ConvergenceError:
    rate = "its schedule" if descent.schedule else f"{float(descent.rate):g}"
    return ConvergenceError(
        f"SGD diverged in epoch {epoch}: the learning rate "
        f"({'that of the optimizer' if options.is_built else rate}) is too high. Lower "
        "learning_rate, or leave it out"
        + ("." if options.scale else ", or let jaxreg scale the columns (scale=True).")
    )


def course_for_replicates(trace: Trace) -> Course:
    """The fit's own course from its cold start, since a warm one would shrink the errors.

    Variance-reduced descents run to the optimum from any start, so they may use the last one.
    """
    return trace.course._replace(descent=dataclasses.replace(trace.course.descent, history_size=1))
