"""The replicates of what is linear in the coefficients: the terms, and combinations of them."""

import numpy as np

from jaxreg.inference.covariance import Linear
from jaxreg.inference.directions import ORTHOGONAL
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.ties import user_coefficients
from jaxreg.intervals.methods import Targets
from jaxreg.model.fitted import FittedModel
from jaxreg.resampling.refit import slabs
from jaxreg.resampling.refits import Refits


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
