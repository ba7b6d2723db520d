"""The minimisation problem as a pytree. A replicate is the same problem with new counts or y."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.backend import Array, namespace, pad_rows
from jaxreg.losses.tracing import Kernel, RowTerms
from jaxreg.objective import products


class Ridge(NamedTuple):
    """The penalty `sum((matrix @ coef + shift)**2)`."""

    matrix: Array
    shift: Array


class Relations(NamedTuple):
    """Rows of `A @ coef - b`, each with a multiplier between `low` and `high`.

    The box is [0, inf) for `<=`, (-inf, inf) for `==`, and [-alpha, alpha] for a lasso term.
    """

    A: Array
    b: Array
    low: Array
    high: Array

    def cost(self, coef: Array) -> Array:
        """What the lasso rows add to the objective."""
        xp = namespace(self, coef)
        return xp.where(xp.isfinite(self.high), self.high, 0) @ xp.abs(self.A @ coef - self.b)

    def recentred(self, origin: np.ndarray, basis: np.ndarray) -> "Relations":
        """The relations on `u`, where `coef = origin + basis @ u`."""
        return self._replace(A=self.A @ basis, b=self.b - self.A @ origin)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Minimise `sum(counts * weights * loss(X @ coef + offset, y)) / total` plus the penalties."""

    X: Array
    y: Array
    offset: Array
    weights: Array
    """Variance weights, with a mean of 1."""
    counts: Array
    """How often each row occurs."""
    total: Array
    settings: Mapping[str, Array]
    kernel: Kernel = field(metadata={"static": True})
    ridge: Ridge | None = None
    relations: Relations | None = None
    firth: Array = None
    """The weight of Firth's term, relative to the summed loss, or None."""
    lasso: bool = field(default=False, metadata={"static": True})
    accelerated: Array | None = None
    """A copy of X on a GPU, on which the host's matrix products then run."""

    @property
    def n_coef(self) -> int:
        return self.X.shape[1]

    @property
    def n_relations(self) -> int:
        return 0 if self.relations is None else len(self.relations.b)

    @property
    def penalized(self) -> bool:
        return self.lasso or self.ridge is not None or self.firth is not None

    @property
    def shares(self) -> Array:
        """Each row's weight in the mean loss."""
        # A value kept from one trace would leak into the next, so only the host keeps it.
        shares = self.__dict__.get("_shares")
        if shares is None:
            shares = self.counts * self.weights / self.total
            if isinstance(shares, np.ndarray):
                self.__dict__["_shares"] = shares
        return shares

    @cached_property
    def thinned(self) -> "Problem | None":
        """Rows that give nearly the same Hessian, if there are many more than that needs."""
        n, p = self.X.shape
        stride = min(16, n // (100 * p))
        if stride < 3 or n * p * p < 5e7 or self.firth is not None:
            return None
        # Even steps would keep to a few months of a monthly panel.
        jitter = np.random.default_rng(0).integers(stride, size=n // stride)
        part = self.subset(stride * np.arange(n // stride) + jitter)
        return replace(part, total=part.counts @ part.weights)

    def times(self, coef: Array) -> Array:
        """`X @ coef`, for a vector or a matrix."""
        if self.accelerated is None:
            return products.times(self.X, coef)
        return np.asarray(self.accelerated @ coef)

    def eta(self, coef: Array) -> Array:
        return self.times(coef) + self.offset

    def terms(self, eta: Array) -> RowTerms:
        """The loss of each row and its derivatives. Absent rows give 0, even if they overflow."""
        terms = self.kernel.rows(eta, self.y, self.settings)
        xp = namespace(eta, self.counts)
        if xp is np and self.counts.all():
            return terms
        return RowTerms(*(xp.where(self.counts > 0, term, 0) for term in terms))

    def combine(self, values: Array) -> Array:
        """The sum of the rows of X, each times its value."""
        if self.accelerated is None:
            return products.combine(self.X, values)
        return np.asarray(values @ self.accelerated)

    def gram(self, values: Array) -> Array:
        """`X.T @ diag(values) @ X`."""
        if self.accelerated is None:
            return products.gram(self.X, values)
        return np.asarray(products.gram(self.accelerated, values))

    def row_norms(self, matrix: Array) -> Array:
        """`x @ matrix @ x` for each row x."""
        return products.row_norms(self.X, matrix)

    def leverage(self, curvature: Array, inverse: Array) -> Array:
        """Of one occurrence of each row, given the inverse of the Hessian of that curvature."""
        return self.weights * curvature * self.row_norms(inverse) / self.total

    def column_squares(self) -> Array:
        return products.over_blocks(lambda rows: products.column_squares(self.X[rows]), self.X)

    def remoteness(self, rows: np.ndarray) -> np.ndarray:
        """The largest entry of each of these rows, over the typical non-zero one of its column."""
        probe = np.ma.masked_equal(np.abs(self.X[:: max(1, len(self.X) // 256)]), 0)
        return (np.abs(self.X[rows]) / np.ma.median(probe, axis=0).filled(np.inf)).max(axis=1)

    def scaled_rows(self, values: Array) -> Array:
        """The rows of X, each times its value."""
        return self.X * values[:, None]

    def recounted(self, counts: Array) -> "Problem":
        """The problem with new counts. Without a penalty the old total gives the same minimiser."""
        total = counts @ self.weights if self.penalized else self.total
        return replace(self, counts=counts, total=total)

    def subset(self, rows: Array) -> "Problem":
        """Some of the rows, with the same total."""
        taken = {name: getattr(self, name)[rows] for name in ROW_FIELDS}
        return replace(self, **taken, accelerated=None)

    def recentred(self, origin: np.ndarray, basis: np.ndarray, size: int, dtype: type) -> "Problem":
        """The problem in `u`, where `coef = origin + basis @ u`, ready to go to a device.

        It has `size` rows of `dtype`. Those added are copies of a real row, with a count of 0.
        """
        ridge = self.ridge
        if ridge is not None:
            ridge = Ridge(ridge.matrix @ basis, ridge.matrix @ origin + ridge.shift)
        eta, X = products.transformed(self.X, origin, basis, size, dtype)
        return replace(
            self,
            X=X,
            y=pad_rows(self.y.astype(dtype), size),
            offset=pad_rows((eta + self.offset).astype(dtype), size),
            weights=pad_rows(self.weights.astype(dtype), size),
            counts=pad_rows(self.counts.astype(dtype), size, 0),
            ridge=ridge,
            relations=self.relations and self.relations.recentred(origin, basis),
            accelerated=None,
        )


ROW_FIELDS = ("X", "y", "offset", "weights", "counts")
