"""Finds out by evaluation what kind of loss this is: convex, defined everywhere, or two lines."""

from typing import NamedTuple

import numpy as np

from jaxreg.backend import first_column
from jaxreg.errors import LossError
from jaxreg.objective.problem import Problem


class Shape(NamedTuple):
    convex: bool
    everywhere: bool
    """No probe made the loss NaN."""
    hinge: tuple[float, float] | None
    """If the loss is two lines that meet at `eta = y`, their slopes."""


def probe(problem: Problem) -> Shape:
    """Evaluate the loss for a few rows, from very near `y` and 0 to very far from them."""
    y = problem.y[:: max(1, len(problem.y) // 4)][:4]
    centres = first_column(y)
    spread = np.std(problem.y[:: max(1, len(problem.y) // 256)]) or 1.0
    steps = np.geomspace(1e-6, 1e6, 56) * 1.0123
    steps = np.r_[-steps, steps]
    eta = np.r_[(centres[:, None] + spread * steps).ravel(), np.linspace(-20.3, 20.1, 64)]
    rows = np.r_[np.repeat(np.arange(len(y)), len(steps)), np.arange(64) % len(y)]
    terms = problem.kernel.rows(eta, y[rows], problem.settings)

    finite = np.isfinite(terms.curvature) & np.isfinite(terms.value)
    bent_down = terms.curvature[finite] < -1e-6 * np.median(np.abs(terms.curvature[finite]))
    convex = not bent_down.any() and all(
        _rises(eta[kept], terms.slope[kept])
        for kept in (finite & (rows == k) for k in range(len(y)))
    )
    side = np.sign(eta - centres[rows])
    below, above = np.unique(terms.slope[side < 0]), np.unique(terms.slope[side > 0])
    two_lines = y.ndim == 1 and len(below) == len(above) == 1 and below[0] < 0 < above[0]
    hinge = (float(below[0]), float(above[0])) if two_lines else None
    return Shape(convex, not np.isnan(terms.value).any(), hinge)


def _rises(eta: np.ndarray, slope: np.ndarray) -> bool:
    """Whether the slope never falls. It can do so at a kink, which no curvature shows."""
    slope = slope[np.argsort(eta)]
    noise = 1e-6 * np.abs(slope[1:]) + 1e-9 * min(np.median(np.abs(slope)), 1) if len(eta) else 0
    return not (np.diff(slope) < -noise).any()


def check_derivatives(problem: Problem, eta: np.ndarray) -> None:
    """Refuse a loss whose derivative is not finite where its value is."""
    # A nudge, since a loss such as abs(r)**1.5 may have no curvature at the one point r = 0.
    nudged = eta + 1e-7 * (1 + np.abs(eta))
    terms = problem.terms(nudged)
    bad = np.isfinite(terms.value) & ~(np.isfinite(terms.slope) & np.isfinite(terms.curvature))
    if bad.any():
        row = int(np.argmax(bad))
        raise LossError(
            f"The loss {problem.kernel.loss.name!r} has a finite value but a non-finite derivative "
            f"at eta = {eta[row]:.4g}, y = {problem.y[row]}. The usual cause is jnp.where: both "
            "branches are differentiated, so a log, root or division that fails in the unused one "
            "spoils the result. Make the input safe too: "
            "jnp.where(ok, jnp.log(jnp.where(ok, x, 1.0)), 0.0)."
        )
