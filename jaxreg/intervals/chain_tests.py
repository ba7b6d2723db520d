"""Tests whether the data reject a chain of constraints.

Let e be the excess over its m relations, one Newton step from the constrained fit toward the free
one, and `Q = A @ inv(H) @ A.T`. The statistic is the squared distance from e to the feasible set,

    T = min{(e - u) @ inv(Q) @ (e - u) : u <= 0},    with u = 0 in an equality,

which for least squares is the likelihood ratio. By duality T = x @ e, for the multipliers x that
`Cone` finds. T is largest when the truth lies on every boundary, so its p-value is simulated
there, with noise from flipping the sign of each row's or cluster's score. An estimated covariance
is never inverted, which with few clusters would reject far too often.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincc, stdtr

from jaxreg.core import derivatives
from jaxreg.core.relations import Relations
from jaxreg.inference import sandwiches
from jaxreg.inference.covariance import Covariance, Errors, Linear, covariance
from jaxreg.inference.solved import SolvedProblem
from jaxreg.intervals.boundary import normal_draws
from jaxreg.intervals.cone import Cone

N_DRAWS = 1000
"""A p-value of 0.05 then has a simulation error of 0.007."""
MANY_UNITS = 2000
"""The sum of so many flipped scores is as good as normal."""


class ChainTest(NamedTuple):
    statistic: float
    p_value: float


def test_chains(
    solved: SolvedProblem,
    errors: Errors,
    found: Covariance,
    chains: Sequence[np.ndarray],
    slopes: np.ndarray,
) -> list[ChainTest]:
    """Each chain is some of the relations, whose `slopes` are over the terms."""
    problem, relations = solved.problem, solved.problem.relations
    assert relations is not None
    gradient = derivatives.expand(problem, solved.coef).gradient
    excess = relations.A @ (solved.coef - solved.free_curvature.solve(gradient)) - relations.b
    if len(solved.equalities):
        # The fit's errors are within the equalities, and a test of one needs those without it.
        as_bounds = replace(relations, low=0 * relations.b)
        solved = replace(solved, problem=replace(problem, relations=as_bounds))
        found = covariance(solved, errors)
    df = found.df_of(Linear(excess, relations.A, slopes))
    rows_flip = errors.kind not in ("classical", "HAC") and solved.n == problem.n_rows
    rows = np.arange(problem.n_rows) if rows_flip else None
    units = min(errors.clusters.codes, key=np.max, default=rows)
    return [_test(solved, found, relations.take(x), excess[x], units, df[x[0]]) for x in chains]


def _test(
    solved: SolvedProblem,
    found: Covariance,
    chain: Relations,
    excess: np.ndarray,
    units: np.ndarray | None,
    df: float,
) -> ChainTest:
    """`df` is for a chain of one relation, which gets a t test.

    `units` groups the rows whose scores flip together. Without it, the noise is normal.
    """
    A, equality = chain.A, chain.is_equality
    spread = found.matrix.between(A, A)
    if not (np.isfinite(spread).all() and spread.any()):
        return ChainTest(np.nan, np.nan)
    unit = solved.free_curvature.as_covariance() * (solved.spread / solved.problem.total)
    cone = Cone(unit.between(A, A), equality)
    statistic = float(max(cone.project(excess[None])[0] @ excess, 0))
    if statistic == 0:
        return ChainTest(0.0, 1.0)
    if len(chain) == 1:
        tail = stdtr(df, -np.abs(excess[0]) / np.sqrt(spread[0, 0]))
        return ChainTest(statistic, float(tail * (1 + equality[0])))
    noise = _noise(solved, A, spread, units)
    null = np.sum(cone.project(noise) * noise, axis=1)
    p_value = (1 + (null >= statistic * (1 - 1e-9)).sum()) / (1 + len(null))
    if null.max() < statistic and null.any():
        # Past the last draw, a gamma distribution with the draws' mean and variance stands in.
        rate, least = null.mean() / null.var(), 0 if units is None else 0.5 ** (units.max() + 1)
        p_value = np.clip(
            gammaincc(null.mean() * rate, statistic * rate), least, max(p_value, least)
        )
    return ChainTest(statistic, float(p_value))


def _noise(
    solved: SolvedProblem, A: np.ndarray, spread: np.ndarray, units: np.ndarray | None
) -> np.ndarray:
    """Draws of the excess under the null, shape (draws, relations)."""
    if units is None or units.max() >= MANY_UNITS:
        return normal_draws(spread, N_DRAWS)
    moves = np.split(solved.free_curvature.solve(A.T), [solved.problem.design.n_border])
    border, levels = sandwiches.group_scores(solved, sandwiches.counted_scores(solved), units)
    influence = border @ moves[0] + levels @ moves[1]
    # The scores lack what the covariance adds for leverage and for thin cells.
    lacking = normal_draws(spread - sandwiches.of_clusters(solved, units).between(A, A), N_DRAWS)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(lacking), units.max() + 1))
    return signs @ influence + lacking


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment: the chance of rejecting any true chain is at most the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
