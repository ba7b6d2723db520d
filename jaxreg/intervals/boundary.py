"""Intervals that hold on, near and far from the boundary of the constraints.

Each starts as the likelihood ratio interval of the objective's quadratic expansion, at a fifth of
the error rate. It is cut back to the ordinary `estimate +/- z * se`, and then widened by the bias
that the constraints would cause if the truth lay on all those that are not clearly slack.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxreg.inference.covariance import standard_errors, variances
from jaxreg.intervals.wald import critical
from jaxreg.solvers.box_qp import BoxQP, active_set
from jaxreg.solvers.linear import diagonal_scale

N_DRAWS = 256
BATCH_CELLS = 4_000_000


class Geometry(NamedTuple):
    """A constrained minimum, in working coefficients, with its inequalities `A @ step <= slack`."""

    inverse: np.ndarray
    """Of the Hessian, within the equalities."""
    covariance: np.ndarray
    """The sandwich at the constrained estimate, as if no inequality bound."""
    df: float
    A: np.ndarray
    slack: np.ndarray
    multipliers: np.ndarray
    chain: np.ndarray
    """The number of each row's chain."""

    def near(self, tail: float) -> "Geometry":
        """Without the rows that are clearly slack: a standard error beyond an interval's reach."""
        margin = max(critical(tail, self.df), 2) + 1
        errors = standard_errors(self.A, self.covariance)
        kept = ~(self.slack >= margin * errors)
        fields = ("A", "slack", "multipliers", "chain")
        return self._replace(**{name: getattr(self, name)[kept] for name in fields})


def limits(geometry: Geometry, estimate: np.ndarray, rows: np.ndarray, tail: float) -> np.ndarray:
    """Limits of `estimate`, which is `rows @ coef`, shape (2, k). Each is missed in `tail`."""
    near, se = geometry.near(tail), standard_errors(rows, geometry.covariance)
    reach = np.tile(critical(tail, near.df) * se, (2, 1))
    if len(near.A) and np.isfinite(near.covariance).all():
        across = rows @ near.inverse @ near.A.T
        profile = _profile_reach(near, rows, across, critical(tail / 5, near.df) * se)
        reach = np.maximum(np.fmin(reach, profile), 0) + _bias_bounds(near, across)
    return estimate + np.array([[-1], [1]]) * reach


def project_all(Q: np.ndarray, r: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """The multipliers, all at least 0, of the QP with this Q and each row of r."""
    m = len(Q)
    start = np.zeros_like(r) if start is None else start
    size = max(1, BATCH_CELLS // m**2)
    box = np.zeros(m), np.full(m, np.inf)
    parts = (slice(first, first + size) for first in range(0, len(r), size))
    return np.vstack([active_set(BoxQP(Q, r[part], *box), start[part]).x for part in parts])


def _profile_reach(
    near: Geometry, rows: np.ndarray, across: np.ndarray, free_reach: np.ndarray
) -> np.ndarray:
    """How far each target can fall and rise before the expansion has risen by its allowance.

    Tilting the objective by `t` times the target traces the profile, which is convex. So every `t`
    gives an upper bound on the reach, and a search for the best one errs only on the safe side.
    """
    Q, held = near.A @ near.inverse @ near.A.T, near.multipliers
    own = np.tile(variances(rows, near.inverse), 2)
    across = np.vstack([-across, across])
    least_tilt = np.nan_to_num(np.tile(free_reach, 2) / own, posinf=0)
    allowance = least_tilt**2 * own / 2
    low, high = np.zeros(len(own)), np.full(len(own), np.log(1e4))
    reach, multipliers = np.full(len(own), np.inf), np.tile(held, (len(own), 1))
    for _ in range(7):
        middle = (3 * low + high) / 4 if not low.any() else (low + high) / 2
        tilt = least_tilt * np.exp(middle)
        multipliers = project_all(Q, tilt[:, None] * across + Q @ held - near.slack, multipliers)
        change = multipliers - held
        pushback, spread = np.sum(across * change, axis=1), change @ Q
        moved = tilt * own - pushback
        rise = (spread - tilt[:, None] * across) @ held
        rise += (tilt**2 * own + np.sum(spread * change, axis=1)) / 2 - tilt * pushback
        reach = np.fmin(reach, moved + (allowance - rise) / tilt)
        low, high = np.where(rise < allowance, (middle, high), (low, middle))
    return reach.reshape(2, -1)


def _bias_bounds(near: Geometry, across: np.ndarray) -> np.ndarray:
    """The most that each target is biased upward, and downward, shape (2, k).

    Chains whose biases cancel if all bind might not all bind, so each side adds up its own.
    """
    noise = normal_draws(near.A @ near.covariance @ near.A.T)
    pushes = -across * project_all(near.A @ near.inverse @ near.A.T, noise).mean(axis=0)
    by_chain = pushes @ (near.chain[:, None] == np.unique(near.chain))
    return np.array([np.maximum(side * by_chain, 0).sum(axis=1) for side in (1, -1)])


def normal_draws(covariance: np.ndarray, n: int = N_DRAWS) -> np.ndarray:
    """Fixed normal draws with this covariance, so that an interval is the same every time."""
    scale = diagonal_scale(covariance)
    values, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    return _standard_draws(n, len(scale)) @ (vectors * np.sqrt(values.clip(0))) @ vectors.T * scale


@functools.lru_cache(maxsize=64)
def _standard_draws(n: int, size: int) -> np.ndarray:
    """Antithetic pairs with exactly the right variances, which cuts the simulation error."""
    half = np.random.default_rng(0).standard_normal((max(n // 2, size), size))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half])
