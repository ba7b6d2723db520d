"""Plans a descent: the scaling, the batch and the rate."""

from typing import NamedTuple

import numpy as np

from jaxreg import draws
from jaxreg.backend import padded_size
from jaxreg.objective import derivatives
from jaxreg.objective.precision import working_type
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.pilot import is_representative
from jaxreg.solvers.sgd_loop import Descent
from jaxreg.solvers.sgd_options import SGD
from jaxreg.solvers.smoothing import first_width
from jaxreg.solvers.step import Model, plan, project

TOLERANCE = 1e-3


class Course(NamedTuple):
    """How a descent is run: in `u`, where `coef = origin + basis @ u`."""

    origin: np.ndarray
    basis: np.ndarray
    dtype: type
    descent: Descent
    dispersion: float

    def is_at_end(self, problem: Problem, gradient: np.ndarray) -> bool:
        """Whether the origin, where this is the gradient, is within twice the tolerance."""
        gain, multipliers = self.descent.gain, np.zeros(problem.n_relations)
        model = Model(0.0, gradient, gain * self.basis @ self.basis.T)
        step = plan(model, self.origin, problem.relations, active_set, multipliers)
        return gain * step.decrement < 4 * self.descent.tolerance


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
    # The floor keeps a step from leaping where the loss is flat for now. It is less for a row so
    # far out, such as one with 999999 for a gap, that it would outweigh all the others.
    curvature = np.abs(terms.curvature)
    floor = np.full(len(eta), 1e-4 * (part.shares @ curvature))
    if (flat := curvature < floor).any():
        floor[flat] /= np.maximum(1, part.remoteness(flat) ** 2 / len(eta))
    curvature = curvature + floor
    dispersion = float(derivatives.dispersion(part, terms))
    return _Survey(part, eta, curvature, derivatives.hessian(part, curvature), dispersion, kinked)


def _quick_survey(problem: Problem, start: np.ndarray) -> _Survey:
    """From the fewest rows that can stand for the others."""
    parts = [problem]
    while (thinner := parts[0].thinned) is not None:
        parts.insert(0, thinner)
    for part in parts[:-1]:
        found = _survey(part, start)
        inverse = linear.inverse(found.hessian)
        if not found.kinked and is_representative(part, inverse, found.curvature):
            return found
    return _survey(problem, start)


def plan_course(
    problem: Problem,
    options: SGD,
    start: np.ndarray,
    raw: np.ndarray,
    quick: bool,
    least_dispersion: float,
) -> Course:
    """Scale so that, at `start`, the Hessian is the identity and the optimum is about 1 away.

    A `quick` plan looks at some of the rows only.
    """
    survey = (_quick_survey if quick else _survey)(problem, start)
    n = len(problem.y)
    part, eta, curvature, hessian, dispersion, kinked = survey
    dispersion = max(dispersion, least_dispersion) or 1.0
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
    local = problem.relations and problem.relations.recentred(start, basis)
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
    return Course(start, basis, dtype, descent, dispersion)
