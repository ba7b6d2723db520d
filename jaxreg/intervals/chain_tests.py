"""Tests whether the data reject a chain of constraints, by Wald's chi-bar-squared test.

Let e = G @ coef - h be the excess of the free estimate over m relations, and V its covariance. The
statistic is the squared distance from e to the feasible set,

    T = min{(e - u) @ inv(V) @ (e - u) : u <= 0},    with u = 0 in an equality.

By duality T = x @ e, for the x >= 0 (free in an equality) that minimises x @ V @ x / 2 - e @ x, and
that form needs no inverse. T is largest when the truth lies on every boundary, and there

    P(T >= t) = sum over r of w[r] * P(chi2(r) >= t),

where w[r] is the probability that the relations which bind have rank r. The weights are simulated.
With finite degrees of freedom, r * F(r, df) takes the place of chi2(r).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from jaxreg.core.box_qp import BoxQP, active_set
from jaxreg.intervals.boundary import normal_draws

N_DRAWS = 1000
"""For the weights, each of which then has a simulation error of at most about 0.02."""
LONG_CHAIN, N_DRAWS_IF_LONG = 60, 100
"""Each draw is a QP that costs the cube of the relations, so a long chain gets fewer."""
RANK_TOLERANCE = 1e-9
"""An eigenvalue of a correlation matrix below this is rounding, left by a redundant relation."""


class ChainTest(NamedTuple):
    statistic: float
    p_value: float


def test_chain(
    excess: np.ndarray, covariance: np.ndarray, equality: np.ndarray, df: float
) -> ChainTest:
    """`excess` and the flags `equality` have shape (m,), and `covariance` has shape (m, m)."""
    if not np.isfinite(covariance).all():
        return ChainTest(np.nan, np.nan)
    low, high = np.where(equality, -np.inf, 0), np.full(len(excess), np.inf)
    n_draws = N_DRAWS if len(low) < LONG_CHAIN else N_DRAWS_IF_LONG
    excesses = np.vstack([excess, normal_draws(covariance, n_draws)])
    multipliers = active_set(BoxQP(covariance, excesses, low, high), np.zeros(len(low))).x
    statistic = float(max(multipliers[0] @ excess, 0))
    if statistic == 0:
        return ChainTest(0.0, 1.0)
    scale = np.sqrt(np.diag(covariance))
    patterns, counts = np.unique(multipliers[1:] != 0, axis=0, return_counts=True)
    correlation = np.nan_to_num(covariance / scale / scale[:, None])
    of_binding = correlation * patterns[:, None] * patterns[..., None]
    ranks = np.linalg.matrix_rank(of_binding, RANK_TOLERANCE, hermitian=True)
    tails = chdtrc(ranks, statistic) if np.isinf(df) else fdtrc(ranks, df, statistic / ranks)
    return ChainTest(statistic, float(np.where(ranks > 0, tails, 0) @ counts / counts.sum()))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment: the chance of rejecting any true chain is at most the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
