"""Plans a descent: the scaling, the batch and the rate."""

from typing import NamedTuple

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.box_qp import active_set
from jaxreg.core.descent import Descent
from jaxreg.core.problem import Problem
from jaxreg.core.smoothing import first_width
from jaxreg.core.step import QuadraticModel, newton_step, project
from jaxreg.linalg.blocks import evenly
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import own, trace
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import Curvature, factorize, whitening
from jaxreg.linalg.design import Design
from jaxreg.linalg.matrices import dense
from jaxreg.runtime import draws
from jaxreg.runtime.backend import padded_size
from jaxreg.strategy.pilot import ever_thinner, is_representative
from jaxreg.strategy.precision import working_type
from jaxreg.strategy.sgd_options import SGD, optax_function

TOLERANCE = 1e-3
"""In standard errors: that of a descent with an automatic rate."""
CURVATURE_FLOOR = 1e-4
"""Of the mean curvature. It keeps a step from leaping where the loss is flat for now."""
STEPS_AN_EPOCH = 64
"""What the automatic batch aims at, between the sizes below."""
BATCH_SIZES = 8, 4096
NEIGHBOURS = 8
"""The largest automatic batch is drawn in groups of so many rows, since fetching single rows from
memory takes as long as the rest of a step. It still holds 512 independent draws."""
EPOCH_LENGTH = 8
"""An epoch of plain steps goes at most this many Newton steps far: more would only add noise."""
ADAPTIVE_RATE = 0.01
"""For optimisers such as Adam, whose step has the size of the rate. The optimum is about 1 away."""


class SGDPlan(NamedTuple):
    coordinates: Coordinates
    """From those of the descent to the working ones."""
    dtype: type
    descent: Descent
    dispersion: float

    def starts_at_end(self, problem: Problem, gradient: np.ndarray) -> bool:
        """Whether the origin, where this is the gradient, is within twice the tolerance."""
        gain, (origin, basis) = self.descent.gain, self.coordinates
        model = QuadraticModel(0.0, gradient, Curvature.of(gain * basis @ basis.T))
        multipliers = np.zeros(problem.n_relations)
        step = newton_step(model, origin, problem.relations, active_set, multipliers)
        return gain * step.decrement < 2**2 * self.descent.tolerance


class _Survey(NamedTuple):
    """The problem near a point, as some of its rows show it."""

    part: Problem
    eta: np.ndarray
    curvature: np.ndarray
    hessian: Bordered
    dispersion: float
    kinked: bool


def _survey(part: Problem, start: np.ndarray) -> _Survey:
    eta = part.eta(start)
    terms = part.terms(eta)
    if part.design.predictor_shape:
        # Far from the minimum their curvature is not positive, so its eigenvalues' sizes serve.
        values, vectors = np.linalg.eigh(terms.curvature)
        curvature = (vectors * np.abs(values)[:, None]) @ vectors.mT
        curvature += CURVATURE_FLOOR * np.diag(part.shares @ own(curvature))
        dispersion = float(derivatives.dispersion(part, terms))
        return _Survey(
            part, eta, curvature, derivatives.hessian(part, curvature), dispersion, False
        )
    kinked = not np.any(terms.curvature)
    if kinked:
        smoothed = derivatives.smooth(part, eta, first_width(part, eta)).curvature
        terms = terms._replace(curvature=np.full(len(eta), part.shares @ np.abs(smoothed)))
    # The floor is less for a row so far out, such as one with 999999 for a gap, that it would
    # outweigh all the others.
    curvature = np.abs(terms.curvature)
    floor = np.full(len(eta), CURVATURE_FLOOR * (part.shares @ curvature))
    if (flat := curvature < floor).any():
        floor[flat] /= np.maximum(1, _remoteness(part.design, flat) ** 2 / len(eta))
    curvature = curvature + floor
    dispersion = float(derivatives.dispersion(part, terms))
    return _Survey(part, eta, curvature, derivatives.hessian(part, curvature), dispersion, kinked)


