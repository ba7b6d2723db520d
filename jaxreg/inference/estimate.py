"""A solved problem, with the quantities at its minimum that all inference starts from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxreg.inference import roughness
from jaxreg.losses.definition import Loss
from jaxreg.losses.tracing import Mean, RowTerms
from jaxreg.objective import derivatives
from jaxreg.objective.conditioning import Design
from jaxreg.objective.problem import Problem, Relations
from jaxreg.solvers import linear
from jaxreg.solvers.choice import Outcome
from jaxreg.solvers.newton import LASSO_FLAT
from jaxreg.solvers.smoothing import first_width


@dataclass(frozen=True)
class Estimate:
    """Everything is in the working coefficients, and computed when first needed."""

    problem: Problem
    design: Design
    outcome: Outcome
    mean: Mean | None
    weight_scale: float
    """The mean of the user's weights, which `problem.weights` has been divided by."""
    stated: Relations | None
    """The problem's relations, over the user's terms."""

    @property
    def loss(self) -> Loss:
        return self.problem.kernel.loss

    @property
    def coef(self) -> np.ndarray:
        descent = self.outcome.descent
        return self.outcome.solution.coef if descent is None else descent.coef

    @cached_property
    def n(self) -> float:
        return float(self.problem.counts.sum())

    @cached_property
    def equalities(self) -> np.ndarray:
        relations = self.problem.relations
        if relations is None:
            return np.zeros((0, self.problem.n_coef))
        return relations.A[np.isinf(relations.low)]

    @cached_property
    def n_free(self) -> int:
        """The number of coefficients, less those that equalities fix."""
        rows = self.equalities / np.linalg.norm(self.equalities, axis=1, keepdims=True)
        return self.problem.n_coef - (int(np.linalg.matrix_rank(rows)) if len(rows) else 0)

    @property
    def df_resid(self) -> float:
        return self.n - self.n_free

    @cached_property
    def eta(self) -> np.ndarray:
        return self.problem.eta(self.coef)

    @cached_property
    def terms(self) -> RowTerms:
        terms = self.problem.terms(self.eta)
        if not self.kinked:
            return terms
        # Some rows lie on a kink, where rounding must not decide which slope they have.
        beside = self.eta + 1e-7 * first_width(self.problem, self.eta)
        return terms._replace(slope=self.problem.terms(beside).slope)

    @property
    def kinked(self) -> bool:
        return self.outcome.method in ("interior", "smoothing")

    @cached_property
    def band(self) -> roughness.Band | None:
        """How the curvature is averaged, if that at the minimum itself says too little."""
        if self.loss.exponential_family:
            return None
        if self.kinked or roughness.is_rough(self.problem, self.eta, self.terms):
            return roughness.average_curvature(self.problem, self.eta, self.terms)
        return None

    @cached_property
    def curvature(self) -> np.ndarray:
        """Of each row. For an exponential family it is the expected information, as in R."""
        if self.band is not None:
            return self.band.curvature
        canonical = self.loss.arguments is not None and self.loss.name in CANONICAL
        if self.loss.exponential_family and self.mean is not None and not canonical:
            problem = self.problem
            return problem.kernel.rows(self.eta, self.mean(self.eta), problem.settings).curvature
        return self.terms.curvature

    @cached_property
    def hessian(self) -> np.ndarray:
        if (moments := self.design.moments) is not None:
            return moments.hessian + derivatives.ridge_hessian(self.problem)
        return derivatives.hessian(self.problem, self.curvature)

    @cached_property
    def root(self) -> np.ndarray:
        """`root @ root.T` is the inverse Hessian."""
        return linear.inverse_root(self.hessian, LASSO_FLAT if self.problem.lasso else linear.FLAT)

    @cached_property
    def inverse(self) -> np.ndarray:
        """The inverse Hessian of the mean objective, within the equalities."""
        return linear.restrict(self.root @ self.root.T, self.equalities)

    @cached_property
    def leverage(self) -> np.ndarray:
        """Of one occurrence of each row."""
        return self.problem.leverage(self.curvature, self.inverse)

    @cached_property
    def spread(self) -> float:
        """The dispersion that the slopes show, kept above zero: a yardstick for tolerances."""
        found = derivatives.dispersion(self.problem, self.terms._replace(curvature=self.curvature))
        return float(np.fmax(found, self.outcome.least_dispersion)) or 1e-30

    @cached_property
    def pearson(self) -> float:
        """The dispersion from Pearson residuals, on the scale of `problem.weights`."""
        if self.df_resid <= 0:
            return np.nan
        problem, slope = self.problem, self.terms.slope
        if self.loss.exponential_family:
            squares = np.where(slope == 0, 0, slope**2 / self.curvature)
        else:
            squares = slope**2 / (problem.counts @ self.curvature / self.n)
        return float((problem.counts * problem.weights) @ squares / self.df_resid)

    @property
    def known_dispersion(self) -> bool:
        return self.loss.likelihood and not self.loss.free_dispersion and self.band is None

    @property
    def dispersion(self) -> float:
        return 1 / self.weight_scale if self.known_dispersion else self.pearson

    def yardstick(self, rows: np.ndarray) -> np.ndarray:
        """Rough standard errors of `rows @ coef`, which are always finite."""
        return np.linalg.norm(rows @ self.root, axis=1) * np.sqrt(self.spread / self.n)

    @property
    def optimum(self) -> "Estimate":
        """The estimate at the minimum itself, which SGD may have stopped short of."""
        outcome = self.outcome
        return (
            self
            if outcome.descent is None
            else replace(self, outcome=outcome._replace(descent=None))
        )

    @cached_property
    def distance(self) -> float:
        """How far SGD stopped from the optimum: the most, over the terms, in standard errors."""
        basis = self.design.basis[~self.design.redundant]
        gaps = basis @ (self.coef - self.outcome.solution.coef)
        if (pilot := self.outcome.pilot) is None:
            errors = self.optimum.yardstick(basis)
        else:
            spread = max(pilot.dispersion, self.outcome.least_dispersion)
            errors = np.sqrt(np.sum(basis @ pilot.inverse * basis, 1) * spread / self.n)
        return float(np.max(np.abs(gaps) / errors))


CANONICAL = ("squared", "logistic", "poisson")
"""Their curvature does not depend on y, so it is its own expectation."""
