"""What the rest of jaxreg may ask of a design matrix X. Only this package reads its columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np

from jaxreg.linalg.blocks import THREADED_CELLS, Rows, sum_over_blocks
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.curvature import Curvature
from jaxreg.linalg.matrices import Matrix, Runs
from jaxreg.runtime.backend import Array, Tree, namespace


class Design(ABC):
    """A pytree that maps coefficients, shape (coefficients,), to the linear predictor `eta`.

    With one predictor `eta` has shape (rows,), and so do the weights of a Gram matrix. With k of
    them the shapes are (rows, k) and (rows, k, k). In `matvec` and `rmatvec`, a last axis may be
    added to both sides for several sets of coefficients.

    Each product has two halves, so that a loop over blocks of rows does the coefficients' half
    once: `matvec` is `gather(tables(coef))`, and `rmatvec` is `collect(scatter(values))`.
    """

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @property
    @abstractmethod
    def n_coef(self) -> int: ...

    @property
    @abstractmethod
    def dtype(self) -> Any:
        """The type in which the rows are computed."""

    @property
    @abstractmethod
    def row_cost(self) -> int:
        """About how many cells of a dense matrix take as long to multiply as one row does."""

    @property
    @abstractmethod
    def block_height(self) -> int:
        """The rows in a block that suits `gather` and `scatter` on the host."""

    @property
    def hessian_cost(self) -> float | None:
        """About how many gradients take as long as a curvature, if no pilot can stand in for it."""
        return None

    @property
    def n_levels(self) -> int:
        """How many of the last coefficients are the levels of a `Bordered` Gram matrix."""
        return 0

    @property
    def n_border(self) -> int:
        return self.n_coef - self.n_levels

    @property
    def border(self) -> "Design":
        """The columns before the levels."""
        return self

    @property
    def predictor_shape(self) -> tuple[int, ...]:
        """The shape of one row's `eta`."""
        return ()

    @property
    def is_dense(self) -> bool:
        """Whether every cell is held, so that a change of basis makes a row no dearer."""
        return False

    @property
    def is_numeric(self) -> bool:
        """Whether it has no codes and no sparse rows, so that some rows can stand for all."""
        return self.is_dense

    @abstractmethod
    def tables(self, coef: Array) -> Any:
        """The coefficients in the form that `gather` reads."""

    @abstractmethod
    def gather(self, tables: Any) -> Array: ...

    @abstractmethod
    def scatter(self, values: Array, totals: Any = None) -> Any:
        """The sums of the rows, each times its value. They are added to any `totals` so far."""

    @abstractmethod
    def no_totals(self, lanes: int) -> Any:
        """Zeros for `scatter` to add to in a trace, for values with a last axis of `lanes`."""

    @abstractmethod
    def collect(self, totals: Any) -> Array:
        """What `scatter` gave, by coefficient."""

    @abstractmethod
    def gram(self, weights: Array) -> Bordered:
        """`X.T @ diag(weights) @ X`."""

    @abstractmethod
    def leverage(self, curvature: Curvature) -> Array:
        """`x @ inv(H) @ x` for each row x: its leverage for a weight of 1."""

    @abstractmethod
    def take(self, rows: Rows) -> Self: ...

    @abstractmethod
    def group_sums(self, values: np.ndarray, groups: np.ndarray, n_groups: int) -> Runs:
        """On the host, `rmatvec` within each group, shape (groups, coefficients)."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """On the host, X itself, for one predictor. It is sparse unless the design is dense."""

    @abstractmethod
    def column_squares(self, factors: Array = 1.0) -> np.ndarray:
        """On the host, the sum of squares of each column, times a factor for each predictor."""

    @abstractmethod
    def for_device(
        self, coordinates: Coordinates, size: int, dtype: type
    ) -> tuple[np.ndarray, Self]:
        """`X @ origin`; and `X @ basis` as `dtype`, with its first row repeated up to `size`.

        A design with levels takes only a basis that leaves them alone.
        """

    @abstractmethod
    def times(self, basis: Matrix) -> "Design":
        """On the host, `X @ basis`. The levels stay so only if the basis leaves them alone."""

    def sent_to(self, card: jax.Device) -> "Design":
        """A design whose `for_device` works on the card, where that saves the host a product."""
        return self

    def with_dense_border(self) -> "Design":
        """On the host, the same matrix in the form whose Gram matrix is cheapest for few rows."""
        return self

    def level_codes(self) -> np.ndarray:
        """On the host, each row's level; `n_levels` for a row that is in none."""
        return np.zeros(self.n_rows, int)

    def level_sums(self, values: Array, totals: Array = None) -> Array:
        """The first predictor's `scatter` for the levels, with a last entry for the other rows."""
        raise NotImplementedError("This design has no levels.")

    def over_blocks(self, function: Callable[[slice], Tree], height: int | None = None) -> Tree:
        """On the host, the sum of `function` over blocks of the rows."""
        threaded = self.n_rows * self.row_cost >= THREADED_CELLS
        return sum_over_blocks(function, self.n_rows, height or self.block_height, threaded)

    def _in_one_block(self, operand: Array) -> bool:
        return self.n_rows <= self.block_height or namespace(self, operand) is not np

    def matvec(self, coef: Array) -> Array:
        """`X @ coef`."""
        tables = self.tables(coef)
        if self._in_one_block(coef):
            return self.gather(tables)
        eta = np.empty((self.n_rows, *self.predictor_shape, *coef.shape[1:]), self.dtype)

        def fill(rows: slice) -> None:
            eta[rows] = self.take(rows).gather(tables)

        self.over_blocks(fill)
        return eta

    def rmatvec(self, values: Array) -> Array:
        """`X.T @ values`."""
        if self._in_one_block(values):
            return self.collect(self.scatter(values))
        return self.collect(self.over_blocks(lambda rows: self.take(rows).scatter(values[rows])))
