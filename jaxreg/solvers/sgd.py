"""Fits by SGD: chooses the scaling, the batch and the rate, and runs the compiled epochs."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxreg import draws
from jaxreg.backend import padded_size
from jaxreg.errors import ConvergenceError
from jaxreg.objective import derivatives
from jaxreg.objective.precision import working_type
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.pilot import is_representative
from jaxreg.solvers.sgd_loop import Descent, descend
from jaxreg.solvers.sgd_options import SGD
from jaxreg.solvers.smoothing import first_width
from jaxreg.solvers.step import project

TOLERANCE = 1e-3
ROUND = 20
"""With an automatic rate, the scaling is renewed after this many epochs."""

_descend = jax.jit(descend)


class Course(NamedTuple):
    """How a descent is run: in `u`, where `coef = origin + basis @ u`."""

    origin: np.ndarray
    basis: np.ndarray
    dtype: type
    descent: Descent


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
        survey = (_quick_survey if quick else _survey)(problem, start)
        course = plan_course(problem, options, start, raw, survey)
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


class _Survey(NamedTuple):
    """The problem near a point, as some of its rows show it."""

    part: Problem
    eta: np.ndarray
    curvature: np.ndarray
    hessian: np.ndarray
    dispersion: float
    kinked: bool


def _survey(part: Problem, start: np.ndarray) -> _Survey:
    eta = part.eta(start)
    terms = part.terms(eta)
    kinked = not np.any(terms.curvature)
    if kinked:
        smoothed = derivatives.smooth(part, eta, first_width(part, eta)).curvature
        terms = terms._replace(curvature=np.full(len(eta), part.shares @ np.abs(smoothed)))
    # The floor keeps a step from leaping where the loss is flat for now.
    curvature = np.abs(terms.curvature) + 1e-4 * (part.shares @ np.abs(terms.curvature))
    dispersion = float(derivatives.dispersion(part, terms)) or 1.0
    return _Survey(part, eta, curvature, derivatives.hessian(part, curvature), dispersion, kinked)


def _quick_survey(problem: Problem, start: np.ndarray) -> _Survey:
    """From the fewest rows that can stand for the others."""
    if (part := problem.thinned) is not None:
        found = _quick_survey(part, start)
        inverse = linear.inverse(found.hessian)
        if not found.kinked and is_representative(found.part, inverse, found.curvature):
            return found
    return _survey(problem, start)


def plan_course(
    problem: Problem, options: SGD, start: np.ndarray, raw: np.ndarray, survey: _Survey
) -> Course:
    """Scale so that, at `start`, the Hessian is the identity and the optimum is about 1 away."""
    n = len(problem.y)
    part, eta, curvature, hessian, dispersion, kinked = survey
    if options.scale:
        basis, gain = linear.inverse_root(hessian) * np.sqrt(dispersion), 1 / dispersion
    else:
        basis, gain = raw, 1.0

    batch_size = n if options.batch_size in ("full", None) else options.batch_size
    if not isinstance(batch_size, int):
        batch_size = int(np.clip(2 ** np.round(np.log2(n / 64)), 8, 4096))
    steepest = gain * np.linalg.eigvalsh(basis.T @ hessian @ basis)[-1]
    rate = options.learning_rate
    if rate is None:
        # One batch can be steeper than the whole by the curvature of its steepest row.
        rows = gain * len(eta) * part.shares * curvature * part.row_norms(basis @ basis.T)
        rate = 1 / (steepest + (2 * rows.max() / batch_size if batch_size < n else 0))
        rate = min(rate, 8 * batch_size / n / steepest) if options.is_plain else 0.01

    automatic = options.automatic and not kinked
    tolerance = TOLERANCE * automatic if options.tolerance is None else options.tolerance
    local = problem.relations and problem.relations._replace(
        A=problem.relations.A @ basis, b=problem.relations.b - problem.relations.A @ start
    )
    descent = Descent(
        start=project(np.zeros(basis.shape[1]), np.eye(basis.shape[1]), local, active_set),
        n_rows=n,
        rate=0.0 if callable(rate) else float(rate),
        gain=gain,
        decay=options.decay,
        patience=options.patience,
        max_epochs=options.max_epochs,
        tolerance=tolerance**2 / problem.counts.sum() if options.scale else 0.0,
        stream=draws.streams(options.seed, np.zeros(1))[0],
        optimizer=options.optimizer,
        schedule=rate if callable(rate) else None,
        batch_size=batch_size if batch_size < n else padded_size(n),
        variance_reduced=automatic,
        history_size=max(options.max_epochs, SGD.max_epochs),
    )
    dtype = working_type(part, eta) if automatic and options.scale else np.float64
    return Course(start, basis, dtype, descent)
