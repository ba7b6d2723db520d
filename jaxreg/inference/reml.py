"""Chooses the strengths of penalties by restricted maximum likelihood.

A quadratic penalty is a normal prior. With the coefficients integrated out by Laplace's method,
which is exact for least squares, the negative log-likelihood of the log strengths `rho` is

    V = N * F / phi + log(det(H)) / 2 - rank @ rho / 2 + a function of phi,

for the objective's minimum F and Hessian H, N rows and the dispersion phi (Wood, 2011). With S the
Hessian of one penalty and b the coefficients, its slope in that penalty's `rho` is

    N * b @ S @ b / (2 * phi) - edf / 2 - drift @ inv(H) @ S @ b / 2,

where `edf = rank - trace(inv(H) @ S)`, and `drift` is the gradient of `log(det(H))` in b.

The rows give only the loss's Hessian and `drift`. So each round holds those still while Newton's
method finds where the slopes are zero, and then fits the model there. A few rounds are enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxreg.core.newton import eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.quadratic import Adjustable
from jaxreg.inference.at_minimum import TINY_SPREAD
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import weighted
from jaxreg.linalg.curvature import Curvature, factorize
from jaxreg.linalg.matrices import row_products
from jaxreg.linalg.small import diagonal_scale, inverse_root
from jaxreg.losses.third import curvature_slopes
from jaxreg.strategy.choice import Nearby

Refit = Callable[[Problem, Nearby], SolvedProblem]
"""Solves a problem from a start."""

SETTLED, EXACT = 1e-3, 1e-7
"""The last round and the last Newton step, in standard errors of `rho`. Both are still taken."""
ROUGHEST_FIT = 1.0
"""In standard errors. While the strengths still move, a fit need be no closer than they are."""
MAX_ROUNDS, MAX_STEPS = 100, 100
LONGEST_ROUND, LONGEST_STEP = 10.0, 2.0
"""In `rho`. V is flat far from its minimum, so a full step can be much too long."""
SHORTEN, LENGTHEN = 0.5, 1.2
"""What a turn, and a move in the same direction, do to that limit. They are Rprop's numbers."""
NO_EDF = 1e-4
"""A penalty that leaves its term fewer degrees of freedom is as good as infinite."""
NO_SLOPE = 1e-9
"""A smaller slope of V is rounding error, as where other terms can stand in for this one."""
WIDEST_FALL = 25.0
"""From the first `rho`. Data without noise would have it fall until H has no digits left."""
FLATTEST = 1e-6
"""The least eigenvalue of V's scaled Hessian, for two terms that the data cannot tell apart."""


class Found(NamedTuple):
    alphas: np.ndarray
    near: Nearby
    """A start for the fit with those strengths."""
    settled: bool = True


def choose(solved: SolvedProblem, penalty: Adjustable, alphas: np.ndarray, refit: Refit) -> Found:
    """`solved` is the fit at these `alphas`."""
    rho, limit = np.log(alphas), _Limit(LONGEST_ROUND)
    least = rho - WIDEST_FALL
    for _ in range(MAX_ROUNDS):
        criterion = _Criterion(solved, penalty, rho)
        move = limit.shortened(criterion.minimum(np.maximum(least, rho - LONGEST_ROUND)) - rho)
        rho = rho + move
        there = criterion.at(rho)
        near, length = Nearby(there.coef, there.curvature), there.length_of(move)
        if length < SETTLED or criterion.is_exact(move):
            return Found(np.exp(rho), near)
        problem = penalty.applied(solved.problem, np.exp(rho))
        solved = refit(problem, near._replace(errors=min(length, ROUGHEST_FIT)))
    return Found(np.exp(rho), Nearby(solved.coef), settled=False)


class _Limit:
    """Shortens moves that go to and fro. It needs no value of V, which jumps with a lasso."""

    def __init__(self, longest: float) -> None:
        self.longest = longest
        self.radius: np.ndarray | float = longest
        self.last: np.ndarray | float = 0.0

    def shortened(self, move: np.ndarray) -> np.ndarray:
        factor = np.where(move * self.last < 0, SHORTEN, LENGTHEN)
        self.radius = np.minimum(self.radius * factor, self.longest)
        self.last = np.clip(move, -self.radius, self.radius)
        return self.last


class _Point(NamedTuple):
    """V at some strengths."""

    coef: np.ndarray
    curvature: Curvature
    edf: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray
    """Without the small part that comes from `drift`."""

    def length_of(self, move: np.ndarray) -> float:
        """In standard errors."""
        return float(np.sqrt(np.abs(np.diag(self.hessian)) @ move**2))

    def newton_step(self, can_fall: np.ndarray) -> np.ndarray:
        is_infinite = (self.edf < NO_EDF) & (self.gradient < NO_SLOPE)
        moving, step = ~is_infinite & (can_fall | (self.gradient < 0)), np.zeros(len(self.edf))
        hessian = self.hessian[np.ix_(moving, moving)]
        root = inverse_root(hessian, diagonal_scale(hessian), FLATTEST)
        step[moving] = -root @ (self.gradient[moving] @ root)
        return np.nan_to_num(step)


