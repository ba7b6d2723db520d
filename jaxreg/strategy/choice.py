"""Picks the solver that suits a problem, refuses those that cannot work, and runs it."""

from dataclasses import replace
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.box_qp import active_set
from jaxreg.core.direct import REFINED_ROWS, LeastSquares
from jaxreg.core.feasible import feasible_start
from jaxreg.core.interior import InteriorPoint, soften
from jaxreg.core.minimize import Solver, minimize
from jaxreg.core.newton import Accuracy, Newton
from jaxreg.core.problem import Problem
from jaxreg.core.smoothing import Smoothing, first_width
from jaxreg.core.solution import Solution, Status
from jaxreg.core.step import QP, QuadraticModel, newton_step
from jaxreg.errors import LossError, OptionError
from jaxreg.linalg.blocks import evenly
from jaxreg.linalg.curvature import Curvature, factorize
from jaxreg.strategy.conditioning import WorkingDesign
from jaxreg.strategy.cvxpy_qp import solve_qp
from jaxreg.strategy.noise import out_of_the_noise
from jaxreg.strategy.pilot import Pilot, Piloted, ever_thinner, run_pilot, thinned
from jaxreg.strategy.probing import LossShape, check_derivatives, probe
from jaxreg.strategy.sgd import SGDRun, run_sgd
from jaxreg.strategy.sgd_options import SGD
from jaxreg.strategy.start import starting_point
from jaxreg.strategy.vertex import to_vertex

Method = Literal["direct", "newton", "interior", "smoothing"]
ACCURACY = 1e-6
"""In standard errors: what a fit promises."""
PILOT_ACCURACY = 1e-3
"""So close to its minimum, a pilot that is separated has lost its curvature, and is refused."""
PERFECT_FIT = 1e-6
"""A fit that leaves less than this share of the start's dispersion counts as leaving that much."""
NEARBY_ITERATIONS = 4
"""If a given curvature needs more steps than this, a new Hessian is the quicker way."""
SETTINGS_TOLERANCE, KINKED_SETTINGS_TOLERANCE = 1e-11, 1e-8
"""Each is about ten times the relative error that its solver leaves in the residuals."""
RUNAWAY = 1e6
"""A loss that falls below zero by so many times its first size, and goes on, has no minimum."""


class Request(NamedTuple):
    """What the caller asked for, and what it knows of the working coefficients."""

    solver: str | SGD
    start: np.ndarray | None
    working: WorkingDesign
    device: jax.Device


class Minimum(NamedTuple):
    """A solution, with how it was found."""

    solution: Solution
    method: Method
    """The exact one, which after SGD found the `optimum`."""
    shape: LossShape
    least_dispersion: float
    sgd: SGDRun | None = None
    optimum: Solution | None = None
    """Set if SGD gave the solution, which may have stopped short of this."""
    pilot: Pilot | None = None
    """If set, it has shown that there is an optimum, and `optimum` is only an estimate of it."""
    by_search: bool = False
    """Whether `valleys.py` found it, below the minimum that the usual start leads to."""


def find_minimum(problem: Problem, request: Request) -> Minimum:
    closed_form = problem.kernel.loss.squared and problem.relations is None
    if request.solver == "direct" and not closed_form:
        raise OptionError(
            'solver="direct" is for the squared loss without constraints or a lasso. '
            'Use solver="auto" or "newton".'
        )
    if closed_form and request.solver in ("auto", "direct"):
        floor = PERFECT_FIT**2 * problem.y[evenly(problem.n_rows, 50_000)].var()
        start = problem.start_at(np.zeros(problem.n_coef))
        solution = minimize(problem, LeastSquares(request.working.moments), start)
        return Minimum(solution, "direct", LossShape(), floor)
    shape, coef, part = probe(problem), request.start, thinned(problem)
    if coef is None:
        coef = starting_point(problem, shape, request.working.constant)
    elif not isinstance(request.solver, SGD):
        return _from_given(problem, part, shape, coef, request.working.constant)
    if isinstance(request.solver, SGD):
        return _by_sgd(problem, part, request, request.solver, shape, coef)
    return _exactly(problem, part, shape, coef)


