"""Figures for the fit as a whole: deviance, log-likelihood, AIC and R squared."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.inference.binding import binding
from jaxreg.inference.estimate import Estimate
from jaxreg.objective import derivatives
from jaxreg.objective.problem import Problem
from jaxreg.solvers.box_qp import active_set
from jaxreg.solvers.newton import Accuracy, newton
from jaxreg.solvers.start import best_level


class Statistics(NamedTuple):
    """NaN where the loss does not define one."""

    objective: float
    loglik: float = np.nan
    aic: float = np.nan
    deviance: float = np.nan
    null_deviance: float = np.nan
    r_squared: float = np.nan
    dispersion: float = np.nan


def statistics(estimate: Estimate, intercept: bool) -> Statistics:
    problem, loss, values = estimate.problem, estimate.loss, estimate.terms.value
    weights, counts = problem.weights * estimate.weight_scale, problem.counts
    found = Statistics(float(problem.shares @ values + derivatives.penalty(problem, estimate.coef)))
    if problem.firth is not None:
        found = Statistics(float(derivatives.expand(problem, estimate.coef).value))
    if (density := loss.density) is not None:

        def deviance(values: np.ndarray) -> float:
            rows = density.deviance(values, problem.y, **problem.settings)
            return max(float((counts * weights) @ rows), 0.0)

        found = found._replace(
            deviance=deviance(values), null_deviance=deviance(_null_values(problem, intercept))
        )
        if density.loglik is not None:
            loglik = density.loglik(found.deviance, problem.y, weights, counts, **problem.settings)
            found = found._replace(loglik=float(loglik))
    elif loss.likelihood and not loss.free_dispersion:
        found = found._replace(loglik=-float((counts * weights) @ values))
    if estimate.loss.is_squared:
        share = np.float64(found.deviance) / found.null_deviance
        # The loss is twice the normal's negative log-likelihood, which doubles `pearson`.
        found = found._replace(
            r_squared=float(1 - share), dispersion=estimate.pearson * estimate.weight_scale / 2
        )
    elif loss.likelihood:
        found = found._replace(dispersion=estimate.dispersion * estimate.weight_scale)
    if problem.lasso or problem.ridge is not None:
        return found
    return found._replace(aic=2 * (_dimension(estimate) + loss.free_dispersion - found.loglik))


def _dimension(estimate: Estimate) -> int:
    """The coefficients that binding constraints leave free."""
    relations, binds = estimate.problem.relations, binding(estimate, estimate.coef[None])[0]
    if relations is None or not binds.any():
        return estimate.problem.n_coef
    rows = relations.A[binds] @ estimate.root / estimate.yardstick(relations.A[binds])[:, None]
    return estimate.problem.n_coef - int(np.linalg.matrix_rank(rows))


def _null_values(problem: Problem, intercept: bool) -> np.ndarray:
    """Each row's loss with the offset and, if the model has one, an intercept alone."""
    if not intercept:
        return problem.terms(problem.offset).value
    ones = np.ones(len(problem.y))
    null = replace(
        problem,
        X=ones[:, None],
        ridge=None,
        relations=None,
        firth=None,
        lasso=False,
        accelerated=None,
    )
    start = np.array([best_level(null, null.y, ones)])
    level = newton(null, start, np.zeros(0), active_set, Accuracy(1e-6, 0.0))[0].coef
    return null.terms(null.eta(level)).value
