"""The quadratic penalty, of which a ridge is the simplest, and what any penalty gives."""

from dataclasses import replace
from typing import NamedTuple

import scipy.sparse

from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.matrices import Matrix, dense, scale_rows
from jaxreg.runtime.backend import Array, namespace, pytree


class PenaltyTerms(NamedTuple):
    value: Array
    gradient: Array
    row_gain: Array = 0.0
    """For a penalty that depends on the rows: its Hessian is near this much more weight on each."""


@pytree
class Quadratic:
    """`strengths @ (z + shift)**2`, where z is `matrix @ border` followed by the levels."""

    matrix: Matrix
    """Shape (r, border)."""
    shift: Array
    """Shape (r + levels,), as have the strengths."""
    strengths: Array

    def _z(self, coef: Array) -> Array:
        border = self.matrix.shape[1]
        return namespace(self, coef).concatenate([self.matrix @ coef[:border], coef[border:]])

    def expand(self, problem: object, coef: Array) -> PenaltyTerms:
        r, excess = self.matrix.shape[0], self._z(coef) + self.shift
        slopes = 2 * self.strengths * excess
        gradient = namespace(slopes).concatenate([self.matrix.T @ slopes[:r], slopes[r:]])
        return PenaltyTerms(slopes @ excess / 2, gradient)

    def hessian(self) -> Bordered:
        r, twice = self.matrix.shape[0], 2 * self.strengths
        return Bordered.of(dense(self.matrix.T @ scale_rows(self.matrix, twice[:r])), twice[r:])

    def held(self) -> Matrix:
        """On the host, the contrasts that it resists a change in, as a sparse matrix."""
        levels = scipy.sparse.eye_array(len(self.shift) - self.matrix.shape[0])
        rows = scipy.sparse.block_diag([scipy.sparse.csr_array(self.matrix), levels], "csr")
        return rows[self.strengths > 0]

    def in_coordinates(self, coordinates: Coordinates) -> "Quadratic":
        basis, n_levels = coordinates.basis, len(self.shift) - self.matrix.shape[0]
        matrix = dense(self.matrix @ basis[: self.matrix.shape[1], : basis.shape[1] - n_levels])
        return replace(self, matrix=matrix, shift=self.shift + self._z(coordinates.origin))
