"""A problem at its minimum: the slopes, curvatures, leverages and binding relations there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from jaxreg.core import derivatives
from jaxreg.core.newton import eigenvalue_floor
from jaxreg.core.problem import Problem
from jaxreg.core.relations import Relations
from jaxreg.core.smoothing import first_width
from jaxreg.inference import roughness
from jaxreg.inference.row_leverage import RowLeverage
from jaxreg.linalg.blocks import evenly
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import diagonal, own, weighted
from jaxreg.linalg.curvature import Curvature, factorize
from jaxreg.linalg.matrices import Matrix, row_norms
from jaxreg.losses.definition import Loss
from jaxreg.losses.kernel import RowTerms
from jaxreg.losses.predictions import Mean
from jaxreg.strategy.choice import Minimum
from jaxreg.strategy.conditioning import WorkingDesign

EXACT_FIT = 1e-8
"""A row whose leverage is within this of 1 is fitted exactly: its residual is rounding error."""
BINDING = 1e-7
"""In standard errors. The solvers meet a binding relation far more closely than this."""
SUM_ROUNDING = 1e-14
"""The relative error of `A @ coef`, which matters when the fit is nearly perfect."""
TINY_SPREAD = 1e-30
"""Stands for the dispersion of a perfect fit, so that tolerances can be divided by it."""


class Chosen(NamedTuple):
    """The strengths of a model's smooth and shrunk terms."""

    alphas: np.ndarray
    method: str | None = None
    """None if the user gave them all."""


