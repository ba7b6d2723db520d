"""Searches a loss that is not convex for lower minima than the one that the usual start reached.

A wrong valley is held by some of the rows. So the further starts are fits to half of them: the half
nearest the centre of the design, which lacks any outliers in the columns, and the half that the
known minimum fits worst, which another valley may fit well.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.newton import Accuracy, Newton
from jaxreg.core.problem import Problem
from jaxreg.errors import LossError
from jaxreg.linalg.by_predictor import diagonal, own, weighted
from jaxreg.linalg.curvature import factorize
from jaxreg.losses.programs import MOST_PIECES, SIZES
from jaxreg.strategy.choice import Minimum, minimum_near
from jaxreg.strategy.start import starting_point

SEARCHED_ROWS, ROWS_A_TERM = MOST_PIECES * SIZES[0], 20
"""The search reads the greater of these numbers of rows. The first fills the smallest program."""
REMOTE_SHARE = 0.1
"""Of those rows, this share is the most remote of all, since one such row can make a valley."""
CONCENTRATIONS = 3
"""Outliers in a group hide each other's leverage, so it is measured again from the nearer half so
many times, as for a minimum covariance determinant."""
HALF_ITERATIONS, ROUGH_ITERATIONS = 6, 30
"""A fit to half the rows need only get into a valley. One that takes longer is on a plateau."""
ROUGH = 0.1
"""In standard errors: enough to tell valleys apart. Minima whose objectives differ by less than a
step of this length would cost count as one."""


def lower_minima(problem: Problem, known: Minimum, constant: np.ndarray | None) -> list[Minimum]:
    """From the lowest up. Some may be separations. `constant` is that of `starting_point`."""
    part = replace(_sample(problem), relations=None, penalties=problem.quadratics)
    newton = Newton(Accuracy(ROUGH, known.least_dispersion), max_iterations=ROUGH_ITERATIONS)
    coef = known.solution.coef
    terms = part.terms(part.eta(coef))
    dispersion = 1.0 if part.kernel.loss.likelihood else derivatives.dispersion(part, terms)
    slight = ROUGH**2 * np.fmax(dispersion, known.least_dispersion)

    def floor_from(start: np.ndarray) -> tuple[np.ndarray, float]:
        found = newton.minimize(part, part.start_at(start)).coef
        return found, derivatives.objective(part, found)

    floors, found = [floor_from(coef)[1]], []
    for order in (_from_the_centre(part), np.argsort(-terms.value)):
        half = part.take(order[: (len(order) + 1) // 2]).alone()
        with suppress(LossError):  # The user's loss may be undefined where a start leads.
            start = half.start_at(starting_point(half, known.shape, constant))
            start = replace(newton, max_iterations=HALF_ITERATIONS).minimize(half, start)
            bottom, floor = floor_from(start.coef)
            if (np.abs(floor - np.array(floors)) > slight / part.total).all():
                floors.append(floor)
                found.append(minimum_near(problem, known, bottom)._replace(by_search=True))
    if not found:
        return []
    to_beat = derivatives.objective(problem, coef) - slight / problem.total
    values = [derivatives.objective(problem, each.solution.coef) for each in found]
    return [found[k] for k in np.argsort(values) if values[k] < to_beat]


def _sample(problem: Problem) -> Problem:
    """The most remote rows, and random ones that are counted so as to stand for the rest."""
    n, size = problem.n_rows, max(SEARCHED_ROWS, ROWS_A_TERM * problem.n_coef)
    if n <= size:
        return problem
    drawn, n_remote = np.random.default_rng(0).choice(n, size, False), int(REMOTE_SHARE * size)
    remote = np.argpartition(_remoteness(problem, drawn), -n_remote)[-n_remote:]
    others = drawn[~np.isin(drawn, remote)][: size - n_remote]
    part = problem.take(np.r_[remote, others])
    stands_for = np.repeat([1, (n - n_remote) / len(others)], [n_remote, len(others)])
    return replace(part, counts=part.counts * stands_for * size / n).alone()


def _remoteness(problem: Problem, among: np.ndarray) -> np.ndarray:
    """Each row's leverage against those `among`, added up over the predictors."""
    some = problem.take(among)
    gram = some.design.gram(diagonal(weighted(some.shares, np.ones(some.offset.shape))))
    leverage = own(problem.design.leverage(factorize(gram)))
    return leverage.reshape(problem.n_rows, -1).sum(axis=1)


def _from_the_centre(problem: Problem) -> np.ndarray:
    """The rows in order of their distance from the bulk of the design."""
    nearer = np.arange(problem.n_rows)
    for _ in range(1 + CONCENTRATIONS):
        order = np.argsort(_remoteness(problem, nearer))
        nearer = order[: (len(order) + 1) // 2]
    return order
