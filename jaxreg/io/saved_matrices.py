"""The matrices of a saved model that are too large to write whole."""

from typing import Self

import numpy as np
import scipy.sparse
from pydantic import model_validator

from jaxreg.io.saved_values import Array, Count, FiniteArray, Part, require, require_shape
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.covariance import CovarianceMatrix
from jaxreg.linalg.matrices import Matrix


class SavedSparse(Part):
    """Compressed rows: row i has the `values` in the `columns` from `starts[i]` on."""

    width: Count
    starts: list[Count]
    columns: list[Count]
    values: FiniteArray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        require_shape("values", self.values, len(self.columns))
        ordered = self.starts[:1] == [0] and (np.diff(self.starts) >= 0).all()
        require(ordered and self.starts[-1] == len(self.columns), "its rows do not add up")
        require(max(self.columns, default=-1) < self.width, "a column is out of range")
        return self


class SavedLink(Part):
    weight: float
    matrix: SavedSparse


class SavedBordered(Part):
    """The parts of a covariance with levels. docs/reference/saved-format.md has its formula."""

    corner: Array
    edge: Array | None
    """None for zeros."""
    diagonal: Array
    means: FiniteArray
    links: list[SavedLink]

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.corner) + len(self.diagonal),) * 2

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        require(self.means.ndim == 2, "means is not a matrix")
        n_levels, n_border = self.means.shape
        require_shape("corner", self.corner, n_border, n_border)
        require_shape("edge", self.means if self.edge is None else self.edge, n_levels, n_border)
        require_shape("diagonal", self.diagonal, n_levels)
        require(all(x.matrix.width == n_levels for x in self.links), "a link has the wrong width")
        return self


def describe_matrix(matrix: Matrix) -> np.ndarray | SavedSparse:
    return matrix if isinstance(matrix, np.ndarray) else _describe_sparse(matrix)


def _describe_sparse(matrix: Matrix) -> SavedSparse:
    rows = scipy.sparse.csr_array(matrix)
    starts, columns = rows.indptr.tolist(), rows.indices.tolist()
    return SavedSparse(width=rows.shape[1], starts=starts, columns=columns, values=rows.data)


def restore_matrix(saved: np.ndarray | SavedSparse) -> Matrix:
    if isinstance(saved, np.ndarray):
        return saved
    return scipy.sparse.csr_array((saved.values, saved.columns, saved.starts), saved.shape)


def describe_covariance(matrix: CovarianceMatrix) -> np.ndarray | SavedBordered:
    inner = matrix.inner.held()
    if not inner.n_levels:
        return inner.corner
    return SavedBordered(
        corner=inner.corner,
        edge=inner.edge if inner.edge.any() else None,
        diagonal=inner.diagonal,
        means=np.asarray(matrix.means),
        links=[SavedLink(weight=float(w), matrix=_describe_sparse(x)) for w, x in matrix.links],
    )


def restore_covariance(saved: np.ndarray | SavedBordered) -> CovarianceMatrix:
    if isinstance(saved, np.ndarray):
        return CovarianceMatrix.of(saved)
    edge = np.zeros(saved.means.shape) if saved.edge is None else saved.edge
    links = tuple((link.weight, restore_matrix(link.matrix)) for link in saved.links)
    return CovarianceMatrix(Bordered(saved.corner, edge, saved.diagonal), saved.means, links)
