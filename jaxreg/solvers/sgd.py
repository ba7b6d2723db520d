"""Fits by SGD: runs the compiled epochs in rounds, and keeps the best point."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.backend import padded_size
from jaxreg.errors import ConvergenceError
from jaxreg.objective.problem import Problem
from jaxreg.solvers.sgd_course import Course, plan_course
from jaxreg.solvers.sgd_loop import descend
from jaxreg.solvers.sgd_options import SGD

ROUND = 20
"""With an automatic rate, the scaling is renewed after this many epochs."""

_descend = jax.jit(descend)


class Trace(NamedTuple):
    coef: np.ndarray
    gradient: np.ndarray
    history: np.ndarray
    course: Course
    """Of the last round."""


def run_sgd(
    problem: Problem, options: SGD, start: np.ndarray, raw: np.ndarray, device: jax.Device
) -> Trace:
    """Descend from `start`. `raw` maps the user's coefficients to the working ones."""
    size = padded_size(len(problem.y))
    history: list[np.ndarray] = []
    left = options.max_epochs
    while True:
        # Some of the rows may miss an outlier. Only a descent that can recover takes that risk,
        # and it is planned again from all the rows as soon as it falters.
        quick = options.automatic and options.scale and not history and bool(problem.thinned)
        course = plan_course(problem, options, start, raw, quick)
        renewed = course.descent.variance_reduced and options.scale
        descent = dataclasses.replace(
            course.descent,
            max_epochs=min(left, ROUND) if renewed else left,
            patience=1 if quick and renewed else options.patience,
        )
        local = problem.recentred(course.origin, course.basis, size, course.dtype)
        run = _descend(*jax.device_put((local, descent, local.counts[None]), device))
        lane, epochs, values = jax.device_get(run)
        history.append(values[:epochs])
        left -= int(epochs)
        stuck = not np.any(lane.best[0] != descent.start)
        # It blew up, or every epoch was worse than the start by more than noise could explain.
        if lane.diverged[0] or (
            stuck and not renewed and _far_above(history[-1], lane.best_value[0])
        ):
            rate = "its schedule" if descent.schedule else f"{float(descent.rate):g}"
            raise ConvergenceError(
                f"SGD diverged in epoch {options.max_epochs - left}: the learning rate "
                f"({'that of the optimizer' if options.is_built else rate}) is too high. Lower "
                "learning_rate, or leave it out"
                + ("." if options.scale else ", or let jaxreg scale the columns (scale=True).")
            )
        start = course.origin + course.basis @ lane.best[0]
        if not renewed or lane.arrived[0] or left <= 0 or (stuck and len(history) > 1):
            gradient = np.linalg.solve(course.basis.T, lane.best_gradient[0])
            return Trace(start, gradient, np.concatenate(history), course)


def course_for_replicates(trace: Trace) -> Course:
    """The fit's own course from its cold start, since a warm one would shrink the errors.

    Variance-reduced descents run to the optimum from any start, so they may use the last round's.
    """
    return trace.course._replace(descent=dataclasses.replace(trace.course.descent, history_size=1))


def _far_above(values: np.ndarray, best: float) -> bool:
    return bool(values.min() > best + 10 * abs(best))
