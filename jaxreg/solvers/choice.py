"""Picks the method that suits a problem, refuses those that cannot work, and runs it."""

from dataclasses import replace
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxreg.errors import OptionError
from jaxreg.objective import derivatives
from jaxreg.objective.conditioning import Design
from jaxreg.objective.probing import Shape, check_derivatives, probe
from jaxreg.objective.problem import Problem
from jaxreg.solvers import linear
from jaxreg.solvers.alternation import alternate
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.cvxpy_qp import solve_qp
from jaxreg.solvers.direct import least_squares
from jaxreg.solvers.interior import interior, soften, to_vertex
from jaxreg.solvers.newton import Accuracy
from jaxreg.solvers.pilot import Pilot, piloted_newton, run_pilot
from jaxreg.solvers.result import Solution
from jaxreg.solvers.sgd import Trace, run_sgd
from jaxreg.solvers.sgd_options import SGD
from jaxreg.solvers.smoothing import first_width, smoothing
from jaxreg.solvers.start import starting_point
from jaxreg.solvers.step import QP, Model, plan, project

Method = Literal["direct", "newton", "interior", "smoothing"]
ACCURACY = 1e-6


class Request(NamedTuple):
    """What the caller asked for, and what it knows of the working coefficients."""

    solver: str | SGD
    start: np.ndarray | None
    design: Design
    device: jax.Device


class Outcome(NamedTuple):
    solution: Solution
    """The optimum, even if SGD was asked for."""
    method: Method
    shape: Shape
    least_dispersion: float
    descent: Trace | None = None
    pilot: Pilot | None = None
    """If set, it has shown that there is an optimum, and `solution` is only an estimate of it."""


def solve(problem: Problem, request: Request) -> Outcome:
    closed_form = problem.kernel.loss.is_squared and problem.relations is None
    if request.solver == "direct" and not closed_form:
        raise OptionError(
            'solver="direct" is for the squared loss without constraints or a lasso. '
            'Use solver="auto" or "newton".'
        )
    if closed_form and request.solver in ("auto", "direct"):
        floor = 1e-12 * problem.y[:: max(1, len(problem.y) // 50_000)].var()
        solution = least_squares(problem, problem.y, request.design.moments)
        return Outcome(solution, "direct", Shape(True, True, None), floor)
    loss = problem.kernel.loss
    plain = loss.density is not None and loss.link != "inverse"
    shape = Shape(True, True, None) if plain else probe(problem)
    start = request.start
    if start is None:
        start = starting_point(problem, shape, request.design.constant)
    if isinstance(request.solver, SGD):
        return _by_sgd(problem, request, request.solver, shape, start)
    return _exactly(problem, shape, start)


def solve_from(problem: Problem, known: Outcome, start: np.ndarray) -> Outcome:
    """Solve a problem with the same rows and loss as one that is `known`, from a nearby point."""
    outcome = _exactly(problem, known.shape, start)
    return outcome._replace(least_dispersion=max(outcome.least_dispersion, known.least_dispersion))


def _accuracy(problem: Problem, start: np.ndarray, errors: float) -> Accuracy:
    part = problem.thinned or problem
    floor = 1e-6 * derivatives.dispersion(part, part.terms(part.eta(start)))
    return Accuracy(errors, floor if np.isfinite(floor) and not problem.kernel.update else 0.0)


def _exactly(problem: Problem, shape: Shape, start: np.ndarray) -> Outcome:
    relations, multipliers = problem.relations, np.zeros(problem.n_relations)
    constrained = relations is not None and not np.isfinite(relations.high).all()
    qp: QP = solve_qp if constrained else active_set
    if shape.hinge is not None:
        metric = linear.inverse(problem.gram(problem.shares))
        soft = replace(problem, relations=soften(relations, metric, max(map(abs, shape.hinge))))
        solution = to_vertex(problem, interior(soft, shape.hinge, start))
        return Outcome(solution, "interior", shape, 0.0)
    if constrained:
        metric = linear.inverse(derivatives.hessian(problem.thinned or problem, 1.0), 1e-7)
        start = project(start, metric, relations, active_set)
    if problem.kernel.loss.arguments is None:
        check_derivatives(problem, problem.eta(start))
    accuracy = _accuracy(problem, start, ACCURACY)

    def by_newton(problem: Problem, last: Solution) -> Solution:
        return piloted_newton(problem, last.coef, last.multipliers, qp, accuracy)

    def by_smoothing(problem: Problem, last: Solution) -> Solution:
        width = first_width(problem, problem.eta(last.coef))
        return smoothing(problem, last.coef, last.multipliers, qp, width, shape.convex)

    first = Solution(start, multipliers, True, 0, problem.settings)
    solution = alternate(by_newton, problem, first, 1e-11)
    if solution.converged or problem.kernel.loss.exponential_family or problem.firth is not None:
        return Outcome(solution, "newton", shape, accuracy.least_dispersion)
    rough = alternate(by_smoothing, problem, first if shape.convex else solution, 1e-8)
    if not rough.converged:
        for shift in (0, -1, 1):
            check_derivatives(problem, problem.eta(solution.coef) + shift)
        return Outcome(solution, "newton", shape, accuracy.least_dispersion)
    return Outcome(rough, "smoothing", shape, accuracy.least_dispersion)


def _by_sgd(
    problem: Problem, request: Request, options: SGD, shape: Shape, start: np.ndarray
) -> Outcome:
    if problem.lasso or problem.firth is not None:
        what = "the exact zeros of a lasso" if problem.lasso else "Firth's correction"
        raise OptionError(f'SGD cannot give {what}. Use solver="auto" or "newton".')
    if problem.relations is not None and not options.is_plain:
        raise OptionError(
            'Under constraints only plain steps reach the optimum. Use optimizer="sgd", or '
            'solver="newton".'
        )
    if problem.kernel.update is not None:
        problem = replace(problem, settings=_exactly(problem, shape, start).solution.settings)
    if request.start is None and not options.scale:
        start = np.zeros_like(start)
    if problem.kernel.loss.arguments is None:
        check_derivatives(problem, problem.eta(start))
    raw = np.linalg.pinv(request.design.basis[~request.design.redundant], 0)
    trace = run_sgd(problem, options, start, raw, request.device)
    # The optimum says how far SGD stopped from it, and whether there is one at all.
    optimum = _one_step_on(problem, shape, trace) or _exactly(problem, shape, trace.coef)
    floor = max(optimum.least_dispersion, trace.least_dispersion)
    return optimum._replace(descent=trace, least_dispersion=floor)


def _one_step_on(problem: Problem, shape: Shape, trace: Trace) -> Outcome | None:
    """The optimum to a few percent of the way, with no further pass over many rows."""
    simple = problem.kernel.update is None and shape.hinge is None
    if not (trace.steady and simple):
        return None
    # So close to its minimum, a pilot that is separated has lost its curvature, and is refused.
    accuracy, start = _accuracy(problem, trace.coef, 1e-3), trace.coef
    pilot = run_pilot(problem, start, np.zeros(problem.n_relations), active_set, accuracy)
    if pilot is None:
        return None
    model = Model(0.0, trace.gradient, pilot.inverse)
    step = plan(model, start, problem.relations, active_set, pilot.solution.multipliers)
    solution = pilot.solution._replace(coef=start + step.direction, multipliers=step.multipliers)
    return Outcome(solution, "newton", shape, accuracy.least_dispersion, pilot=pilot)
