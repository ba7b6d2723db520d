"""Chooses the strengths of `s(x)` and `shrunk(zone)`, and says what they came to."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.problem import Problem
from jaxreg.core.relations import Relations
from jaxreg.core.smoothing import first_width
from jaxreg.errors import ConvergenceError, warn
from jaxreg.inference import reml
from jaxreg.inference.at_minimum import Chosen
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.by_predictor import diagonal, own, weighted
from jaxreg.linalg.matrices import has_entries
from jaxreg.model.specification import Specification
from jaxreg.penalties import Penalty
from jaxreg.resampling.tuning import N_FOLDS, cross_validate
from jaxreg.strategy.choice import Nearby, minimum_again
from jaxreg.strategy.probing import LossShape
from jaxreg.strategy.start import best_level, starting_point

SOME_ROWS, ROWS_A_TERM = 10_000, 20
"""So many rows are enough for a first guess at the strengths."""
NEARLY_ALL = 0.8
"""Past this share of its columns, it is the knots that hold a smooth back, and not its penalty."""


class TermStrength(NamedTuple):
    name: str
    edf: float
    alpha: float
    sd: float
    """Of the effects of a shrunk term, as its strength implies. A smooth has NaN."""


def first_alphas(spec: Specification) -> np.ndarray:
    """Each that is not given shrinks the median column of its term by about half."""
    problem, alphas = spec.problem, spec.alphas
    stride = problem.n_rows // max(SOME_ROWS, ROWS_A_TERM * problem.n_coef)
    problem = problem.take(slice(None, None, max(1, stride)))
    problem = replace(problem, total=problem.counts @ problem.weights)
    curvature = diagonal(np.abs(_curvature_of_constants(problem, spec.working.constant)))
    information = problem.design.gram(weighted(problem.shares, curvature)).main_diagonal()
    for j in np.flatnonzero(np.isnan(alphas)).tolist():
        weights = spec.priors[j].weights
        rows = spec.working.coordinates.basis[spec.priors[j].places][weights > 0]
        variances = (rows * rows) @ np.where(information > 0, 1 / information, 0)
        balanced = 1 / (2 * weights[weights > 0] * variances)[variances > 0]
        alphas[j] = np.median(balanced) if len(balanced) else 1.0
    return alphas


def _curvature_of_constants(problem: Problem, constant: np.ndarray | None) -> np.ndarray:
    """Each row's, in each predictor, for the model with no other terms."""
    if problem.kernel.loss.has_several:
        eta = problem.eta(starting_point(problem, LossShape(), constant))
        return own(problem.terms(eta).curvature)
    eta = problem.offset + best_level(problem, np.ones(problem.n_rows))
    if problem.kernel.loss.exponential_family:
        return problem.terms(eta).curvature
    return derivatives.smooth(problem, eta, first_width(problem, eta)).curvature


def choose(
    spec: Specification, penalty: Penalty, first: SolvedProblem, alphas: np.ndarray
) -> tuple[Chosen, Nearby]:
    """The strengths, and a start for the fit with them. `first` is the fit at these `alphas`."""
    given = spec.alphas
    adjustable = spec.quadratic(penalty.resolve(spec.penalty_scales).l2, given)
    unknown = np.isnan(given)

    def refit(problem: Problem, start: Nearby) -> SolvedProblem:
        minimum = minimum_again(problem, first.minimum, start, spec.working)
        if not minimum.solution.converged:
            raise ConvergenceError(
                "The solver did not converge while the strengths of s(...) and shrunk(...) were "
                "being chosen. Give each its alpha=."
            )
        return first.at(problem, minimum)

    relations = _without_shapes(spec, penalty, first.problem.relations)
    solved = first
    if relations is not first.problem.relations:
        solved = refit(replace(first.problem, relations=relations), Nearby(first.coef))
    if solved.loss.is_likelihood and solved.band is None:
        found, method = reml.choose(solved, adjustable, alphas[unknown], refit), "REML"
    else:
        # A level that is held out whole says nothing of how far to trust its own rows.
        clusters = spec.sample.clusters if all(x.is_smooth for x in spec.priors) else ()
        found = cross_validate(solved, adjustable, alphas[unknown], clusters)
        method = f"{N_FOLDS}-fold cross-validation"
    if not found.settled:
        warn(f"{method} did not settle on the strengths of s(...) and shrunk(...). Give alpha=.")
    given[unknown] = found.alphas
    return Chosen(given, method), found.near


def _without_shapes(
    spec: Specification, penalty: Penalty, relations: Relations | None
) -> Relations | None:
    """Without the inequalities on these terms, which would pass for evidence of smoothness."""
    stated = spec.user_relations(penalty)
    if relations is None or stated is None:
        return None
    involved = np.any([has_entries(stated.A[:, prior.places]) for prior in spec.priors], axis=0)
    kept = relations.is_two_sided | ~involved
    return relations if kept.all() else relations.take(np.flatnonzero(kept)) or None


def describe(spec: Specification, solved: SolvedProblem) -> list[TermStrength]:
    if solved.chosen is None or not spec.priors:
        return []
    alphas = solved.chosen.alphas
    each = spec.quadratic(np.zeros(len(spec.working.redundant)), np.nan * alphas)
    found, variance = [], solved.prior_dispersion / (2 * solved.problem.total)
    for prior, alpha, alone in zip(spec.priors, alphas, np.diag(alphas)):
        taken = solved.curvature.trace_with(each.at(alone).hessian())
        edf = np.count_nonzero(~spec.working.redundant[prior.places]) - taken
        sd = np.nan if prior.is_smooth else np.sqrt(variance / alpha)
        found.append(TermStrength(prior.name, max(float(edf), 0.0), float(alpha), float(sd)))
    return found


def knot_notes(spec: Specification, found: list[TermStrength]) -> list[str]:
    return [
        f"{prior.name} uses {term.edf:.1f} of its {len(prior.weights)} degrees of freedom. If the "
        "curve bends more than its knots allow, its bands miss that. Try a larger k."
        for prior, term in zip(spec.priors, found)
        if prior.is_smooth and term.edf > NEARLY_ALL * len(prior.weights)
    ]
