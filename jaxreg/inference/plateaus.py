"""For several predictors: finds where the loss has levelled off, as parameters run to a limit.

A negative binomial's shape does so on Poisson data, and so does the score of a class that a level
lacks. The candidates are the directions with next to no curvature. Those along which the loss is
still a parabola, over a part of a standard error or over a short move of `eta`, are let off.
"""

import numpy as np
import scipy.linalg

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.linalg.by_predictor import diagonal, own, weighted
from jaxreg.linalg.curvature import Curvature, eliminate
from jaxreg.linalg.small import FLAT, diagonal_scale
from jaxreg.losses.kernel import RowTerms
from jaxreg.strategy.noise import MARGIN, noise_at
from jaxreg.strategy.pilot import thinned

NO_CURVATURE = 1e-4
"""Of the usual one. Where the solvers stop on a plateau, less than 1e-6 of it is left."""
TRIAL_STEP = 0.05
"""In standard errors, which on a plateau are thousands of units of `eta`."""
TRIAL_MOVES = np.array([1, 0.1])
"""Of `eta`. The shorter is for a shallow valley that bends, which a straight step soon leaves."""
PARABOLA = 2
"""Over such a step, a true minimum rises by what its curvature says, to well within this factor."""
ROUNDING = 1e-11
"""Of the objective. A smaller rise could be matched by rounding error."""
MOVES = 1e-3
"""Of a direction's largest move. A smaller one is error in the eigenvector."""


def _usual_curvature(problem: Problem, terms: RowTerms) -> np.ndarray:
    """Of each predictor, in its own units.

    For a likelihood, the mean curvature over the slopes' dispersion is the mean curvature itself.
    On a plateau both fall as exp(-eta), so their ratio stays near what it was before the fall.
    """
    curvature = problem.shares @ np.abs(own(terms.curvature))
    dispersion = problem.shares @ terms.slope**2 / curvature
    scale = 1.0 if problem.kernel.loss.likelihood else np.fmax.reduce(dispersion)
    found = curvature / np.minimum(dispersion / scale, 1)
    return np.where(np.isfinite(found) & (found > 0), found, 1)


def is_firm(problem: Problem, coef: np.ndarray, curvature: Curvature | None) -> bool:
    """Whether the solver's last curvature rules out a plateau, which costs next to nothing."""
    if curvature is None:
        return False
    part = thinned(problem) or problem
    usual = _usual_curvature(part, part.terms(part.eta(coef)))
    gram = part.design.gram(diagonal(np.outer(part.shares, usual)))
    return bool(curvature.trace_with(gram) < gram.n_border + gram.n_levels + 1 / NO_CURVATURE)


def on_plateau(problem: Problem, coef: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Whether each row's predictors are on their way to a limit, shape (rows, predictors).

    `held` has the relations that cannot move, as rows.
    """
    design, terms = problem.design, problem.terms(problem.eta(coef))
    usual, found = _usual_curvature(problem, terms), np.zeros(terms.slope.shape, bool)
    hessian = derivatives.hessian(problem, terms.curvature)
    # Rows that a replicate lacks count too, so that each direction has a length.
    gram = design.gram(diagonal(np.outer(problem.shares + 1 / problem.total, usual)))
    if not np.isfinite(hessian.corner).all():
        return found
    if design.n_levels:
        spread = design.level_sums(problem.shares * terms.slope[:, 0] ** 2)[:-1]
        flat = np.maximum(np.abs(hessian.diagonal), spread) < NO_CURVATURE**1.5 * gram.diagonal
        found[:, 0] = np.append(flat, False)[design.level_codes()]
    (schur, means, _), scale = eliminate(hessian), diagonal_scale(gram.corner)
    free = scipy.linalg.null_space(held[:, : design.n_border] / scale) / scale[:, None]
    metric = free.T @ eliminate(gram)[0] @ free + FLAT * len(scale) * np.eye(free.shape[1])
    values, vectors = scipy.linalg.eigh(free.T @ schur @ free, metric)
    here, spread = derivatives.objective(problem, coef), derivatives.dispersion(problem, terms)
    rise = TRIAL_STEP**2 / 2 * (1 if problem.kernel.loss.likelihood else spread) / problem.total
    least_rise = max(ROUNDING * abs(here), MARGIN * noise_at(problem, coef))

    def is_parabola(step: np.ndarray, rise: float) -> bool:
        ends = np.array([derivatives.objective(problem, coef + x) for x in (step, -step)])
        matches = np.abs(np.log((ends - here) / rise)) < np.log(PARABOLA)
        return bool(matches.all() and rise > least_rise)

    for value, border in zip(np.abs(values), (free @ vectors).T):
        if value < NO_CURVATURE:
            direction = np.r_[border, -means @ border]
            moves = np.abs(design.matvec(direction)) * np.sqrt(usual)
            lengths = np.sqrt(2 * rise / max(value, FLAT)), *TRIAL_MOVES / moves.max()
            if not any(is_parabola(direction * x, value * x**2 / 2) for x in lengths):
                found |= moves > MOVES * moves.max()
    return weighted(problem.counts > 0, found)