def _remoteness(design: Design, rows: np.ndarray) -> np.ndarray:
    """The largest entry of each of these rows, over the typical non-zero one of its column."""
    probe = dense(design.take(evenly(design.n_rows)).matrix())
    typical = np.ma.median(np.ma.masked_equal(np.abs(probe), 0), axis=0).filled(np.inf)
    return dense((abs(design.take(rows).matrix()) * (1 / typical)).max(axis=1))


def _quick_survey(problem: Problem, part: Problem, start: np.ndarray) -> _Survey:
    """From the fewest rows that can stand for the others."""
    for some in ever_thinner(part):
        found = _survey(some, start)
        if not found.kinked and is_representative(some, factorize(found.hessian), found.curvature):
            return found
    return _survey(problem, start)


def plan_descent(
    problem: Problem,
    part: Problem | None,
    options: SGD,
    start: np.ndarray,
    terms: Coordinates,
    least_dispersion: float,
) -> SGDPlan:
    """Scale so that, at `start`, the Hessian is the identity and the optimum is about 1 away.

    Given the thinned rows as `part`, it looks at some of the rows only. `terms` leads from the
    working coefficients to the user's, in which a descent without scaling takes its steps.
    """
    survey = _survey(problem, start) if part is None else _quick_survey(problem, part, start)
    n, (part, eta, curvature, hessian, dispersion, kinked) = problem.n_rows, survey
    dispersion = max(dispersion, least_dispersion) or 1.0
    if options.scale:
        basis, gain = whitening(hessian) * np.sqrt(dispersion), 1 / dispersion
    else:
        basis, gain = terms.inverse_basis(), 1.0
    coordinates = Coordinates(start, basis)

    batch_size = n if options.batch_size in ("full", None) else options.batch_size
    neighbours = 1
    if not isinstance(batch_size, int):
        batch_size = int(np.clip(2 ** np.round(np.log2(n / STEPS_AN_EPOCH)), *BATCH_SIZES))
        if batch_size == BATCH_SIZES[1] and options.automatic and not kinked:
            neighbours = NEIGHBOURS
    steepest = gain * np.linalg.eigvalsh(basis.T @ (hessian @ basis))[-1]
    rate = options.learning_rate
    if rate is None:
        # One batch can be steeper than the whole by the curvature of its steepest row.
        norms = part.design.leverage(Curvature.of(basis @ basis.T))
        rows = gain * len(eta) * part.shares * trace(curvature, norms)
        rate = 1 / (steepest + (2 * neighbours * rows.max() / batch_size if batch_size < n else 0))
        longest = EPOCH_LENGTH * batch_size / n / steepest
        rate = min(rate, longest) if options.is_plain else ADAPTIVE_RATE

    automatic, p = options.automatic and not kinked, basis.shape[1]
    tolerance = TOLERANCE * automatic if options.tolerance is None else options.tolerance
    relations = problem.relations and problem.relations.in_coordinates(coordinates)
    optimizer = options.optimizer
    descent = Descent(
        start=project(np.zeros(p), Curvature.of(np.eye(p)), relations, active_set),
        n_rows=-(-n // neighbours) * neighbours,  # The padding has a count of 0.
        rate=0.0 if callable(rate) else float(rate),
        gain=gain,
        decay=options.decay,
        patience=options.patience,
        max_epochs=options.max_epochs,
        tolerance=tolerance**2 / problem.counts.sum() if options.scale else 0.0,
        stream=draws.streams(options.seed, np.zeros(1))[0],
        optimizer=optax_function(optimizer, "optimizer")
        if isinstance(optimizer, str)
        else optimizer,
        schedule=rate if callable(rate) else None,
        batch_size=batch_size if batch_size < n else padded_size(n),
        neighbours=neighbours,
        variance_reduced=automatic,
        # One size for all the usual limits, so that changing the limit compiles nothing.
        history_size=max(options.max_epochs, SGD.max_epochs),
    )
    dtype = working_type(part, eta) if automatic and options.scale else np.float64
    return SGDPlan(coordinates, dtype, descent, dispersion)
