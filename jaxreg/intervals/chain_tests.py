"""Tests whether the data reject a chain of constraints."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from jaxreg.intervals.boundary import normal_draws
from jaxreg.solvers.box_qp import BoxQP, active_set

N_DRAWS = 1000


class ChainTest(NamedTuple):
    statistic: float
    p_value: float


def test_chain(
    excess: np.ndarray, covariance: np.ndarray, equality: np.ndarray, df: float
) -> ChainTest:
    """Wald's test of a chain, from how far the free estimate breaks each of its relations.

    The statistic is the squared distance to the feasible set. It is largest when the truth lies on
    every boundary, where it is a mixture of chi-squares by the number of relations that bind.
    """
    if not np.isfinite(covariance).all():
        return ChainTest(np.nan, np.nan)
    low, high = np.where(equality, -np.inf, 0), np.full(len(excess), np.inf)
    excesses = np.vstack([excess, normal_draws(covariance, N_DRAWS if len(low) < 60 else 100)])
    multipliers = active_set(BoxQP(covariance, excesses, low, high), np.zeros(len(low))).x
    statistic = float(max(multipliers[0] @ excess, 0))
    if statistic == 0:
        return ChainTest(0.0, 1.0)
    scale = np.sqrt(np.diag(covariance))
    patterns, counts = np.unique(multipliers[1:] != 0, axis=0, return_counts=True)
    correlation = np.nan_to_num(covariance / scale / scale[:, None])
    ranks = np.linalg.matrix_rank(correlation * patterns[:, None] * patterns[..., None], 1e-9, True)
    tails = chdtrc(ranks, statistic) if np.isinf(df) else fdtrc(ranks, df, statistic / ranks)
    return ChainTest(statistic, float(np.where(ranks > 0, tails, 0) @ counts / counts.sum()))


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values adjusted so that the chance of rejecting any true chain is at most the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
