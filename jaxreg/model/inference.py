"""What the data say about a fit: worked out from its rows when first asked for, or as saved."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxreg.core import derivatives
from jaxreg.inference import covariance as covariances
from jaxreg.inference.covariance import Clusters, Covariance
from jaxreg.inference.separation import find_separation
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.statistics import Statistics, statistics
from jaxreg.inference.support import Support, support
from jaxreg.intervals import chain_tests
from jaxreg.intervals.boundary import Geometry
from jaxreg.linalg.matrices import Matrix
from jaxreg.model import remarks
from jaxreg.model.specification import Specification
from jaxreg.penalties import Penalty
from jaxreg.runtime.backend import float64
from jaxreg.runtime.threads import one_blas_thread
from jaxreg.strategy.choice import minimum_near
from jaxreg.strategy.sgd_options import SGD

FIXED_ROW = 1e-10
"""A relation that keeps less than this share of its variance within the equalities is fixed."""


class Boundary(NamedTuple):
    geometry: Geometry
    ranges: np.ndarray
    """The least and the greatest feasible value of each term."""


class ChainTests(NamedTuple):
    """Each chain of constraints against the data."""

    chains: list[str]
    terms: list[list[int]]
    statistics: np.ndarray
    p_values: np.ndarray
    free: np.ndarray
    """The estimates without constraints."""


class Inference(Protocol):
    """What a `Fit` can report without its rows. `Training` and `Loaded` both offer it."""

    @property
    def basis(self) -> Matrix:
        """The terms as contrasts of the working coefficients. A redundant term's row is zero."""

    @property
    def shrinks(self) -> bool: ...
    @property
    def n_obs(self) -> int: ...
    @property
    def df_resid(self) -> float: ...
    @property
    def covariance(self) -> Covariance: ...
    @property
    def statistics(self) -> Statistics: ...
    @property
    def active(self) -> list[str]: ...
    @property
    def boundary(self) -> Boundary | None: ...
    @property
    def tested(self) -> ChainTests | None: ...
    @property
    def settings(self) -> dict[str, float]: ...
    @property
    def facts(self) -> list[tuple[str, str]]: ...
    @property
    def notes(self) -> list[str]: ...


class Loaded(NamedTuple):
    """The `Inference` of a saved model."""

    basis: Matrix
    shrinks: bool
    n_obs: int
    df_resid: float
    covariance: Covariance
    statistics: Statistics
    active: list[str]
    boundary: Boundary | None
    tested: ChainTests | None
    settings: dict[str, float]
    facts: list[tuple[str, str]]
    notes: list[str]


def _lazy(function: Any) -> Any:
    return cached_property(float64()(one_blas_thread()(function)))


@dataclass(frozen=True)
class Training:
    """The `Inference` of a fit that still has its rows."""

    spec: Specification
    solved: SolvedProblem
    penalty: Penalty
    solver: str | SGD
    distance: float | None
    """How far SGD stopped from the optimum, in standard errors."""
    cov_type: str | None
    device: Any

    @property
    def basis(self) -> Matrix:
        return self.solved.basis

    @property
    def shrinks(self) -> bool:
        return self.penalty.shrinks

    @property
    def n_obs(self) -> int:
        return int(self.solved.n)

    @_lazy
    def df_resid(self) -> float:
        return self.solved.df_resid

    @property
    def settings(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.solved.problem.settings.items()}

    @_lazy
    def clusters(self) -> Clusters:
        return self.spec.clusters(self.spec.sample.clusters)

    @property
    def cov_kind(self) -> str:
        if self.cov_type is not None:
            return self.cov_type
        if self.spec.sample.clusters:
            return "CR1"
        return self.solved.loss.cov_type if self.spec.system is None else "HC3"

    @_lazy
    def support(self) -> Support:
        return support(self.solved, self.spec.partitions, self.spec.sample.clusters)

    @_lazy
    def covariance(self) -> Covariance:
        return self._covariance_of(self.solved)

    def _covariance_of(self, solved: SolvedProblem) -> Covariance:
        found = covariances.covariance(solved, self.cov_kind, self.clusters)
        if self.spec.system is None or self.cov_type is not None:
            return found
        thin = self.support.thin_directions
        return found._replace(matrix=covariances.with_model_floor(solved, found.matrix, thin))

    @_lazy
    def statistics(self) -> Statistics:
        return statistics(self.solved)

    @_lazy
    def active(self) -> list[str]:
        if (system := self.spec.system) is None:
            return []
        return [label for label, binds in zip(*system.binding(self.solved.binds[None])) if binds]

    @_lazy
    def boundary(self) -> Boundary | None:
        system, solved = self.spec.system, self.solved
        relations = solved.problem.relations
        if system is None or relations is None or self.shrinks:
            return None
        chain = np.zeros(len(system.h), int)
        for number, linked in enumerate(system.chains):
            chain[linked.rows] = number
        slack = np.where(solved.binds, 0, relations.b - relations.A @ solved.coef)
        multipliers = np.where(solved.binds, solved.minimum.solution.multipliers, 0)
        # A row that the equalities already fix cannot push the estimate anywhere.
        inverse, free = solved.curvature.as_covariance(), solved.free_curvature.as_covariance()
        moves = inverse.variances(relations.A) > FIXED_ROW * free.variances(relations.A)
        parts = (x[moves & ~system.equality] for x in (relations.A, slack, multipliers, chain))
        matrix, df, _ = self.covariance
        return Boundary(Geometry(inverse, matrix, df, *parts), system.ranges)

    @_lazy
    def tested(self) -> ChainTests | None:
        system, relations = self.spec.system, self.solved.problem.relations
        if system is None or relations is None or self.shrinks:
            return None
        free, coef, exists = self._without_constraints()
        matrix, df, _ = self._covariance_of(free)
        tests = []
        for chain in system.chains:
            A, equality = relations.A[chain.rows], system.equality[chain.rows]
            excess = A @ coef - system.h[chain.rows]
            tests.append(chain_tests.test_chain(excess, matrix.between(A, A), equality, df))
        texts, terms = [c.text for c in system.chains], [c.terms.tolist() for c in system.chains]
        estimates = np.where(exists & self.solved.estimable, self.basis @ coef, np.nan)
        values, p_values = np.array(tests).T
        return ChainTests(texts, terms, values, p_values, estimates)

    def _without_constraints(self) -> tuple[SolvedProblem, np.ndarray, bool]:
        """The free fit; or, if it is infinite, one Newton step toward it, which is a score test."""
        solved = replace(self.solved, user_relations=None)
        problem = replace(solved.problem, relations=None)
        free = solved.at(problem, minimum_near(problem, solved.minimum, solved.coef))
        if free.minimum.solution.converged and not find_separation(free, list):
            return free, free.coef, True
        here = solved.at(problem, solved.minimum)
        gradient = derivatives.expand(problem, here.coef).gradient
        return here, here.coef - here.curvature.solve(gradient), False

    @_lazy
    def facts(self) -> list[tuple[str, str]]:
        return remarks.facts(self.spec, self.solved, self.penalty, self.solver, self.distance)

    @_lazy
    def notes(self) -> list[str]:
        notes = remarks.notes(self.spec, self.solved)
        if self.solved.loss.is_likelihood and not self.shrinks and self.solved.band is None:
            robust = self.covariance
            if is_classical := self.cov_kind == "classical":
                robust = covariances.covariance(self.solved, "HC1", self.clusters)
            notes += remarks.disagreement(
                self.spec, self.solved, self.support, robust, is_classical
            )
        return notes
