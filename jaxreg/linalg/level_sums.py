"""A matrix with a row for each level, which is never held whole since it would dwarf the data.

The edge of a Gram matrix is one: with a million levels and 80 other columns it takes 640 MB. So are
the level means and the edge of a sandwich, which are made from it by the operations that stay lazy
here. Any other operation gets the whole array, and so is right but takes that memory.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.sparse import csr_array

from jaxreg.linalg.blocks import blocks, sum_over_blocks
from jaxreg.linalg.covariance import CHUNK_CELLS
from jaxreg.linalg.design import Design
from jaxreg.linalg.matrices import dense

FEW_COLUMNS = 8
"""A product with so few is a pass over the rows. With more, each chunk of levels is formed."""


class _Lazy(NDArrayOperatorsMixin, ABC):
    """Python's operators and NumPy's all lead to `__array_ufunc__`."""

    ndim = 2

    @abstractmethod
    def _without_forming(self, ufunc: np.ufunc, first: Any, second: Any) -> Any:
        """The result, or None if that takes the whole array. One of the two operands is `self`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        found = None
        if method == "__call__" and not options and len(operands) == 2:
            found = self._without_forming(ufunc, *operands)
        if found is not None:
            return found
        arrays = (np.asarray(x) if isinstance(x, _Lazy) else x for x in operands)
        return getattr(ufunc, method)(*arrays, **options)


@dataclass(frozen=True, eq=False)
class LevelSums(_Lazy):
    """On the host, `members @ border @ right`, which acts as an array of shape (levels, border)."""

    members: csr_array
    """The weight of each row in its level. Shape (levels, rows)."""
    border: Design
    right: np.ndarray | None = None
    """Square, or None for the identity."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.members.shape[0], self.border.n_coef

    @property
    def height(self) -> int:
        """The levels in a chunk."""
        return max(1, CHUNK_CELLS // self.shape[1])

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, levels: slice | np.ndarray) -> np.ndarray:
        own = self.members[levels]
        if not own.nnz:
            return np.zeros((own.shape[0], self.shape[1]))
        places = np.repeat(np.arange(own.shape[0], dtype=np.int32), np.diff(own.indptr))
        return dense(
            self._moved.take(own.indices).group_sums(own.data, places, own.shape[0]).border
        )

    @cached_property
    def _moved(self) -> Design:
        return self.border if self.right is None else self.border.times(self.right)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype)

        def fill(levels: slice) -> None:
            whole[levels] = self[levels]

        sum_over_blocks(fill, len(self), self.height, threaded=True)
        return whole

    def _without_forming(self, ufunc: np.ufunc, first: Any, second: Any) -> Any:
        other = second if first is self else first
        if isinstance(other, LevelSums):
            is_alike = other.border is self.border and np.array_equal(other.right, self.right)  # type: ignore[arg-type]
            if is_alike and ufunc in (np.add, np.subtract):
                sign = 1 if ufunc is np.add else -1
                return replace(self, members=first.members + sign * second.members)
        elif ufunc is np.matmul and isinstance(other, np.ndarray):
            return self._times(other) if first is self else (self.T @ other.T).T
        elif ufunc is np.multiply and np.shape(other) in ((), (len(self), 1)):
            members, factors = self.members, np.broadcast_to(np.ravel(other), len(self))
            weights = members.data * np.repeat(factors, np.diff(members.indptr))
            scaled = csr_array((weights, members.indices, members.indptr), members.shape)
            return replace(self, members=scaled)
        return None

    def _times(self, matrix: np.ndarray, may_stay_lazy: bool = True) -> Any:
        whole = matrix if self.right is None else self.right @ matrix
        if may_stay_lazy and whole.shape == (self.shape[1],) * 2:
            return replace(self, right=whole)
        if whole.size <= FEW_COLUMNS * len(whole):
            return self.members @ self.border.matvec(whole)
        return np.vstack([self[levels] @ matrix for levels in blocks(len(self), self.height)])


@dataclass(frozen=True, eq=False)
class _Transposed(_Lazy):
    T: LevelSums

    @property
    def shape(self) -> tuple[int, ...]:
        return self.T.shape[::-1]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.T, dtype).T

    def _without_forming(self, ufunc: np.ufunc, first: Any, second: Any) -> Any:
        sums = self.T
        if ufunc is not np.matmul:
            return None
        if second is self:
            return sums._times(first.T, may_stay_lazy=False).T
        if isinstance(second, np.ndarray) and not second.any():  # As for a term of the border.
            return np.zeros((sums.shape[1], *second.shape[1:]))
        if isinstance(second, np.ndarray) and second.size <= FEW_COLUMNS * len(second):
            found = sums.border.rmatvec(sums.members.T @ second)
            return found if sums.right is None else sums.right.T @ found
        return sum_over_blocks(lambda x: sums[x].T @ second[x], len(sums), sums.height, True)