@dataclass(frozen=True)
class _Criterion:
    """V near one fit, whose loss is taken to be quadratic, and whose binding relations stay so."""

    solved: SolvedProblem
    penalty: Adjustable
    rho: np.ndarray

    def is_exact(self, move: np.ndarray) -> bool:
        """Whether a further round would find the same."""
        is_quadratic = self.solved.minimum.method == "direct" and not self.penalty.fixed.any()
        return is_quadratic and bool(np.abs(move).max() < LONGEST_ROUND - LONGEST_STEP)

    def minimum(self, least: np.ndarray) -> np.ndarray:
        rho, limit = self.rho, _Limit(LONGEST_STEP)
        for _ in range(MAX_STEPS):
            here = self.at(rho)
            step = np.maximum(limit.shortened(here.newton_step(rho > least)), least - rho)
            rho = rho + step
            if here.length_of(step) < EXACT:
                break
        return rho

    @cached_property
    def _information(self) -> Bordered:
        """The observed one, which Laplace's method needs."""
        solved, problem = self.solved, self.solved.problem
        if (curvature := solved.terms.curvature) is solved.row_curvature:
            return solved.information
        return problem.design.gram(weighted(problem.shares, curvature))

    def _curvature(self, rho: np.ndarray) -> Curvature:
        problem, multipliers = self.solved.problem, self.solved.minimum.solution.multipliers
        hessian = self._information + self.penalty.at(np.exp(rho)).hessian()
        curvature = factorize(hessian, eigenvalue_floor(problem))
        if (relations := problem.relations) is None:
            return curvature
        binds = (relations.low < multipliers) & (multipliers < relations.high)
        return curvature.restricted(relations.A[binds])

    @cached_property
    def _at_fit(self) -> Curvature:
        return self._curvature(self.rho)

    @cached_property
    def _drift(self) -> np.ndarray:
        solved, problem = self.solved, self.solved.problem
        if solved.loss.squared:
            return np.zeros(problem.n_coef)
        leverage = problem.design.leverage(self._at_fit)
        slopes = curvature_slopes(problem.kernel, solved.eta, problem.y, problem.settings, leverage)
        slopes = np.where(np.isfinite(slopes), slopes, 0)  # A row far out in a tail may overflow.
        return problem.design.rmatvec(weighted(problem.shares, slopes))

    def at(self, rho: np.ndarray) -> _Point:
        solved, penalty, curvature = self.solved, self.penalty, self._curvature(rho)
        change = penalty.parts(np.exp(rho) - np.exp(self.rho), solved.coef).sum(axis=1)
        coef = solved.coef - curvature.solve(change)
        pulls = penalty.parts(np.exp(rho), coef)
        moves = curvature.solve(pulls)
        traces, products = self._traces(curvature, penalty.strengths(np.exp(rho)))
        (dispersion, df), total = self._dispersion, solved.problem.total
        least = max(solved.minimum.least_dispersion, TINY_SPREAD)
        scale = total / np.fmax(dispersion + total * (change @ coef) / df, least)
        edf = penalty.ranks - traces
        costs = scale * (coef @ pulls) / 2
        hessian = np.diag(costs + traces / 2) - scale * pulls.T @ moves - products / 2
        hessian -= 2 * np.outer(costs, costs) / df
        return _Point(coef, curvature, edf, costs - edf / 2 - self._drift @ moves / 2, hessian)

    @cached_property
    def _dispersion(self) -> tuple[float, float]:
        """At the fit, with its degrees of freedom. Where the slopes are zero it is Pearson's."""
        solved, alphas = self.solved, np.exp(self.rho)
        if solved.prior_has_model_dispersion:
            return solved.dispersion, np.inf
        traces = self._traces(self._at_fit, self.penalty.strengths(alphas))[0]
        df = solved.df_resid + (self.penalty.ranks - traces).sum()
        costs = solved.coef @ self.penalty.parts(alphas, solved.coef)
        return (solved.pearson * solved.df_resid + solved.problem.total * costs.sum()) / df, df

    def _traces(self, curvature: Curvature, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trace of `inv(H) @ S` for each penalty, and that of the product of each two of those.

        The levels' block of `inv(H)` is never formed. Only one penalty can hold them.
        """
        rows, means, reciprocal = self.penalty.matrix, curvature.means, curvature.reciprocal
        border, levels = np.split(2 * strengths, [rows.shape[0]], axis=1)
        across = (rows @ curvature.inverse).T
        within = rows @ across
        traces, products = border @ np.diag(within), border @ within**2 @ border.T
        for j in np.flatnonzero(levels.any(axis=1)):
            own, shared = levels[j], curvature.shared_variances()
            scatter = means.T @ (own[:, None] * means)
            spread = curvature.inverse @ scatter
            traces[j] += own @ (reciprocal + shared)
            mixed = border @ row_products(across.T @ scatter, across.T)
            products[j] += mixed
            products[:, j] += mixed
            products[j, j] += np.sum(spread * spread.T)
            products[j, j] += own**2 @ (reciprocal * (reciprocal + 2 * shared))
        return traces, products
