"""What a bootstrap gives intervals for: the terms, a function of them, and predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.data.matrix import ModelMatrix
from jaxreg.errors import OptionError
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.ties import user_coefficients
from jaxreg.intervals.methods import Targets
from jaxreg.linalg.matrices import dense
from jaxreg.model.absorbed import as_terms
from jaxreg.model.fitted import MAX_COVARIANCE_TERMS, FittedModel
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.refit import slabs
from jaxreg.resampling.refits import NOT_CONVERGED, Refits

DIFFERENCE_STEP = 1e-3
"""In standard errors: central differences over it give a function's slope to six digits."""
SLOPE_NOISE = 1e-4
"""A cosine of such a slope with a lost direction that is below this is no dependence on it."""


def of_terms(model: FittedModel, solved: SolvedProblem, refits: Refits) -> Targets:
    values = np.empty((len(refits.status), len(model.estimable)), order="F")
    for slab in slabs(len(values), len(solved.working.redundant)):
        values[slab] = user_coefficients(solved, refits.coef[slab])[:, solved.reported]
    refits.mark(values, solved.basis)
    values[:, ~model.estimable] = np.nan
    return Targets(model.coef.to_numpy(), values, solved.basis)


def of_function(
    function: Callable[[pd.Series], Any],
    model: FittedModel,
    local: LocalProblem,
    refits: Refits,
    terms: Targets,
) -> Targets:
    """`function` takes the coefficients as a Series, and gives a number or several."""
    solved, index, width = local.solved, model.terms, refits.coef.shape[1]
    if width > MAX_COVARIANCE_TERMS:
        raise OptionError(
            f"The slope of a function of {width:,} terms would take too long, past the limit of "
            f"{MAX_COVARIANCE_TERMS:,}. Use conf_int or predict, or work from the replicates."
        )

    def apply(coef: np.ndarray) -> np.ndarray:
        found = function(pd.Series(np.where(model.estimable, coef, np.nan), index))
        return np.array([*found.values()] if isinstance(found, dict) else np.ravel(found), float)

    centre = apply(terms.estimate)
    steps = DIFFERENCE_STEP * np.sqrt(solved.spread / solved.n / local.hessian.main_diagonal())
    axes, slopes = local.coordinates.contrasts(solved.basis).T, np.zeros((len(centre), len(steps)))
    for j in range(width):
        move = steps[j] * dense(axes[[j]])[0]
        slopes[:, j] = (apply(terms.estimate + move) - apply(terms.estimate - move)) / (
            2 * steps[j]
        )
    contrasts = local.coordinates.outer_gradient(slopes)

    values = np.array([apply(coef) for coef in terms.replicates])
    # A lost baseline makes every level's term infinite, but not a difference of two of them.
    spared = ~np.isfinite(values) & (refits.status != NOT_CONVERGED)[:, None]
    spared[refits.unknown(contrasts, SLOPE_NOISE)[:2]] = False
    for i in np.flatnonzero(spared.any(axis=1) & ~np.isfinite(terms.replicates).all(axis=1)):
        finite = user_coefficients(solved, refits.coef[[i]])[0, solved.reported]
        values[i, spared[i]] = apply(finite)[spared[i]]
    return Targets(centre, values, contrasts)


def of_rows(X: ModelMatrix, eta: np.ndarray, solved: SolvedProblem, refits: Refits) -> Targets:
    """The linear predictor of new rows, which at the fit is `eta`."""
    X, ones = as_terms(X), [np.ones((len(X), 1))] * (solved.working.constant is not None)
    rows = scipy.sparse.hstack([*ones, X.sparse()], "csr")
    contrasts = solved.working.coordinates.contrasts(rows)
    values = eta + refits.moves(contrasts, solved.coef)
    return Targets(eta, refits.mark(values, contrasts), contrasts)
