"""Finds the directions in which the data do not pin the coefficients down."""

from typing import NamedTuple

import numpy as np

from jaxreg.inference.estimate import Estimate
from jaxreg.objective import derivatives
from jaxreg.objective.conditioning import exceeds
from jaxreg.objective.problem import Problem

NULL = 1e-11
"""An eigenvalue of a Gram matrix with a unit diagonal that is below this counts as zero."""
MAX_ROWS = 5_000


class Directions(NamedTuple):
    """A subspace of the coefficients, spanned by the orthonormal `vectors` over `scale`."""

    vectors: np.ndarray
    scale: np.ndarray

    def moves(self, rows: np.ndarray) -> np.ndarray:
        """Which of `rows @ coef` change within the subspace."""
        rows = rows / self.scale
        return np.linalg.norm(rows @ self.vectors, axis=1) > 1e-7 * np.linalg.norm(rows, axis=1)

    def part_of(self, coef: np.ndarray) -> np.ndarray:
        return self.vectors @ (coef * self.scale @ self.vectors) / self.scale


def unpinned(problem: Problem, present: np.ndarray, pinned: np.ndarray | None = None) -> Directions:
    """The directions that change no `present` row, no penalty and no `pinned` relation."""
    gram = problem.gram(present.astype(float))
    diagonal = np.diag(gram)
    # A column that is rounding error on these rows must not be scaled up into a real one.
    scale = np.sqrt(np.maximum(diagonal, 1e-20 * problem.column_squares()))
    scale[scale == 0] = 1
    held = [] if problem.ridge is None else [problem.ridge.matrix]
    if (relations := problem.relations) is not None:
        always = relations.low < 0
        held.append(relations.A[always if pinned is None else always | pinned])
    gram = gram / scale / scale[:, None]
    for rows in held:
        units = rows / scale
        units = units / np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-300)
        gram = gram + units.T @ units
    if exceeds(gram, NULL):
        return Directions(gram[:, :0], scale)
    values, vectors = np.linalg.eigh(gram)
    return Directions(vectors[:, values < NULL], scale)


def saturation(problem: Problem, eta: np.ndarray, dispersion: float) -> np.ndarray:
    """+1 or -1 for a row whose loss has all but levelled off in that direction for good, else 0."""
    here, sides = problem.terms(eta).value, np.zeros(len(eta))
    for side in (1, -1):
        gain = here - problem.terms(eta + side * (40 + 2 * np.abs(eta))).value
        sides[(gain >= 0) & (gain * problem.weights < 1e-6 * dispersion)] = side
    return sides * (problem.counts > 0)


def runaway_directions(estimate: Estimate) -> Directions | None:
    """From where the solver stopped, the directions in which the loss falls for ever, if any.

    Only saturated rows can move in them. A linear program then tells separation from rows that
    are merely far out on both sides, and from a way out that a constraint blocks.
    """
    problem, outcome = estimate.problem, estimate.outcome
    if outcome.method != "newton" or problem.firth is not None or estimate.loss.is_squared:
        return None
    if outcome.pilot is not None:
        return None
    optimum = estimate.optimum
    eta, terms = optimum.eta, optimum.terms
    dispersion = float(
        np.fmax(derivatives.dispersion(problem, terms), 1e6 * outcome.least_dispersion)
    )
    # A saturated row's curvature is about what it has left to gain, so most fits stop here.
    if not (np.abs(terms.curvature) * problem.weights < 1e-4 * dispersion).any():
        return None
    sides = saturation(problem, eta, dispersion)
    if not sides.any():
        return None
    flat = unpinned(problem, (sides == 0) & (problem.counts > 0))
    if not flat.vectors.size:
        return None
    from scipy.optimize import linprog

    spanning = flat.vectors / flat.scale[:, None]
    gains = sides[:, None] * problem.times(spanning)
    sizes = np.linalg.norm(gains, axis=1)
    moving = np.flatnonzero(sizes > 1e-9 * sizes.max())
    moving = moving[np.argsort(np.abs(eta[moving]))[:MAX_ROWS]]
    gains = gains[moving] / sizes[moving, None]
    limits = -gains
    if (relations := problem.relations) is not None:
        blocks = relations.A[flat.moves(relations.A)] @ spanning
        limits = np.vstack([limits, blocks / np.linalg.norm(blocks, axis=1, keepdims=True)])
    best = linprog(-gains.sum(axis=0), limits, np.zeros(len(limits)), bounds=(-1, 1))
    return flat if best.status == 0 and best.fun < -1e-6 else None