def _from_given(
    problem: Problem,
    part: Problem | None,
    shape: LossShape,
    given: np.ndarray,
    constant: np.ndarray | None,
) -> Minimum:
    """The scale of the loss is taken from the start, so a poor one would stop the solver early."""
    try:
        usual = starting_point(problem, shape, constant)
    except LossError:
        return _exactly(problem, part, shape, given)
    if derivatives.objective(problem, given) <= derivatives.objective(problem, usual):
        return _exactly(problem, part, shape, given)
    # With several minima, the start says which is wanted.
    return _exactly(problem, part, shape, usual if shape.convex else given, scaled_at=usual)


def minimum_near(problem: Problem, known: Minimum, start: np.ndarray) -> Minimum:
    """Solve a problem with the same rows and loss as one that is `known`, from a nearby point."""
    found = _exactly(problem, thinned(problem), known.shape, start)
    return found._replace(least_dispersion=max(found.least_dispersion, known.least_dispersion))


class Nearby(NamedTuple):
    """A start that is close to the minimum."""

    coef: np.ndarray
    curvature: Curvature | None = None
    """Close to that at the minimum, too."""
    errors: float = ACCURACY
    """How close to the minimum is close enough, in standard errors."""


def minimum_again(
    problem: Problem, known: Minimum, near: Nearby, working: WorkingDesign
) -> Minimum:
    """As `minimum_near`, for a problem that differs in its penalties or relations alone."""
    start, is_plain = problem.start_at(near.coef), problem.relations is None
    if is_plain and problem.kernel.loss.squared:
        solution = minimize(problem, LeastSquares(working.moments), start)
        return known._replace(solution=solution, method="direct")
    if is_plain and near.curvature is not None and problem.kernel.estimate is None:
        accuracy = Accuracy(near.errors, known.least_dispersion)
        newton = Newton(accuracy, near.curvature, max_iterations=NEARBY_ITERATIONS)
        if (solution := newton.minimize(problem, start)).converged:
            return known._replace(solution=solution)
    return minimum_near(problem, known, near.coef)


def _newton(problem: Problem, start: np.ndarray, errors: float, shape: LossShape, qp: QP) -> Newton:
    floor = PERFECT_FIT * derivatives.dispersion(problem, problem.terms(problem.eta(start)))
    usable = np.isfinite(floor) and problem.kernel.estimate is None
    loss, accuracy = problem.kernel.loss, Accuracy(errors, floor if usable else 0.0)
    if loss.has_several and loss.likelihood:
        # A likelihood has a known scale, which a poor start would overstate by far.
        accuracy = Accuracy(errors, PERFECT_FIT)
    # On few rows, a new Hessian costs next to nothing and leaves the last step exact.
    smooth = loss.exponential_family or (loss.has_several and problem.n_rows >= REFINED_ROWS)
    return Newton(
        accuracy, qp=qp, convex=shape.convex, smooth=smooth, keeps_curvature=loss.has_several
    )


class _SmoothingFromHere(NamedTuple):
    """A solver that takes its first width from where it starts."""

    convex: bool
    qp: QP

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        width = first_width(problem, problem.eta(start.coef))
        return Smoothing(width, self.convex, self.qp).minimize(problem, start)


def _has_run_away(problem: Problem, start: np.ndarray, end: np.ndarray) -> bool:
    """Down a loss with no minimum, the tolerance grows with the slopes until any step meets it."""
    first, last, beyond = (derivatives.objective(problem, x) for x in (start, end, 1.01 * end))
    return bool(last < -RUNAWAY * abs(first) and not beyond >= last)


