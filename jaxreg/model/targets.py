"""The replicates of the terms and of other quantities, and the intervals that they give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxreg.errors import warn
from jaxreg.inference.covariance import Linear
from jaxreg.inference.directions import ORTHOGONAL
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.ties import user_coefficients
from jaxreg.intervals.methods import Resampled, Targets
from jaxreg.linalg.matrices import stacked
from jaxreg.model import limits
from jaxreg.model.fitted import FittedModel
from jaxreg.model.outputs import Outputs
from jaxreg.resampling.refit import slabs
from jaxreg.resampling.refits import NOT_CONVERGED, Refits
from jaxreg.runtime.backend import side_by_side


class Request(NamedTuple):
    """What a user asks for, as in `Bootstrap.conf_int`."""

    level: float
    method: str
    side: str = "both"
    simultaneous: bool = False


def spelt(method: str) -> str:
    return method.lower().replace("studentised", "studentized")


def of_terms(model: FittedModel, solved: SolvedProblem, refits: Refits) -> Targets:
    values = np.empty((len(refits.status), len(model.estimable)), order="F")
    for slab in slabs(len(values), len(solved.working.redundant)):
        values[slab] = user_coefficients(solved, refits.coef[slab])[:, solved.reported]
    refits.mark(values, solved.basis)
    values[:, ~model.estimable] = np.nan
    return Targets(model.linear_terms, values, refits.can_lose(solved.basis))


def of_linear(
    linear: Linear, solved: SolvedProblem, refits: Refits, tolerance: float = ORTHOGONAL
) -> Targets:
    """A contrast whose cosine with a lost cell is below `tolerance` does not involve it."""
    contrasts = linear.contrasts
    values = refits.mark(
        linear.estimate + refits.moves(contrasts, solved.coef), contrasts, tolerance
    )
    return Targets(linear, values, refits.can_lose(contrasts, tolerance))


def of_values(linear: Linear, values: np.ndarray, resampled: Resampled) -> Targets:
    """For quantities that stay finite where a replicate has lost a cell, unless they rest on it."""
    refits = resampled.complete
    values[refits.status == NOT_CONVERGED] = np.nan
    chosen = Targets(linear, values, refits.can_lose(linear.contrasts))
    thin = resampled.is_thin(chosen)
    values[:, thin] = refits.mark(values[:, thin], linear.contrasts[thin])
    return chosen


def of_predictors(etas: list[Linear], resampled: Resampled, marked: bool = False) -> np.ndarray:
    """Shape (replicates times rows, predictors). `marked` is as in `Refits.mark`."""
    refits, solved = resampled.complete, resampled.local.solved
    if marked:
        return side_by_side([of_linear(x, solved, refits).replicates.ravel() for x in etas])
    moved = (x.estimate + refits.moves(x.contrasts, solved.coef) for x in etas)
    return side_by_side([values.ravel() for values in moved])


def of_outputs(outputs: Outputs, etas: list[Linear], resampled: Resampled) -> Targets:
    """Those of the first output for each row, then those of the second, and so on."""
    estimates, *matrices = list(zip(*outputs.linearized(etas)))[:3]
    linear = Linear(np.concatenate(estimates), *map(stacked, matrices))
    if outputs.are_predictors:
        return of_linear(linear, resampled.local.solved, resampled.complete)
    values = outputs(of_predictors(etas, resampled)).reshape(-1, len(estimates[0]), len(estimates))
    return of_values(linear, values.mT.reshape(len(values), -1).copy(), resampled)


def limits_of(
    model: FittedModel,
    resampled: Resampled,
    chosen: Targets,
    asked: Request,
    ranges: np.ndarray | None = None,
    by_default: Callable[[float], np.ndarray] | None = None,
) -> np.ndarray:
    """Shape (2, targets). `by_default` gives the limits at a tail, for nonlinear targets."""
    level, method, side, simultaneous = asked
    tail, method, estimate = limits.tail_of(level, side), spelt(method), chosen.linear.estimate
    if method == "auto" and model.inference.shrinks:
        warn(f'{limits.SHRUNKEN} method="percentile" gives the spread of the shrunken estimates.')
        return np.full((2, len(estimate)), np.nan)
    if method != "auto" and model.inference.boundary and not model.is_ordinary:
        warn(f"Near a constraint the {method} interval can cover far less than it claims.")
    if simultaneous:
        tail = resampled.simultaneous_tail(chosen, level, side, method)
    if method != "auto":
        return limits.finish(resampled.limits(chosen, tail, method), estimate, side, None)
    found = resampled.limits(chosen, tail, method) if by_default is None else by_default(tail)
    return model.without_withheld(chosen.linear, limits.finish(found, estimate, side, ranges))
