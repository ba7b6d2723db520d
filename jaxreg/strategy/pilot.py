"""Newton on many dense rows: a pilot fit on some of them supplies the start and the curvature."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.core.derivatives import dispersion, hessian
from jaxreg.core.newton import Newton, eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.solution import Solution
from jaxreg.linalg.by_predictor import own, weighted
from jaxreg.linalg.curvature import Curvature, factorize
from jaxreg.linalg.dense import cache_height

ROWS_A_TERM = 100
"""With so many rows a term, a pilot's Hessian is within about 20% in every direction."""
STRIDES = range(3, 17)
"""A pilot on more of the rows saves nothing. One on fewer costs more passes than it saves."""
LEAST_WORK = 5e7
"""A Gram matrix of fewer rows times columns squared takes about a millisecond."""
MAX_LEVERAGE = 0.25
"""A direction in which one row has more than this share rests on a few of them."""
MAX_INFLATION = 1e6
"""A variance inflation factor above this means that the rows miss a direction."""
TAIL_ROWS, HEAVY_TAIL = 2048, 0.05
"""Among so many rows, the largest has under 1% of a normal column's sum of squares."""
TINY = 1e-100
"""Stands for a sum of squares of zero, so that any row with an entry there is drawn."""
SKETCH = 32
"""So many random directions put a leverage of 1 below the limit less than once in 100,000 times."""
PILOT_ITERATIONS = 12
"""Twice what a sound pilot needs. Past that, plain Newton is the quicker way."""
ROUNDS, ROUND_ITERATIONS = 3, 12
"""Of passes over all the rows. With light tails one round is enough."""
LAST_STEP_GAIN = 5
"""If one round is enough, its last step, which is still taken, leaves a fifth of the error."""


class Pilot(NamedTuple):
    solution: Solution
    curvature: Curvature
    dispersion: float


def thinned(problem: Problem) -> Problem | None:
    """Rows that give nearly the same Hessian, if there are many more than that needs.

    A structured design has none, since it would lose its thin levels and its Hessian is cheap.
    """
    n, p = problem.n_rows, problem.n_coef
    stride = min(STRIDES[-1], n // (ROWS_A_TERM * p))
    worthwhile = stride in STRIDES and n * p * p >= LEAST_WORK
    if not (worthwhile and problem.design.is_numeric) or problem.penalty_reads_rows:
        return None
    # Even steps would keep to a few months of a monthly panel.
    jitter = np.random.default_rng(0).integers(stride, size=n // stride)
    return problem.take(stride * np.arange(n // stride) + jitter).alone()


def ever_thinner(part: Problem) -> list[Problem]:
    """These rows and each further thinning of them, from the fewest up."""
    thinner = thinned(part)
    return [part] if thinner is None else [*ever_thinner(thinner), part]


def _has_remote_rows(part: Problem) -> bool:
    """Whether a column has heavy tails or is nearly always zero, so that thinning distorts it."""
    if not part.design.is_dense:
        return False
    squares = part.design.take(slice(None, None, -(-part.n_rows // TAIL_ROWS))).matrix() ** 2
    return bool((squares.max(axis=0) >= HEAVY_TAIL * squares.sum(axis=0)).any())


def _by_importance(problem: Problem, part: Problem) -> tuple[Problem, np.ndarray]:
    """Rows drawn with more chance the larger they are, and whether each was left to chance.

    They are counted so that their objective estimates that of all. `part` is the even sample.
    """
    design, sizes = problem.design, np.empty(problem.n_rows)
    per_unit = part.n_rows / np.maximum(part.design.column_squares(), TINY) / problem.n_coef

    def fill(rows: slice) -> None:
        sizes[rows] = np.dot(design.take(rows).matrix() ** 2, per_unit)

    design.over_blocks(fill, cache_height(problem.n_coef))
    even = part.n_rows / problem.n_rows
    chances = np.clip(even * sizes, even, 1)
    rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
    drawn = problem.take(rows)
    counts = drawn.counts * even / chances[rows]
    return replace(drawn, counts=counts).alone(), chances[rows] < 1


def run_pilot(
    part: Problem, newton: Newton, start: Solution, by_chance: np.ndarray | bool = True
) -> Pilot | None:
    """The minimum over the thinned rows, if they can stand for the others."""
    found = replace(newton, max_iterations=PILOT_ITERATIONS, keeps_curvature=True).minimize(
        part, start
    )
    assert found.curvature is not None
    terms = part.terms(part.eta(found.coef))
    if not found.converged or not is_representative(
        part, found.curvature, terms.curvature, by_chance
    ):
        return None
    return Pilot(found._replace(curvature=None), found.curvature, dispersion(part, terms))


def is_representative(
    part: Problem,
    curvature: Curvature,
    row_curvature: np.ndarray,
    by_chance: np.ndarray | bool = True,
) -> bool:
    """False if a direction rests on few of these rows or on none, as that of a rare level does.

    A row that is not here `by_chance` stands for itself alone, and so may have any leverage.
    """
    # A row that is flat here may not be so at the minimum over all, so each counts as average.
    design, by_chance = part.design, np.broadcast_to(by_chance, part.n_rows)
    mean = np.abs(own(row_curvature))[by_chance].mean(axis=0)
    squares = design.column_squares(mean)
    inflation = np.diag(curvature.inverse) * squares / part.n_rows
    if not (squares.all() and inflation.max() < MAX_INFLATION):
        return False
    root = np.linalg.cholesky(curvature.inverse)
    if (p := len(root)) > SKETCH:
        root = root @ np.random.default_rng(0).normal(0, SKETCH**-0.5, (p, SKETCH))
    whitened = design.matvec(root)
    leverage = weighted(
        part.shares * by_chance, mean * np.einsum("...j,...j->...", whitened, whitened)
    )
    return leverage.max() < MAX_LEVERAGE


class Piloted(NamedTuple):
    """A solver: passes over all the rows with a pilot's curvature, or else plain Newton."""

    newton: Newton
    part: Problem

    def minimize(self, problem: Problem, start: Solution) -> Solution:
        newton, accuracy = self.newton, self.newton.accuracy
        # The pilot's minimum is off by a standard error in each direction anyway.
        rough = replace(newton, accuracy=accuracy._replace(errors=np.sqrt(problem.n_coef)))
        is_uneven = _has_remote_rows(self.part)
        part, by_chance = _by_importance(problem, self.part) if is_uneven else (self.part, True)
        part = replace(part, settings=problem.settings)
        pilot = run_pilot(part, rough, start, by_chance)
        found = None if pilot is None else self._refine(problem, part, pilot)
        return newton.minimize(problem, start) if found is None else found

    def _refine(self, problem: Problem, part: Problem, pilot: Pilot) -> Solution | None:
        """A round is slow if remote rows have changed the curvature, so the next takes it anew."""
        accuracy, found, curvature = self.newton.accuracy, pilot.solution, pilot.curvature
        iterations, errors = found.iterations, LAST_STEP_GAIN * accuracy.errors
        for _ in range(ROUNDS):
            refining = replace(
                self.newton,
                accuracy=accuracy._replace(errors=errors),
                curvature=curvature,
                max_iterations=ROUND_ITERATIONS,
            )
            found = refining.minimize(problem, found)
            iterations += found.iterations
            if found.converged:
                return found._replace(iterations=iterations)
            row_curvature = part.terms(part.eta(found.coef)).curvature
            curvature = factorize(hessian(part, row_curvature), eigenvalue_floor(problem))
            errors = accuracy.errors
        return None
