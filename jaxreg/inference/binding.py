"""Which relations hold with equality, and coefficients whose zeros and ties are exact."""

import numpy as np

from jaxreg.inference.estimate import Estimate

TOLERANCE = 1e-7
"""In standard errors. The solvers meet a binding relation far more closely than this."""


def binding(estimate: Estimate, coefs: np.ndarray) -> np.ndarray:
    """For working coefficients of shape (k, p), whether each relation binds: (k, relations)."""
    relations = estimate.problem.relations
    if relations is None:
        return np.zeros((len(coefs), 0), bool)
    excess = coefs @ relations.A.T - relations.b
    rounding = 1e-14 * (np.abs(estimate.coef) @ np.abs(relations.A.T))
    near = np.abs(excess) <= TOLERANCE * estimate.yardstick(relations.A) + rounding
    return near | ((excess > 0) & np.isinf(relations.high)) | np.isinf(relations.low)


def user_coefficients(estimate: Estimate, coefs: np.ndarray) -> np.ndarray:
    """The coefficients of the user's terms, shape (k, terms). A redundant term gets 0."""
    values = estimate.design.basis @ coefs.T
    if estimate.stated is None:
        return values.T
    # A term takes the value of the lowest-ranked one that it is tied to. A bound ranks lowest.
    ranks = np.repeat(np.arange(len(values))[:, None], len(coefs), axis=1)
    ties = []
    for row, bound, binds in zip(estimate.stated.A, estimate.stated.b, binding(estimate, coefs).T):
        terms = np.flatnonzero(row)
        if len(terms) == 1:
            values[terms[0], binds], ranks[terms[0], binds] = bound / row[terms[0]] + 0.0, -1
        elif len(terms) == 2 and bound == 0 and row.sum() == 0 and binds.any():
            ties += [(*terms, binds), (*terms[::-1], binds)]
    changed = True
    while changed:
        changed = False
        for source, target, binds in ties + ties[::-1]:
            if (take := binds & (ranks[source] < ranks[target])).any():
                values[target, take], ranks[target, take] = (
                    values[source, take],
                    ranks[source, take],
                )
                changed = True
    return values.T
