"""Intervals that hold on, near and far from the boundary of the constraints.

Each starts as the likelihood ratio interval of the objective's quadratic expansion, at a fifth of
the error rate. It is cut back to the ordinary `estimate +/- z * se`, and then widened by the bias
that the constraints would cause if the truth lay on all those that are not clearly slack.

For a step d from the constrained minimum, with Hessian H and multipliers m, the expansion is

    q(d) = d @ H @ d / 2 - m @ A @ d,    for A @ d <= slack.

For a target c @ coef with standard error se, the distance to the upper limit is

    hypot(min(z(tail) * se, max{c @ d : q(d) <= allowance}), downward bias),
    allowance = (z(tail / 5) * se)**2 / (2 * c @ inv(H) @ c),

and that to the lower limit is the same for -c. Without inequalities, the maximum is
z(tail / 5) * se. The combination is this project's own, and rests on `experiments/coverage.py`.

Shapes: p coefficients, m inequalities, k targets.
"""

import functools
from typing import NamedTuple

import numpy as np

from jaxreg.intervals.cone import Cone
from jaxreg.intervals.wald import critical
from jaxreg.linalg.covariance import CovarianceMatrix
from jaxreg.linalg.matrices import Matrix
from jaxreg.linalg.small import square_root
from jaxreg.runtime.threads import one_blas_thread

PROFILE_TAIL_DIVISOR = 5
"""The likelihood ratio is not chi-squared near a boundary, so it gets a stricter level."""
SLACK_MARGIN, LEAST_CRITICAL = 1, 2
"""A row is clearly slack at `max(z, 2) + 1` standard errors, so at 3 even for a low level."""
SEARCH_STEPS, TILT_RANGE = 7, 1e4
"""The tilt is bisected on a log scale, up to this multiple of the one for no inequalities. Each
step costs a QP for every target, and stopping early can only widen an interval."""
N_DRAWS = 256
"""For the mean bias, which is a small part of a limit. Each draw costs a QP."""


class Geometry(NamedTuple):
    """A constrained minimum, in working coefficients, with its inequalities `A @ step <= slack`."""

    inverse: CovarianceMatrix
    """Of the Hessian, within the equalities, shape (p, p)."""
    covariance: CovarianceMatrix
    """The sandwich at the constrained estimate, as if no inequality bound, shape (p, p)."""
    df: float
    A: np.ndarray
    """Shape (m, p). The fields below have shape (m,)."""
    slack: np.ndarray
    multipliers: np.ndarray
    chain: np.ndarray
    """The number of each row's chain."""

    def near(self, tail: float) -> "Geometry":
        """Without the rows that are clearly slack: a standard error beyond an interval's limit."""
        margin = max(critical(tail, self.df), LEAST_CRITICAL) + SLACK_MARGIN
        errors = self.covariance.standard_errors(self.A)
        kept = ~(self.slack >= margin * errors)
        fields = ("A", "slack", "multipliers", "chain")
        return self._replace(**{name: getattr(self, name)[kept] for name in fields})


@one_blas_thread()
def half_widths(
    geometry: Geometry, contrasts: Matrix, se: np.ndarray, df: np.ndarray, tail: float
) -> np.ndarray:
    """The distances to the lower and upper limits, shape (2, k), each missed with chance `tail`.

    `contrasts` has shape (k, p), and each has its standard error and degrees of freedom.
    """
    near, ordinary = geometry.near(tail), np.tile(critical(tail, df) * se, (2, 1))
    if not (len(near.A) and near.covariance.is_finite):
        return ordinary
    cone = Cone(near.inverse.between(near.A, near.A))
    cross = near.inverse.between(contrasts, near.A)
    wald = critical(tail / PROFILE_TAIL_DIVISOR, df) * se
    profile = _profile_half_widths(near, cone, contrasts, cross, wald)
    return np.hypot(np.maximum(np.fmin(ordinary, profile), 0), _bias_bounds(near, cone, cross))


def _profile_half_widths(
    near: Geometry, cone: Cone, contrasts: Matrix, cross: np.ndarray, wald: np.ndarray
) -> np.ndarray:
    """How far each target can fall and rise before q has risen by its allowance, shape (2, k).

    `cross` is `contrasts @ inv(H) @ A.T`, shape (k, m), and `wald` is the answer for no inequality.
    For a tilt t > 0, the feasible step that minimises `q(d) - t * c @ d` is

        d = inv(H) @ (t * c - A.T @ change),

    where `change` is that of the multipliers. By Lagrangian duality the half-width is at most

        c @ d + (allowance - q(d)) / t,

    with equality where q(d) is the allowance. So a search over t errs only on the safe side.
    """
    Q, at_fit = cone.Q, near.multipliers
    variance = np.tile(near.inverse.variances(contrasts), 2)
    cross = np.vstack([-cross, cross])
    least_tilt = np.nan_to_num(np.tile(wald, 2) / variance, posinf=0)
    allowance = least_tilt**2 * variance / 2
    low, high = np.zeros(len(variance)), np.full(len(variance), np.log(TILT_RANGE))
    bound, multipliers = np.full(len(variance), np.inf), np.tile(at_fit, (len(variance), 1))
    for _ in range(SEARCH_STEPS):
        # The best tilt is usually near the least, so cut at a quarter until one proves too small.
        middle = (3 * low + high) / 4 if not low.any() else (low + high) / 2
        tilt = least_tilt * np.exp(middle)
        multipliers = cone.project(tilt[:, None] * cross + Q @ at_fit - near.slack, multipliers)
        change = multipliers - at_fit
        cross_change, Q_change = np.sum(cross * change, axis=1), change @ Q
        shift = tilt * variance - cross_change
        rise = (Q_change - tilt[:, None] * cross) @ at_fit
        rise += (tilt**2 * variance + np.sum(Q_change * change, axis=1)) / 2 - tilt * cross_change
        bound = np.fmin(bound, shift + (allowance - rise) / tilt)
        low, high = np.where(rise < allowance, (middle, high), (low, middle))
    return bound.reshape(2, -1)


def _bias_bounds(near: Geometry, cone: Cone, cross: np.ndarray) -> np.ndarray:
    """The most that each target is biased upward, and downward, shape (2, k).

    If the truth lies on every row, the bias is `-cross @ mean(multipliers)`, where the multipliers
    project normal noise of the estimate's covariance on the feasible set. Chains whose biases
    cancel if all bind might not all bind, so each side also adds up those that each has alone.
    """
    noise, sides = normal_draws(near.covariance.between(near.A, near.A)), np.array([[1], [-1]])
    found = np.maximum(sides * (-cross @ cone.project(noise).mean(axis=0)), 0)
    if (linked := near.chain[:, None] == near.chain).all():
        return found
    by_row = -cross * Cone(cone.Q * linked).project(noise).mean(axis=0)
    by_chain = by_row @ (near.chain[:, None] == np.unique(near.chain))
    return np.maximum(found, np.maximum(sides[..., None] * by_chain, 0).sum(axis=2))


def normal_draws(covariance: np.ndarray, n: int = N_DRAWS) -> np.ndarray:
    """Fixed normal draws with this covariance, so that an interval is the same every time.

    For a covariance of shape (m, m), the result has shape (max(n, 2 * m), m).
    """
    return _standard_draws(n, len(covariance)) @ square_root(covariance).T


@functools.lru_cache(maxsize=64)
def _standard_draws(n: int, size: int) -> np.ndarray:
    """Antithetic pairs with exactly the right variances, which cuts the simulation error."""
    half = np.random.default_rng(0).standard_normal((max(n // 2, size), size))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half])
