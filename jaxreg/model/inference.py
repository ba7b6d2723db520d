"""What the data say about a fit: worked out from its rows when first asked for, or as saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxreg.inference.covariance import Covariance, Errors, covariance
from jaxreg.inference.separation import find_separation
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.statistics import Statistics, statistics
from jaxreg.inference.support import Support, stiffened, support
from jaxreg.intervals.boundary import Geometry
from jaxreg.intervals.chain_tests import test_chains
from jaxreg.linalg.matrices import Matrix
from jaxreg.model import remarks
from jaxreg.model.specification import Specification
from jaxreg.model.strengths import TermStrength, describe, knot_notes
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
    def infinite(self) -> np.ndarray | None:
        """If parameters are held at a limit: 1 or -1 for each infinite term, and else 0."""

    @property
    def withheld(self) -> np.ndarray:
        """Whether a stated penalty leaves each term without an interval. `shrinks` means all."""

    @property
    def strengths(self) -> list[TermStrength]: ...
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
    withheld: np.ndarray
    strengths: list[TermStrength]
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
    infinite: np.ndarray | None


def _lazy(function: Any) -> Any:
    return cached_property(float64()(one_blas_thread()(function)))


@dataclass(frozen=True)
class Thin:
    """Finds the thin cells when it is first called."""

    solved: SolvedProblem
    spec: Specification
    clusters: Sequence[np.ndarray]

    @cached_property
    def _found(self) -> Support:
        return support(self.solved, self.spec.partitions, self.clusters)

    def __call__(self) -> Support:
        return self._found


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
    lags: int | None = None

    @property
    def basis(self) -> Matrix:
        return self.solved.basis

    @property
    def shrinks(self) -> bool:
        return self.penalty.shrinks and bool(self.withheld.all())

    @cached_property
    def withheld(self) -> np.ndarray:
        return self.spec.withheld(self.penalty)

    @_lazy
    def strengths(self) -> list[TermStrength]:
        return describe(self.spec, self.solved)

    @property
    def infinite(self) -> np.ndarray | None:
        return None if self.spec.infinite is None else self.spec.infinite[self.spec.reported]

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
    def stiffened(self) -> SolvedProblem:
        """The problem that errors and intervals come from."""
        return stiffened(self.solved, self.spec.partitions) if self.spec.system else self.solved

    def default_errors(self, clusters: Sequence[np.ndarray]) -> Errors:
        return Errors(None, self.spec.clusters(clusters), Thin(self.stiffened, self.spec, clusters))

    @_lazy
    def errors(self) -> Errors:
        usual = self.default_errors(self.spec.sample.clusters)
        return usual._replace(kind=self.cov_type, lags=self.lags)

    @_lazy
    def covariance(self) -> Covariance:
        return covariance(self.stiffened, self.errors)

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
        system, solved = self.spec.system, self.stiffened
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
        matrix, df = self.covariance[:2]
        return Boundary(Geometry(inverse, matrix, df, *parts), system.ranges)

    @_lazy
    def tested(self) -> ChainTests | None:
        if (system := self.spec.system) is None or self.shrinks:
            return None
        rows, slopes = [chain.rows for chain in system.chains], system.over_all_terms()
        tests = test_chains(self.stiffened, self.errors, self.covariance, rows, slopes)
        texts, terms = [c.text for c in system.chains], [c.terms.tolist() for c in system.chains]
        values, p_values = np.array(tests).T
        return ChainTests(texts, terms, values, p_values, self._free_estimates())

    def _free_estimates(self) -> np.ndarray:
        """Of the terms without the constraints; NaN if there are none that are finite."""
        solved = replace(self.solved, user_relations=None)
        problem = replace(solved.problem, relations=None)
        free = solved.at(problem, minimum_near(problem, solved.minimum, solved.coef))
        exists = free.minimum.solution.converged and not find_separation(free, list)
        return np.where(exists & solved.estimable, self.basis @ free.coef, np.nan)

    @_lazy
    def facts(self) -> list[tuple[str, str]]:
        return remarks.facts(self.spec, self.solved, self.penalty, self.solver, self.distance)

    @_lazy
    def notes(self) -> list[str]:
        notes = remarks.notes(self.spec, self.solved) + knot_notes(self.spec, self.strengths)
        if self.shrinks or not self.covariance.matrix.is_finite:
            return notes
        notes += remarks.of_errors(self.spec, self.solved, self.covariance, self.errors)
        is_classical = self.cov_type == "classical" or self.covariance.is_classical
        if is_classical and self.solved.band is None:
            robust = covariance(self.stiffened, self.errors._replace(kind="HC1"))
            support, chosen = self.errors.support(), self.cov_type == "classical"
            notes += remarks.disagreement(self.spec, self.solved, support, robust, chosen)
        return notes
