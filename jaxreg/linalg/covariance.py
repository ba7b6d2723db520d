"""A covariance of the coefficients that is never formed whole, since there may be a million."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.matrices import Matrix, Runs, combined, dense, row_products, scale_columns
from jaxreg.runtime.backend import Array, namespace, pytree
from jaxreg.runtime.threads import in_parallel

CHUNK_CELLS = 1 << 20
"""Contrasts are taken so many cells at a time, to bound the memory that they need."""


@pytree
class CovarianceMatrix:
    """`T @ inner @ T.T`, where T is the change of coordinates that `Curvature` explains.

    Clusters that cut across the levels link them, so the block of the levels in `inner` also has
    `weight * link.T @ link` for each of the `links`. Contrasts have shape (k, coefficients).
    """

    inner: Bordered
    means: Array
    links: tuple[tuple[float, Matrix], ...] = ()

    @classmethod
    def of(cls, matrix: np.ndarray) -> "CovarianceMatrix":
        """From a dense matrix."""
        return cls(Bordered.of(matrix), np.zeros((0, len(matrix))))

    @classmethod
    def of_products(cls, border: np.ndarray, levels: Matrix, means: Array) -> "CovarianceMatrix":
        """The matrix whose `inner` is `F.T @ F`, for F with these two runs of columns."""
        if not levels.size:
            return cls(Bordered.of(border.T @ border, np.zeros(len(means))), means)
        inner = Bordered(border.T @ border, levels.T @ border, np.zeros(len(means)))
        return cls(inner, means, ((1.0, scipy.sparse.csr_array(levels)),))

    def __add__(self, other: "CovarianceMatrix") -> "CovarianceMatrix":
        """Both must come from the same curvature."""
        return replace(self, inner=self.inner + other.inner, links=self.links + other.links)

    def __mul__(self, factor: float) -> "CovarianceMatrix":
        links = tuple((weight * factor, link) for weight, link in self.links)
        return replace(self, inner=self.inner * factor, links=links)

    def __sub__(self, other: "CovarianceMatrix") -> "CovarianceMatrix":
        return self + other * -1.0

    @property
    def n_coef(self) -> int:
        return self.inner.n_border + self.inner.n_levels

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.inner.corner).all() and np.isfinite(self.inner.diagonal).all())

    def _split(self, contrasts: Matrix) -> tuple[Array, Matrix]:
        """The two runs of columns of `contrasts @ T`."""
        runs = Runs.of(contrasts, self.inner.n_border)
        return runs.less_means(self.means), runs.levels

    def variances(self, contrasts: Matrix) -> Array:
        """Of each of `contrasts @ coef`, shape (k,)."""
        inner = self.inner
        if not inner.n_levels:
            return row_products(contrasts @ inner.corner, contrasts)

        def of_chunk(chunk: Matrix) -> Array:
            border, levels = self._split(chunk)
            found = inner.quadratic_forms(Runs(border, levels))
            for weight, link in self.links:
                linked = levels @ link.T
                found = found + weight * row_products(linked, linked)
            return found

        chunks = blocks(contrasts.shape[0], CHUNK_CELLS // (inner.n_border + 1)) or [slice(0)]
        xp = namespace(inner, contrasts)
        each = in_parallel if xp is np else map
        return xp.concatenate(list(each(lambda chunk: of_chunk(contrasts[chunk]), chunks)))

    def level_variances(self) -> np.ndarray:
        """Of each level's `eta` at its own means of the border: the diagonal of their block."""
        linked = (weight * row_products(link.T, link.T) for weight, link in self.links)
        return sum(linked, self.inner.diagonal)

    def standard_errors(self, contrasts: Matrix) -> Array:
        variances = self.variances(contrasts)
        xp = namespace(variances)
        return xp.sqrt(xp.maximum(variances, 0))

    def between(self, first: Matrix, second: Matrix) -> np.ndarray:
        """The covariances of `first @ coef` with `second @ coef`, shape (k1, k2)."""
        inner = self.inner
        if not inner.n_levels:
            return first @ (inner.corner @ second.T)
        (border, levels), (other, other_levels) = self._split(first), self._split(second)
        found = border @ (other @ inner.corner).T
        if inner.has_edge:
            found += border @ combined(other_levels, inner.edge).T
            found += combined(levels, inner.edge) @ other.T
        found += dense(scale_columns(levels, inner.diagonal) @ other_levels.T)
        for weight, link in self.links:
            found += weight * dense((levels @ link.T) @ (other_levels @ link.T).T)
        return found

    def of_border(self) -> "CovarianceMatrix":
        """The covariance of the border's coefficients alone."""
        return CovarianceMatrix.of(self.inner.corner)

    def plus_products(self, moves: np.ndarray) -> "CovarianceMatrix":
        """With `moves.T @ moves` added, for moves of the coefficients, shape (k, coefficients)."""
        if not len(moves):
            return self
        border, levels = Runs.of(moves, self.inner.n_border)
        return self + self.of_products(border, levels + border @ self.means.T, self.means)
