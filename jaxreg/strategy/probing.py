"""Finds out by evaluation what kind of loss this is: convex, defined everywhere, or two lines."""

from typing import NamedTuple

import numpy as np

from jaxreg.core.problem import Problem
from jaxreg.errors import LossError
from jaxreg.linalg.blocks import evenly
from jaxreg.losses.definition import MAIN
from jaxreg.losses.programs import piece_size
from jaxreg.runtime.backend import first_column

PROBED_ROWS = 4
DISTANCES = np.geomspace(1e-6, 1e6, 56) * 1.0123
"""From y, in its standard deviations. None is round, so that none falls on a kink."""
LINK_SCALE = np.linspace(-20.3, 20.1, 64)
"""Values of `eta` for a loss whose `eta` is not on the scale of y."""
RANDOM_POINTS = 64
"""Of several predictors, at which a loss that is not convex almost surely shows it."""
NOISE = 1e-6
"""A fall in slope or a negative curvature that is below this share may be rounding error."""
NUDGE = 1e-7
"""A relative move off a point, since a loss such as abs(r)**1.5 has no curvature at r = 0."""


class LossShape(NamedTuple):
    convex: bool = True
    everywhere: bool = True
    """No probe made the loss NaN."""
    hinge: tuple[float, float] | None = None
    """If the loss is two lines that meet at `eta = y`, their slopes."""
    convex_in_main: bool = False
    """Of several predictors: whether it is convex in the first while the others are held."""


def probe(problem: Problem) -> LossShape:
    """Evaluate the loss for a few rows, from very near `y` and 0 to very far from them."""
    if problem.kernel.loss.regular:
        return LossShape()
    if problem.kernel.loss.has_several:
        return _probe_several(problem)
    y = problem.y[evenly(problem.n_rows, PROBED_ROWS)][:PROBED_ROWS]
    centres = first_column(y)
    spread = np.std(problem.y[evenly(problem.n_rows)]) or 1.0
    steps = np.r_[-DISTANCES, DISTANCES]
    eta = np.r_[(centres[:, None] + spread * steps).ravel(), LINK_SCALE]
    rows = np.r_[np.repeat(np.arange(len(y)), len(steps)), np.arange(len(LINK_SCALE)) % len(y)]
    settings, estimate = problem.settings, problem.kernel.estimate
    if estimate is not None:
        # At a placeholder for its scale, Huber's loss of large amounts would look like two lines.
        settings = {**settings, **estimate(np.full(1, spread), np.ones(1))}
    terms = problem.kernel.rows(eta, y[rows], settings)
    if not terms.slope.any():
        _refuse_flat(problem, eta)

    finite = np.isfinite(terms.curvature) & np.isfinite(terms.value)
    bent_down = terms.curvature[finite] < -NOISE * np.median(np.abs(terms.curvature[finite]))
    convex = not bent_down.any() and all(
        _rises(eta[kept], terms.slope[kept])
        for kept in (finite & (rows == k) for k in range(len(y)))
    )
    side = np.sign(eta - centres[rows])
    below, above = np.unique(terms.slope[side < 0]), np.unique(terms.slope[side > 0])
    two_lines = y.ndim == 1 and len(below) == len(above) == 1 and below[0] < 0 < above[0]
    hinge = (float(below[0]), float(above[0])) if two_lines else None
    return LossShape(convex, not np.isnan(terms.value).any(), hinge)


def _probe_several(problem: Problem) -> LossShape:
    """At random points, with any cuts in order and then not."""
    loss, (k,) = problem.kernel.loss, problem.design.predictor_shape
    random = np.random.default_rng(0)
    eta = random.normal(0, 2, (piece_size(problem.n_rows), k))
    y = problem.y[random.integers(problem.n_rows, size=len(eta))]
    if loss.classes == "ordered":
        eta[:RANDOM_POINTS, 1 : k - len(loss.predictors)].sort(axis=1)
    terms = problem.kernel.rows(eta, y, problem.settings)
    names = [MAIN, *loss.predictors]
    for name, slope in zip(names, terms.slope.T[[0, *range(k + 1 - len(names), k)]]):
        if not slope.any():
            raise LossError(f"The loss {loss.name!r} does not use its predictor {name!r}.")
    together = terms.slope[:RANDOM_POINTS, : k - len(loss.predictors)]
    is_moved = np.abs(together.sum(axis=1)) > np.sqrt(NOISE) * (np.abs(together).sum(axis=1) + 1)
    if loss.classes == "ordered" and is_moved.mean() > 0.5:
        raise LossError(f"The loss {loss.name!r} must use its cuts and eta only as cut - eta.")
    curvature = terms.curvature[:RANDOM_POINTS]
    values = np.linalg.eigvalsh(curvature[np.isfinite(curvature).all(axis=(1, 2))])
    convex = len(values) and (values[:, 0] >= -NOISE * (1 + values[:, -1])).all()
    in_main = not (terms.curvature[:, 0, 0] < -NOISE).any()
    return LossShape(bool(convex), not np.isnan(terms.value).any(), convex_in_main=in_main)


def _refuse_flat(problem: Problem, eta: np.ndarray) -> None:
    """The probed rows have no slope. Refuse the loss if the other rows have none either."""
    if not any(problem.terms(np.full(problem.n_rows, at)).slope.any() for at in eta[::16]):
        raise LossError(
            f"The loss {problem.kernel.loss.name!r} is flat in eta: its derivative is zero "
            "everywhere, so every fit is as good as any other. It must use eta, and not only "
            "through steps such as round, sign or a comparison."
        )


def _rises(eta: np.ndarray, slope: np.ndarray) -> bool:
    """Whether the slope never falls. It can do so at a kink, which no curvature shows."""
    if not len(eta):
        return True
    slope = slope[np.argsort(eta)]
    typical = min(np.median(np.abs(slope)), 1)
    return not (np.diff(slope) < -NOISE * (np.abs(slope[1:]) + typical / 1000)).any()


def check_derivatives(problem: Problem, eta: np.ndarray) -> None:
    """Refuse a loss whose derivative is not finite where its value is."""
    terms = problem.terms(eta + NUDGE * (1 + np.abs(eta)))
    sums = [term.reshape(len(eta), -1).sum(axis=1) for term in terms]
    bad = np.isfinite(sums[0]) & ~(np.isfinite(sums[1]) & np.isfinite(sums[2]))
    if bad.any():
        row = int(np.argmax(bad))
        raise LossError(
            f"The loss {problem.kernel.loss.name!r} has a finite value but a non-finite derivative "
            f"at eta = {np.round(eta[row], 4)}, y = {problem.y[row]}. The usual cause is "
            "jnp.where: both "
            "branches are differentiated, so a log, root or division that fails in the unused one "
            "spoils the result. Make the input safe too: "
            "jnp.where(ok, jnp.log(jnp.where(ok, x, 1.0)), 0.0)."
        )
