"""Solves a specified model, or says in the user's own names why it has no estimate."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.core.solution import Status
from jaxreg.errors import ConvergenceError, SeparationError, listing, warn
from jaxreg.inference.at_minimum import Chosen
from jaxreg.inference.directions import ORTHOGONAL
from jaxreg.inference.separation import SeparatedLevel, Separation, find_separation
from jaxreg.inference.shortfall import at_optimum, shortfall
from jaxreg.inference.solved import SolvedProblem
from jaxreg.losses import Loss
from jaxreg.model import unbounded
from jaxreg.model.specification import Specification
from jaxreg.model.strengths import choose, first_alphas
from jaxreg.penalties import Penalty
from jaxreg.strategy.choice import Minimum, Nearby, Request, find_minimum, minimum_again
from jaxreg.strategy.sgd_options import SGD
from jaxreg.strategy.valleys import lower_minima

SLIGHT_MOVE = 1e-4
"""A cosine this small is error in a direction that was found among thousands of effects."""


class Solved(NamedTuple):
    solved: SolvedProblem
    distance: float | None
    """After SGD, how many standard errors from the optimum it stopped."""
    spec: Specification
    """With any parameters that ran to a limit held there."""


def solve_model(
    spec: Specification,
    penalty: Penalty,
    device: jax.Device,
    solver: str | SGD = "auto",
    start: np.ndarray | None = None,
) -> Solved:
    request, chosen = Request(solver, start, spec.working, device), Chosen(spec.alphas)
    if not np.isnan(chosen.alphas).any():
        return _solve(spec, penalty, chosen, request)
    chosen = Chosen(first_alphas(spec))
    exactly = request._replace(solver="auto") if isinstance(solver, SGD) else request
    found = _solve(spec, penalty, chosen, exactly)
    # A parameter may run to its limit at one strength and not at another, which takes a second go.
    for _ in range(2):
        chosen, near = choose(found.spec, penalty, found.solved, chosen.alphas)
        known = (found.solved.minimum, near) if solver == "auto" and found.spec is spec else None
        last, found = found, _solve(spec, penalty, chosen, request, known)
        if (last.spec is spec) == (found.spec is spec):
            break
    return found


def with_strengths(spec: Specification, penalty: Penalty, device: jax.Device) -> Specification:
    """With the strengths of its smooth and shrunk terms fixed at those chosen under `penalty`."""
    if not np.isnan(spec.alphas).any():
        return spec
    chosen = solve_model(spec, penalty, device).solved.chosen
    assert chosen is not None
    return spec.with_alphas(chosen.alphas)


def _solve(
    spec: Specification,
    penalty: Penalty,
    chosen: Chosen,
    request: Request,
    known: tuple[Minimum, Nearby] | None = None,
) -> Solved:
    """`known` has the minimum at other strengths, and a start for these."""
    problem = spec.with_penalty(penalty, chosen.alphas)
    if known is None:
        minimum = find_minimum(problem, request)
    else:
        minimum = minimum_again(problem, *known, spec.working)
    if known is None and request.start is None and _may_have_other_valleys(spec, minimum):
        settled = replace(problem, settings=minimum.solution.settings)
        for lower in lower_minima(settled, minimum, spec.working.constant):
            # A mixture can often gain by fitting a few rows perfectly, which is no estimate.
            with suppress(SeparationError, ConvergenceError):
                return _accept(spec, penalty, chosen, request, problem, lower)
    return _accept(spec, penalty, chosen, request, problem, minimum)


def _may_have_other_valleys(spec: Specification, minimum: Minimum) -> bool:
    """They come from rows that the loss can give up on: by itself, or by granting them a spread."""
    shape, has_further_columns = minimum.shape, set(spec.further.values()) - {"~ 1"}
    if shape.convex or minimum.sgd is not None:
        return False
    return not shape.convex_in_main or bool(has_further_columns)


def _accept(
    spec: Specification,
    penalty: Penalty,
    chosen: Chosen,
    request: Request,
    problem: Problem,
    minimum: Minimum,
) -> Solved:
    """The model at this minimum, or at the limit that it is on its way to; or else an error."""
    problem = replace(problem, settings=minimum.solution.settings)
    relations = spec.user_relations(penalty)
    solved = SolvedProblem(
        problem, spec.working, minimum, spec.mean, spec.weight_scale, relations, spec.reported
    )
    if problem.shrinks:
        solved = replace(solved, chosen=chosen, has_intervals=not spec.withheld(penalty).all())
    optimum = at_optimum(solved)
    if solved.loss.has_several:
        unbounded.refuse_collapse(optimum)
    if (separation := find_separation(optimum, lambda: spec.partitions)) is not None:
        moved = separation.directions.moves(
            solved.basis, SLIGHT_MOVE if spec.absorbed else ORTHOGONAL
        )
        is_further = not separation.levels and unbounded.is_further(spec, moved)
        if is_further and not unbounded.is_step(spec, separation.directions, optimum.coef):
            simpler = unbounded.held(spec, separation.directions, optimum.coef)
            terms = spec.working.coordinates.outer_point(optimum.coef)
            there = simpler.working.coordinates.inner_point(terms)
            again = request._replace(start=None if minimum.sgd else there, working=simpler.working)
            return _solve(simpler, penalty, chosen, again)
        if separation.levels or moved.any() or not spec.absorbed:
            raise SeparationError(_explain(separation, np.array(spec.sample.terms)[moved], spec))
        warn(
            "The absorbed effects together predict some rows perfectly, so a few of them stand for "
            "infinite values. The terms are not affected."
        )
    if not minimum.solution.converged:
        raise ConvergenceError(
            f"The solver did not converge for the loss {solved.loss.name!r}. "
            + Status(int(minimum.solution.status)).message
        )
    if minimum.sgd is None:
        return Solved(solved, None, spec)
    if (distance := shortfall(solved, optimum)) > 1:
        warn(
            f"SGD stopped {distance:.3g} standard errors from the optimum. Raise max_epochs, "
            "change learning_rate, or leave it out."
        )
    return Solved(solved, distance, spec)


def _explain(separation: Separation, moved: np.ndarray, spec: Specification) -> str:
    loss = spec.problem.kernel.loss
    firth = loss.canonical and not loss.free_dispersion
    penalties = "penalty=jaxreg.firth() or jaxreg.ridge(...)" if firth else "jaxreg.ridge(...)"
    levels = [_describe(level, loss) for level in separation.levels]
    if levels := unbounded.empty_classes(spec) if loss.classes == "unordered" else levels:
        many = len(levels) > 1
        return (
            f"The data show separation by {f'{len(levels):,} levels' if many else 'a level'}, so "
            f"{'their effects are' if many else 'its effect is'} infinite: "
            f"{listing(levels, 20)}. Merge "
            f"{'each' if many else 'it'} with another level, leave out its rows, bound its term "
            f"with a constraint, or add a penalty: {penalties}."
        )
    names = f"the coefficients of {listing(moved, 20)}"
    return (
        f"The data show separation: the loss keeps falling as {names} grow without limit, so no "
        "finite estimate exists. This happens when terms predict some rows perfectly, as does a "
        "level with no events. Drop or merge those terms, bound them with constraints, or add a "
        f"penalty: {penalties}."
    )


def _describe(level: SeparatedLevel, loss: Loss) -> str:
    label = level.partition.label(level.level)
    rows = f"its {level.n_rows:,.0f} row{'' if level.n_rows == 1 else 's'}"
    events = "no events" if level.side < 0 else "only events"
    if loss.classes:
        events = f"only the {'lowest' if level.side < 0 else 'highest'} class"
    elif loss.censored:
        events = "only censored times"
    return f"{level.partition.name} = {label!r} has {events} in {rows}"
