"""What the training data say about a fit, worked out when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxreg.backend import float64
from jaxreg.inference import covariance as covariances
from jaxreg.inference.binding import binding
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.estimate import Estimate
from jaxreg.inference.separation import runaway_directions
from jaxreg.inference.statistics import Statistics, statistics
from jaxreg.inference.support import Support, support
from jaxreg.intervals import chain_tests
from jaxreg.intervals.boundary import Geometry
from jaxreg.model import remarks
from jaxreg.model.setup import Setup
from jaxreg.objective import derivatives
from jaxreg.penalties import Penalty
from jaxreg.solvers.choice import solve_from
from jaxreg.solvers.sgd_options import SGD


class Boundary(NamedTuple):
    geometry: Geometry
    ranges: np.ndarray
    """The least and the greatest feasible value of each term."""


class Tested(NamedTuple):
    """Each chain of constraints against the data."""

    chains: list[str]
    terms: list[list[int]]
    statistics: np.ndarray
    p_values: np.ndarray
    free: np.ndarray
    """The estimates without constraints."""


class Record(NamedTuple):
    """What a saved model keeps of its `Evidence`, under the same names."""

    basis: np.ndarray
    shrinks: bool
    n_obs: int
    df_resid: float
    covariance: Covariance
    statistics: Statistics
    active: list[str]
    boundary: Boundary | None
    tested: Tested | None
    settings: dict[str, float]
    facts: list[tuple[str, str]]
    notes: list[str]


@dataclass(frozen=True)
class Evidence:
    setup: Setup
    estimate: Estimate
    penalty: Penalty
    solver: str | SGD
    cov_type: str | None
    device: Any

    def record(self) -> Record:
        return Record(*(getattr(self, name) for name in Record._fields))

    @property
    def basis(self) -> np.ndarray:
        return self.setup.design.basis

    @property
    def shrinks(self) -> bool:
        return self.penalty.shrinks

    @property
    def n_obs(self) -> int:
        return int(self.estimate.n)

    @property
    def df_resid(self) -> float:
        return self.estimate.df_resid

    @property
    def settings(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.estimate.problem.settings.items()}

    @property
    def cov_kind(self) -> str:
        if self.cov_type is not None:
            return self.cov_type
        if self.setup.sample.clusters:
            return "clustered"
        if self.setup.system is not None:
            return "HC3"
        loss = self.estimate.loss
        return "classical" if loss.likelihood and loss.arguments is not None else "HC0"

    @cached_property
    @float64()
    def support(self) -> Support:
        return support(self.estimate, self.setup.sample.clusters)

    @cached_property
    @float64()
    def covariance(self) -> Covariance:
        found = covariances.covariance(self.estimate, self.cov_kind, self.setup.sample.clusters)
        if self.setup.system is None or self.cov_type is not None:
            return found
        return self.floored(found, self.estimate)

    def floored(self, covariance: Covariance, estimate: Estimate) -> Covariance:
        thin = self.support.thin_directions
        return covariance._replace(
            matrix=covariances.with_model_floor(estimate, covariance.matrix, thin)
        )

    @cached_property
    @float64()
    def statistics(self) -> Statistics:
        return statistics(self.estimate, self.setup.sample.encoder.intercept)

    @cached_property
    @float64()
    def binds(self) -> np.ndarray:
        return binding(self.estimate, self.estimate.coef[None])[0]

    @property
    def active(self) -> list[str]:
        system = self.setup.system
        if system is None:
            return []
        return [label for label, binds in zip(*system.binding(self.binds[None])) if binds]

    @cached_property
    @float64()
    def boundary(self) -> Boundary | None:
        system, estimate = self.setup.system, self.estimate
        relations = estimate.problem.relations
        if system is None or relations is None or self.shrinks:
            return None
        chain = np.zeros(len(system.h), int)
        for number, linked in enumerate(system.chains):
            chain[linked.rows] = number
        slack = np.where(self.binds, 0, relations.b - relations.A @ estimate.coef)
        multipliers = np.where(self.binds, estimate.outcome.solution.multipliers, 0)
        # A row that the equalities already fix cannot push the estimate anywhere.
        own = covariances.variances(relations.A, estimate.inverse)
        rows = ~system.equality & (own > 1e-10 * np.sum((relations.A @ estimate.root) ** 2, axis=1))
        parts = (part[rows] for part in (relations.A, slack, multipliers, chain))
        matrix, df, _ = self.covariance
        return Boundary(Geometry(estimate.inverse, matrix, df, *parts), system.ranges)

    @cached_property
    @float64()
    def tested(self) -> Tested | None:
        system = self.setup.system
        if system is None or self.shrinks:
            return None
        free, coef, exists = self._without_constraints()
        found = covariances.covariance(free, self.cov_kind, self.setup.sample.clusters)
        matrix, df, _ = found if self.cov_type else self.floored(found, free)
        tests = []
        for chain in system.chains:
            A = system.G[chain.rows] @ self.basis[system.columns]
            excess, equality = A @ coef - system.h[chain.rows], system.equality[chain.rows]
            tests.append(chain_tests.test_chain(excess, A @ matrix @ A.T, equality, df))
        texts, terms = [c.text for c in system.chains], [c.terms.tolist() for c in system.chains]
        estimates = np.where(exists & self.basis.any(axis=1), self.basis @ coef, np.nan)
        values, p_values = np.array(tests).T
        return Tested(texts, terms, values, p_values, estimates)

    def _without_constraints(self) -> tuple[Estimate, np.ndarray, bool]:
        """The free fit; or, if it is infinite, one Newton step toward it, which is a score test."""
        problem = replace(self.estimate.problem, relations=None)
        outcome = solve_from(problem, self.estimate.outcome, self.estimate.coef)
        solved = replace(problem, settings=outcome.solution.settings)
        free = replace(self.estimate, problem=solved, outcome=outcome, stated=None)
        if outcome.solution.converged and runaway_directions(free) is None:
            return free, free.coef, True
        here = replace(self.estimate, problem=problem, stated=None)
        return (
            here,
            here.coef - here.inverse @ derivatives.expand(problem, here.coef).gradient,
            False,
        )

    @cached_property
    @float64()
    def facts(self) -> list[tuple[str, str]]:
        return remarks.facts(self.setup, self.estimate, self.penalty, self.solver)

    @cached_property
    @float64()
    def notes(self) -> list[str]:
        notes = remarks.notes(self.setup, self.estimate)
        if self.estimate.loss.likelihood and not self.shrinks and self.estimate.band is None:
            notes += remarks.disagreement(self.setup, self.estimate, self.support, self.cov_kind)
        return notes