def _exactly(
    problem: Problem,
    part: Problem | None,
    shape: LossShape,
    coef: np.ndarray,
    scaled_at: np.ndarray | None = None,
) -> Minimum:
    relations, loss = problem.relations, problem.kernel.loss
    constrained = relations is not None and relations.n_constraints > 0
    qp: QP = solve_qp if constrained else active_set
    if shape.hinge is not None:
        gram = factorize(problem.design.gram(problem.shares))
        soft = replace(problem, relations=soften(relations, gram, max(map(abs, shape.hinge))))
        solution = InteriorPoint(shape.hinge).minimize(soft, problem.start_at(coef))
        return Minimum(to_vertex(problem, solution), "interior", shape, 0.0)
    if constrained:
        coef = feasible_start(problem, part or problem, coef)
    if not loss.regular:
        checked = part if part and loss.has_several else problem
        check_derivatives(checked, checked.eta(coef))
    newton = _newton(part or problem, coef if scaled_at is None else scaled_at, ACCURACY, shape, qp)
    start = problem.start_at(coef)
    solver: Solver = newton if part is None else Piloted(newton, part)
    solution = minimize(problem, solver, start, SETTINGS_TOLERANCE)
    solution = out_of_the_noise(problem, newton, start, solution)
    found = Minimum(solution, "newton", shape, newton.accuracy.least_dispersion)
    if solution.converged or loss.exponential_family or loss.has_several:
        return found
    smoothing, start = _SmoothingFromHere(shape.convex, qp), start if shape.convex else solution
    rough = minimize(problem, smoothing, start, KINKED_SETTINGS_TOLERANCE)
    if rough.converged and not shape.convex and _has_run_away(problem, coef, rough.coef):
        return found._replace(solution=rough._replace(status=np.int32(Status.ITERATION_LIMIT)))
    if rough.converged:
        return found._replace(solution=rough, method="smoothing")
    for shift in (0, -1, 1):
        check_derivatives(problem, problem.eta(solution.coef) + shift)
    return found


def _by_sgd(
    problem: Problem,
    part: Problem | None,
    request: Request,
    options: SGD,
    shape: LossShape,
    start: np.ndarray,
) -> Minimum:
    if problem.has_lasso or problem.penalty_reads_rows:
        what = "the exact zeros of a lasso" if problem.has_lasso else "Firth's correction"
        raise OptionError(f'SGD cannot give {what}. Use solver="auto" or "newton".')
    if problem.relations is not None and not options.is_plain:
        raise OptionError(
            'Under constraints only plain steps reach the optimum. Use optimizer="sgd", or '
            'solver="newton".'
        )
    if problem.kernel.estimate is not None:
        settings = _exactly(problem, part, shape, start).solution.settings
        problem, part = (
            replace(problem, settings=settings),
            part and replace(part, settings=settings),
        )
    if request.start is None and not (options.scale or problem.kernel.loss.has_several):
        start = np.zeros_like(start)
    if not problem.kernel.loss.regular:
        check_derivatives(problem, problem.eta(start))
    run = run_sgd(problem, part, options, start, request.working.coordinates, request.device)
    # The optimum says how far SGD stopped from it, and whether there is one at all.
    found = _one_step_on(problem, part, shape, run) or _exactly(problem, part, shape, run.coef)
    return found._replace(
        solution=found.solution._replace(coef=run.coef),
        least_dispersion=max(found.least_dispersion, run.least_dispersion),
        sgd=run,
        optimum=found.solution,
    )


def _one_step_on(
    problem: Problem, part: Problem | None, shape: LossShape, run: SGDRun
) -> Minimum | None:
    """The optimum to a few percent of the way, with no further pass over many rows."""
    simple = problem.kernel.estimate is None and shape.hinge is None
    simple &= not problem.kernel.loss.has_several
    if part is None or not (run.steady and simple):
        return None
    for some in ever_thinner(part):
        newton = _newton(some, run.coef, PILOT_ACCURACY, shape, active_set)
        if (pilot := run_pilot(some, newton, some.start_at(run.coef))) is not None:
            break
    else:
        return None
    model = QuadraticModel(0.0, run.gradient, pilot.curvature)
    step = newton_step(model, run.coef, problem.relations, active_set, pilot.solution.multipliers)
    solution = pilot.solution._replace(coef=run.coef + step.direction, multipliers=step.multipliers)
    return Minimum(solution, "newton", shape, newton.accuracy.least_dispersion, pilot=pilot)