@dataclass(frozen=True)
class AtMinimum:
    """Everything is in the working coefficients, and computed when first needed."""

    problem: Problem
    working: WorkingDesign
    minimum: Minimum
    mean: Mean | None
    weight_scale: float
    """The mean of the user's weights, which `problem.weights` has been divided by."""
    user_relations: Relations | None
    """The problem's relations, over the user's terms."""
    reported: slice
    """The terms that get estimates and errors. The others are absorbed effects."""
    stiffening: np.ndarray | None = None
    """What each row's curvature is multiplied by. See `support.stiffened`."""
    chosen: Chosen | None = None
    has_intervals: bool = True
    """False if a stated penalty holds every term. Otherwise errors allow for any penalty's bias."""

    @property
    def loss(self) -> Loss:
        return self.problem.kernel.loss

    @property
    def coef(self) -> np.ndarray:
        return self.minimum.solution.coef

    @cached_property
    def basis(self) -> Matrix:
        """The reported terms as contrasts. A redundant term's row is zero."""
        basis = self.working.coordinates.basis
        return basis if self.reported == slice(0, basis.shape[0]) else basis[self.reported]

    @property
    def estimable(self) -> np.ndarray:
        return ~self.working.redundant[self.reported]

    @cached_property
    def n(self) -> float:
        return float(self.problem.counts.sum())

    @cached_property
    def eta(self) -> np.ndarray:
        return self.problem.eta(self.coef)

    @cached_property
    def terms(self) -> RowTerms:
        terms = self.problem.terms(self.eta)
        if self.is_constant or (not self.kinked and self._is_perfect(terms)):
            return terms._replace(slope=0 * terms.slope)
        if not self.kinked:
            return terms
        # Some rows lie on a kink, where rounding must not decide which slope they have.
        beside = self.eta + roughness.BESIDE_KINK * first_width(self.problem, self.eta)
        return terms._replace(slope=self.problem.terms(beside).slope)

    @cached_property
    def is_constant(self) -> bool:
        """Whether the response never varies, and the intercept alone can fit it."""
        problem = self.problem
        if self.working.constant is None or problem.relations or problem.penalty_reads_rows:
            return False
        if self.loss.has_several:
            return False
        return all((x[-1] == x[0]).all() and (x == x[0]).all() for x in (problem.y, problem.offset))

    def _is_perfect(self, terms: RowTerms) -> bool:
        """Whether the residuals are only rounding error, which would give tests at random."""
        some = evenly(len(self.eta))
        rounding = SUM_ROUNDING * np.abs(own(terms.curvature)[some] * self.eta[some]).max(axis=0)
        return all(
            (np.abs(slopes) <= rounding).all() for slopes in (terms.slope[some], terms.slope)
        )

    @property
    def kinked(self) -> bool:
        return self.minimum.method in ("interior", "smoothing")

    @cached_property
    def band(self) -> roughness.Band | None:
        """How the curvature is averaged, if that at the minimum itself says too little."""
        if self.loss.exponential_family or self.loss.has_several:
            return None
        if self.kinked or roughness.is_rough(self.problem, self.eta, self.terms):
            return roughness.average_curvature(self.problem, self.eta, self.terms)
        return None

    @cached_property
    def row_curvature(self) -> np.ndarray:
        """For an exponential family it is the expected information, as in R."""
        problem, found = self.problem, self.terms.curvature
        if self.band is not None:
            found = self.band.curvature
        elif self.loss.exponential_family and self.mean is not None and not self.loss.canonical:
            found = problem.kernel.rows(self.eta, self.mean(self.eta), problem.settings).curvature
        return found if self.stiffening is None else found * self.stiffening

    @cached_property
    def information(self) -> Bordered:
        """The Hessian of the mean loss, without penalties."""
        if (moments := self.working.moments) is not None:
            return moments.hessian
        return self.problem.design.gram(weighted(self.problem.shares, self.row_curvature))

    @cached_property
    def hessian(self) -> Bordered:
        return derivatives.plus_penalty_hessian(self.problem, self.information)

    @cached_property
    def free_curvature(self) -> Curvature:
        """Of the mean objective."""
        if self.minimum.method == "direct" and (known := self.minimum.solution.curvature):
            return known
        return factorize(self.hessian, eigenvalue_floor(self.problem))

    @cached_property
    def equalities(self) -> np.ndarray:
        relations = self.problem.relations
        if relations is None:
            return np.zeros((0, self.problem.n_coef))
        return relations.A[relations.is_equality]

    @cached_property
    def curvature(self) -> Curvature:
        """Of the mean objective, within the equalities."""
        return self.free_curvature.restricted(self.equalities)

    @cached_property
    def leverage(self) -> np.ndarray:
        """Of one occurrence of each row. With several predictors, the greatest over them."""
        if self.loss.has_several:
            return self.row_leverage.greatest
        return roughness.leverage(self.problem, self.row_curvature, self.curvature)

    @cached_property
    def row_leverage(self) -> RowLeverage:
        """For several predictors."""
        problem = self.problem
        curvature = weighted(problem.weights / problem.total, self.row_curvature)
        return RowLeverage.of(curvature, problem.design.leverage(self.curvature))

    def inflated(self, scores: np.ndarray, power: float) -> np.ndarray:
        """Each row's score over a power of 1 less its leverage. With 1, it is the jackknife's."""
        if self.loss.has_several:
            return self.row_leverage.inflated(scores, power)
        return scores * np.maximum(1 - self.leverage, EXACT_FIT) ** -power

    @cached_property
    def spread(self) -> float:
        """The dispersion that the slopes show, kept above zero, to state tolerances in."""
        terms = self.terms._replace(curvature=self.row_curvature)
        found = derivatives.dispersion(self.problem, terms)
        return float(np.fmax(found, self.minimum.least_dispersion)) or TINY_SPREAD

    def rough_se(self, contrasts: Matrix) -> np.ndarray:
        """Rough standard errors of `contrasts @ coef`, which are always finite."""
        errors = self.free_curvature.as_covariance().standard_errors(contrasts)
        return errors * np.sqrt(self.spread / self.n)

    @cached_property
    def _binding_tolerance(self) -> np.ndarray:
        assert self.problem.relations is not None
        A = self.problem.relations.A
        return BINDING * self.rough_se(A) + SUM_ROUNDING * (np.abs(A) @ np.abs(self.coef))

    def binding(self, coefs: np.ndarray) -> np.ndarray:
        """Whether each relation binds, shape (k, relations).

        `coefs` has shape (k, coefficients), or only the border of that.
        """
        relations, n_border = self.problem.relations, self.problem.design.n_border
        if relations is None:
            return np.zeros((len(coefs), 0), bool)
        excess = coefs[:, :n_border] @ relations.A[:, :n_border].T - relations.b
        near = np.abs(excess) <= self._binding_tolerance
        return near | ((excess > 0) & relations.is_constraint) | relations.is_equality

    @cached_property
    def binds(self) -> np.ndarray:
        return self.binding(self.coef[None])[0]

    def dimension(self, held: np.ndarray) -> int:
        """The number of coefficients, less those that the `held` relations fix."""
        if self.problem.relations is None or not held.any():
            return self.problem.n_coef
        rows = self.problem.relations.A[held][:, : self.problem.design.n_border]
        rows = rows * np.sqrt(np.diag(self.free_curvature.inverse))
        return self.problem.n_coef - int(np.linalg.matrix_rank(rows / row_norms(rows)[:, None]))

    @cached_property
    def df_model(self) -> float:
        """The trace of the hat matrix, with the terms that a lasso sets to zero left out."""
        problem, relations = self.problem, self.problem.relations
        held = np.zeros(0, bool)
        if relations is not None:
            held = relations.is_two_sided & (self.binds if relations.has_lasso else True)
        if not problem.quadratics:
            return self.dimension(held)
        curvature = self.free_curvature
        if relations is not None:
            curvature = curvature.restricted(relations.A[held])
        return float(curvature.trace_with(self.information))

    @property
    def df_resid(self) -> float:
        return self.n - self.df_model

    @cached_property
    def unweighted_gram(self) -> Bordered:
        """What the design alone says of its columns."""
        return self.problem.design.gram(diagonal(np.ones(self.problem.offset.shape)))

    @cached_property
    def column_norms(self) -> np.ndarray:
        """With 1 for a column of zeros."""
        design, squares = self.problem.design, self.working.squares
        if squares is None:
            squares = (
                design.column_squares() if design.is_dense else self.unweighted_gram.main_diagonal()
            )
        return np.sqrt(np.where(squares > 0, squares, 1))

    def at(self, problem: Problem, minimum: Minimum) -> Self:
        """Another problem on the same rows, with its own minimum."""
        minimum = minimum._replace(solution=minimum.solution._replace(curvature=None))
        return replace(
            self, problem=replace(problem, settings=minimum.solution.settings), minimum=minimum
        )
