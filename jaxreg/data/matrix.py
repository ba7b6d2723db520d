"""The design of a model as numeric columns and factor codes, which are never made dummies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

if TYPE_CHECKING:  # A fit of dense arrays need not wait for this import.
    from scipy.sparse import csr_array


class NewLevels(NamedTuple):
    """Where a shrunk factor has a level that the fit lacked, a term's own values are 0."""

    values: np.ndarray
    """Shape (rows,): what they would have been there, and 0 in the other rows."""
    codes: np.ndarray
    """Shape (rows,): the same number in the rows that have the same new levels."""


class Coded(NamedTuple):
    """A term that holds a factor. Row i adds values[i] * coding[codes[i]] to the matrix."""

    term: str
    """The term of the formula, such as "zone" or "zone:age"."""
    codes: np.ndarray
    """Shape (rows,): integers of any width, from 0 to one less than the number of levels."""
    values: np.ndarray | None
    """Shape (rows,), float64, for a factor times a number. None means ones."""
    coding: "csr_array"
    """Shape (levels, width), over all the columns of the matrix."""
    levels: Sequence[Any]
    """A label for each code, for messages."""
    new_levels: NewLevels | None = None

    def widened(self, first: int, width: int) -> "Coded":
        """The same term in a wider matrix, in which its old columns start at `first`."""
        coding = self.coding
        arrays = coding.data, coding.indices + first, coding.indptr
        return self._replace(coding=type(coding)(arrays, (coding.shape[0], width)))


class Absorbed(NamedTuple):
    """A factor after the bar in a formula. Each level has an effect, but no column."""

    name: str
    """Such as "firm" or "firm:year"."""
    codes: np.ndarray
    """Shape (rows,), as in `Coded`. In the sample of a fit, every level occurs."""
    levels: pd.Index
    """A label for each code. For combined levels it is a MultiIndex."""


@dataclass(frozen=True)
class ModelMatrix:
    """The design without its intercept."""

    numeric: "np.ndarray | csr_array"
    """Shape (rows, k). It may be the user's own array, in any real type."""
    positions: np.ndarray
    """Shape (k,), increasing: the column of the matrix that each numeric column is."""
    coded: tuple[Coded, ...]
    width: int
    absorbed: tuple[Absorbed, ...] = ()
    """They are no part of `dense` or of a product."""

    @classmethod
    def of(cls, numeric: "np.ndarray | csr_array") -> "ModelMatrix":
        """The matrix that has these numeric columns and no others."""
        return cls(numeric, np.arange(numeric.shape[1]), (), numeric.shape[1])

    def __len__(self) -> int:
        return self.numeric.shape[0]

    def dense(self) -> np.ndarray:
        """Shape (rows, width). Where nothing is coded, this is `numeric` itself."""
        numeric = self.numeric if isinstance(self.numeric, np.ndarray) else self.numeric.toarray()
        if not self.coded:
            return numeric
        X = np.zeros((len(self), self.width), order="F")
        X[:, self.positions] = numeric
        for part in self.coded:
            cells = part.coding[part.codes].tocoo()
            scale = 1 if part.values is None else part.values[cells.row]
            X[cells.row, cells.col] += cells.data * scale
        return X

    def sparse(self) -> "csr_array":
        """Shape (rows, width)."""
        from scipy.sparse import csr_array, vstack

        n_rows, k = self.numeric.shape
        placing = csr_array((np.ones(k), self.positions, np.arange(k + 1)), (k, self.width))
        if not isinstance(self.numeric, np.ndarray):
            others = replace(self, numeric=np.zeros((n_rows, 0)), positions=self.positions[:0])
            return self.numeric @ placing + others.sparse()
        # Each row has one entry for each number and each coded term, which picks a row of codings.
        codings = vstack([placing, *(part.coding for part in self.coded)], "csr")
        values, picks = (np.empty((n_rows, k + len(self.coded)), x) for x in (float, np.intp))
        values[:, :k], picks[:, :k], first = self.numeric, np.arange(k), np.intp(k)
        for j, part in enumerate(self.coded, k):
            values[:, j] = 1 if part.values is None else part.values
            picks[:, j], first = first + part.codes, first + part.coding.shape[0]
        starts = np.arange(n_rows + 1) * values.shape[1]
        return csr_array((values.ravel(), picks.ravel(), starts), (n_rows, first)) @ codings

    def take(self, rows: np.ndarray | slice) -> "ModelMatrix":
        """Some rows, by position or by a mask. Terms that shared their codes still do."""
        distinct = {id(part.codes): part.codes for part in self.coded}
        taken = {key: codes[rows] for key, codes in distinct.items()}
        coded = tuple(
            part._replace(
                codes=taken[id(part.codes)],
                values=None if part.values is None else part.values[rows],
                new_levels=part.new_levels and NewLevels(*(x[rows] for x in part.new_levels)),
            )
            for part in self.coded
        )
        absorbed = tuple(part._replace(codes=part.codes[rows]) for part in self.absorbed)
        return replace(self, numeric=self.numeric[rows], coded=coded, absorbed=absorbed)

    def of_new_levels(self) -> "tuple[csr_array, np.ndarray]":
        """The columns that new shrunk levels would have, and one of the term's own for each."""
        from scipy.sparse import csr_array

        entries = [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        for part in self.coded:
            if (new := part.new_levels) is not None:
                rows = np.flatnonzero(new.values)
                cells = part.coding[part.codes[rows]].tocoo()
                rows = rows[cells.row]
                keys = new.codes[rows] * self.width + cells.col
                entries.append((cells.data * new.values[rows], rows, keys))
        values, rows, keys = map(np.concatenate, zip(*entries))
        distinct, columns = np.unique(keys, return_inverse=True)
        design = csr_array((values, (rows, columns)), (len(self), len(distinct)))
        return design, distinct % self.width

    def __matmul__(self, coef: np.ndarray) -> np.ndarray:
        """The product with coefficients of shape (width,) or (width, k)."""
        total = self.numeric @ np.asarray(coef, np.float64)[self.positions]
        for part in self.coded:
            effects = (part.coding @ coef).take(part.codes, axis=0)
            total += effects if part.values is None else (effects.T * part.values).T
        return total


def joined(matrices: Sequence[tuple[ModelMatrix, bool]]) -> ModelMatrix:
    """The matrices side by side, each after a column of ones if its flag says so."""
    import scipy.sparse

    width, first = sum(X.width + has_ones for X, has_ones in matrices), 0
    ones, numeric, positions, coded = np.ones((len(matrices[0][0]), 1)), [], [], []
    for X, has_ones in matrices:
        numeric += [ones] * has_ones + [X.numeric]
        positions += [[first]] * has_ones + [first + has_ones + X.positions]
        coded += [part.widened(first + has_ones, width) for part in X.coded]
        first += has_ones + X.width
    is_sparse = any(map(scipy.sparse.issparse, numeric))
    columns = scipy.sparse.hstack(numeric, "csr") if is_sparse else np.hstack(numeric)
    return ModelMatrix(
        columns, np.concatenate(positions), tuple(coded), width, matrices[0][0].absorbed
    )
