"""The part of the saved format that holds a fit's errors, statistics and constraints."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from jaxreg.io.saved_matrices import SavedBordered, SavedSparse
from jaxreg.io.saved_values import (
    FROM_LIST,
    Array,
    Count,
    Finite,
    FiniteArray,
    Part,
    require,
    require_shape,
)


class SavedSatterthwaite(Part):
    model: Array | SavedBordered
    noise: Array | SavedBordered
    by_term: Array
    variances: Array
    clustered: bool
    skewness: Finite


class SavedCovariance(Part):
    matrix: Array | SavedBordered
    """Of the working coefficients. It is NaN where the fit has no standard errors."""
    df: float
    method: str
    satterthwaite: SavedSatterthwaite | None = None
    bias: FiniteArray | None = None
    prior: Array | SavedBordered | None = None
    """The part of `matrix` that stands for the bias of penalties."""

    def check_shapes(self, n_terms: int, n_working: int) -> None:
        require_shape("covariance.matrix", self.matrix, n_working, n_working)
        if self.prior is not None:
            require_shape("covariance.prior", self.prior, n_working, n_working)
        if self.bias is not None:
            require_shape("bias", self.bias, n_working)
        if (found := self.satterthwaite) is not None:
            require_shape("satterthwaite.model", found.model, n_working, n_working)
            require_shape("satterthwaite.noise", found.noise, n_working, n_working)
            require_shape("satterthwaite.by_term", found.by_term, n_terms)
            require_shape("satterthwaite.variances", found.variances, n_terms)


class SavedStatistics(Part):
    objective: float
    loglik: float
    aic: float
    deviance: float
    null_deviance: float
    r_squared: float
    dispersion: float
    outcome_dispersion: float | None = None
    """Version 1 has none, and `dispersion` serves."""


def _is_finite(saved: np.ndarray | SavedBordered) -> bool:
    return bool(np.isfinite(saved if isinstance(saved, np.ndarray) else saved.corner).all())


class SavedGeometry(Part):
    """A constrained minimum in working coefficients, with its inequalities `A @ step <= slack`."""

    inverse: Array | SavedBordered
    covariance: Array | SavedBordered
    df: float
    A: FiniteArray
    slack: FiniteArray
    multipliers: Array
    chain: FiniteArray

    def check_shapes(self, n_working: int) -> None:
        n_inequalities = self.slack.size
        require_shape("inverse", self.inverse, n_working, n_working)
        require_shape("covariance", self.covariance, n_working, n_working)
        require_shape("A", self.A, n_inequalities, n_working)
        require_shape("slack", self.slack, n_inequalities)
        require_shape("multipliers", self.multipliers, n_inequalities)
        require_shape("chain", self.chain, n_inequalities)

    @model_validator(mode="after")
    def _is_finite_if_used(self) -> Self:
        if _is_finite(self.covariance):
            finite = _is_finite(self.inverse) and np.isfinite(self.multipliers).all()
            require(finite, "it holds a value that is not finite")
        return self


class SavedBoundary(Part):
    geometry: SavedGeometry
    ranges: Array
    """The least and the greatest feasible value of each term."""


class SavedTests(Part):
    chains: list[str]
    terms: list[list[Count]]
    """The positions of each chain's terms."""
    statistics: Array
    p_values: Array
    free: Array
    """The estimates without constraints."""

    def check_shapes(self, n_terms: int) -> None:
        require(len(self.terms) == len(self.chains), "its chains and their terms disagree")
        known = all(position < n_terms for chain in self.terms for position in chain)
        require(known, "a chain has a term that the model lacks")
        require_shape("statistics", self.statistics, len(self.chains))
        require_shape("p_values", self.p_values, len(self.chains))
        require_shape("free", self.free, n_terms)


class SavedStrength(Part):
    """Of a smooth or shrunk term."""

    name: str
    edf: float
    alpha: float
    sd: float


class SavedInference(Part):
    basis: FiniteArray | SavedSparse
    """Maps the working coefficients to the terms; shape (terms, working coefficients)."""
    shrinks: bool
    withheld: list[int] = Field(default_factory=list)
    """Unless it `shrinks` them all, the positions of the terms that get no interval."""
    strengths: list[SavedStrength] = Field(default_factory=list)
    n_obs: Annotated[int, Field(ge=0)]
    df_resid: float
    covariance: SavedCovariance
    statistics: SavedStatistics
    active: list[str]
    boundary: SavedBoundary | None
    tested: SavedTests | None
    settings: dict[str, float]
    facts: list[Annotated[tuple[str, str], FROM_LIST]]
    notes: list[str]
    infinite: FiniteArray | None = None
    """1 or -1 for each term that is infinite. `coef` has large numbers in their place."""

    def check_shapes(self, n_terms: int) -> None:
        n_working = self.basis.shape[-1] if self.basis.shape else 0
        require_shape("basis", self.basis, n_terms, n_working)
        require(all(0 <= j < n_terms for j in self.withheld), "withheld is not among the terms")
        self.covariance.check_shapes(n_terms, n_working)
        if self.infinite is not None:
            require_shape("infinite", self.infinite, n_terms)
        if self.boundary is not None:
            self.boundary.geometry.check_shapes(n_working)
            require_shape("ranges", self.boundary.ranges, 2, n_terms)
        if self.tested is not None:
            self.tested.check_shapes(n_terms)
