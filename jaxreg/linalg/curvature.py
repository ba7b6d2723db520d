"""A Hessian in the form that solves with it: its levels eliminated, and the rest inverted.

With `H = [[A, B.T], [B, D]]` and `means = B / D`, let `T = [[I, 0], [-means, I]]`. Then
`inv(H) = T @ blockdiag(inv(S), inv(D)) @ T.T`, where `S = A - B.T @ means` is the Schur complement.
For a factor, `means` holds each level's weighted mean of the other columns, and S is the Hessian
of those columns less their level means. With no levels, S is H.
"""

from dataclasses import replace

import numpy as np

from jaxreg.linalg import small
from jaxreg.linalg.blocks import blocks
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.covariance import CHUNK_CELLS, CovarianceMatrix
from jaxreg.linalg.matrices import Runs, row_products, scale_columns
from jaxreg.runtime.backend import Array, by_row, namespace, pytree


@pytree
class Curvature:
    inverse: Array
    """Of the Schur complement, shape (border, border)."""
    means: Array
    """Shape (levels, border)."""
    reciprocal: Array
    """Of the diagonal, shape (levels,). A level with no curvature has 0, and so does not move."""

    @classmethod
    def of(cls, inverse: Array) -> "Curvature":
        """From the inverse of a dense Hessian."""
        xp = namespace(inverse)
        return cls(inverse, xp.zeros((0, len(inverse)), inverse.dtype), xp.zeros(0, inverse.dtype))

    @property
    def n_border(self) -> int:
        return len(self.inverse)

    @property
    def n_levels(self) -> int:
        return len(self.reciprocal)

    def demeaned(self, gradient: Array) -> Array:
        """The border of `T.T @ gradient`: the gradient for the columns less their level means."""
        if not self.n_levels:
            return gradient
        return gradient[: self.n_border] - self.means.T @ gradient[self.n_border :]

    def solve(self, gradient: Array) -> Array:
        """`inv(H) @ gradient`, for shape (coefficients,) or (coefficients, k)."""
        border = self.inverse @ self.demeaned(gradient)
        if not self.n_levels:
            return border
        own = by_row(self.reciprocal, gradient) * gradient[self.n_border :]
        return namespace(border).concatenate([border, own - self.means @ border])

    def updated(self, step: Array, change: Array) -> "Curvature":
        """The BFGS update of the Schur complement, for a `change` in the gradient over a `step`.

        Nocedal and Wright, Numerical Optimization, equation 6.17. It is skipped where the slope
        did not rise along the step.
        """
        xp = namespace(step, self)
        step, change = step[: self.n_border], self.demeaned(change)
        rise = step @ change
        rho = xp.where(rise > 0, 1 / rise, 0)
        image = self.inverse @ change
        half = rho * ((1 + rho * (change @ image)) / 2 * step - image)
        return replace(self, inverse=self.inverse + xp.outer(half, step) + xp.outer(step, half))

    def restricted(self, rows: np.ndarray) -> "Curvature":
        """Over the directions that leave `rows @ coef` as it is. The rows involve no level."""
        return replace(self, inverse=small.restrict(self.inverse, rows[:, : self.n_border]))

    def log_determinant(self) -> Array:
        """Of H, less any level that has no curvature."""
        xp = namespace(self)
        levels = xp.log(xp.where(self.reciprocal > 0, self.reciprocal, 1)).sum()
        return -small.log_determinant(self.inverse) - levels

    def as_covariance(self) -> CovarianceMatrix:
        """`inv(H)`, which gives its block for any chosen terms."""
        return CovarianceMatrix(Bordered.of(self.inverse, self.reciprocal), self.means)

    def sandwich(self, meat: Bordered) -> CovarianceMatrix:
        """`inv(H) @ meat @ inv(H)`."""
        corner, edge = meat.corner, meat.edge
        if self.n_levels:
            edge = meat.edge - meat.diagonal[:, None] * self.means
            corner = corner - meat.edge.T @ self.means - self.means.T @ edge
        inner = Bordered(
            self.inverse @ corner @ self.inverse,
            self.reciprocal[:, None] * edge @ self.inverse,
            self.reciprocal**2 * meat.diagonal,
        )
        return CovarianceMatrix(inner, self.means)

    def sandwich_of_scores(self, scores: Runs | np.ndarray, factor: float = 1) -> CovarianceMatrix:
        """The sandwich whose meat is `factor * scores.T @ scores`, with a row for each group."""
        scores = scores if isinstance(scores, Runs) else Runs.of(scores, self.n_border)
        border, levels = scores.less_means(self.means), scores.levels
        root = np.sqrt(factor)
        influence = border @ (root * self.inverse), scale_columns(levels, root * self.reciprocal)
        return CovarianceMatrix.of_products(*influence, self.means)

    def shared_variances(self) -> Array:
        """What the border adds to each level's entry on the diagonal of `inv(H)`."""
        chunks = blocks(self.n_levels, CHUNK_CELLS // (self.n_border + 1)) or [slice(0)]
        each = (self.means[chunk] for chunk in chunks)
        return namespace(self).concatenate([row_products(x @ self.inverse, x) for x in each])

    def trace_with(self, matrix: Bordered) -> np.ndarray:
        """The trace of `inv(H) @ matrix`."""
        corner = matrix.corner - 2 * (self.means.T @ matrix.edge)
        levels = self.reciprocal + self.shared_variances()
        return np.sum(self.inverse * corner) + levels @ matrix.diagonal


def reciprocal_of(diagonal: Array) -> Array:
    """One over the size of each level's curvature, or 0 where it has none."""
    xp = namespace(diagonal)
    size = xp.abs(diagonal)
    return xp.where(size <= np.finfo(size.dtype).tiny, 0, 1 / size)


def eliminate(hessian: Bordered) -> tuple[Array, Array, Array]:
    """The Schur complement, the means and the reciprocal of the diagonal."""
    if not hessian.n_levels:
        return hessian.corner, hessian.edge, hessian.diagonal
    reciprocal = reciprocal_of(hessian.diagonal)
    means = hessian.edge * reciprocal[:, None]
    return hessian.corner - hessian.edge.T @ means, means, reciprocal


def factorize(hessian: Bordered, floor: float = small.FLAT, convex: bool = False) -> Curvature:
    """The curvature of a Hessian, made positive definite as `small.inverse_root` does.

    `convex` promises that no eigenvalue is negative, which a trace can use.
    """
    schur, means, reciprocal = eliminate(hessian)
    # What elimination leaves of a column is judged against the whole column.
    scale = small.diagonal_scale(hessian.corner)
    if convex and namespace(schur) is not np:
        return Curvature(small.convex_inverse(schur, scale, floor), means, reciprocal)
    root = small.inverse_root(schur, scale, floor)
    return Curvature(root @ root.T, means, reciprocal)


def whitening(hessian: Bordered, floor: float = small.FLAT) -> np.ndarray:
    """The basis in which a Hessian without levels is the identity."""
    return small.inverse_root(hessian.corner, small.diagonal_scale(hessian.corner), floor)
