"""A design of several kinds of columns side by side, in which a factor stays as its codes."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.linalg.blocks import THREADED_CELLS, Rows, blocks, sum_over_blocks
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.by_predictor import diagonal
from jaxreg.linalg.columns import Codes, Columns, Numbers
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.covariance import CHUNK_CELLS
from jaxreg.linalg.curvature import Curvature
from jaxreg.linalg.design import Design
from jaxreg.linalg.level_sums import LevelSums
from jaxreg.linalg.matrices import Matrix, Runs, dense, indicators, row_products, scale_rows
from jaxreg.runtime.backend import STATIC, Array, namespace, pytree, side_by_side
from jaxreg.runtime.threads import cpu_cores, in_parallel

BLOCK_ROWS = 1 << 16
"""A vector of this length stays in cache, and is long enough to be worth a call to NumPy."""
MULTIPLY_ADDS = 10
"""In a product of matrices, so many take as long as one cell of a product with a vector."""
DENSE_TABLE = 4
"""A table of sums by group is dense if it is small, or has at most this many cells for each row."""
HELD_EDGE_CELLS = 1 << 23
"""Up to 64 MB, the edge of a Gram matrix is an array. A fit's errors hold a dozen of them."""


@pytree
class Part:
    """`columns @ coding` is added to the columns of one predictor."""

    columns: Columns
    coding: Matrix
    """Shape (the width of `columns`, border). For a factor, a row holds one level's contrasts."""
    predictor: int = field(default=0, metadata=STATIC)

    def is_like(self, other: "Part") -> bool:
        """Whether both are plain factors of one predictor."""
        plain = all(
            isinstance(x, Codes) and x.values is None for x in (self.columns, other.columns)
        )
        return plain and self.predictor == other.predictor


@pytree
class Structured(Design):
    """The border's columns are the sum of the `parts`. Then comes a column for each level."""

    parts: tuple[Part, ...]
    """Codes come before numbers."""
    levels: Codes | None
    """Of the first predictor. The last code is for rows that are in no level."""
    shape: tuple[int, int] = field(metadata=STATIC)
    """Rows and coefficients."""
    row_type: Any = field(default=np.float64, metadata=STATIC)
    eta_shape: tuple[int, ...] = field(default=(), metadata=STATIC)

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def n_coef(self) -> int:
        return self.shape[1]

    @property
    def dtype(self) -> Any:
        return np.dtype(self.row_type)

    @property
    def n_levels(self) -> int:
        return 0 if self.levels is None else self.levels.width - 1

    @property
    def predictor_shape(self) -> tuple[int, ...]:
        return self.eta_shape

    @property
    def is_numeric(self) -> bool:
        return self.levels is None and all(isinstance(x.columns, Numbers) for x in self.parts)

    @property
    def _all_columns(self) -> list[tuple[Columns, int]]:
        """With their predictors, in the order of the tables and of the totals."""
        parts = [(part.columns, part.predictor) for part in self.parts]
        return parts if self.levels is None else [*parts, (self.levels, 0)]

    @property
    def _parts_and_levels(self) -> list[Part]:
        """With the levels first, since codes come before numbers. They have no coding."""
        return [*([] if self.levels is None else [Part(self.levels, None)]), *self.parts]

    @property
    def row_cost(self) -> int:
        return sum(columns.row_cost for columns, _ in self._all_columns)

    @property
    def hessian_cost(self) -> float:
        entries = self.row_cost / Codes.row_cost
        factorizing = self.n_coef * self.n_border**2 / (MULTIPLY_ADDS * self.n_rows * self.row_cost)
        return max(1, entries / 4) + factorizing

    @property
    def block_height(self) -> int:
        # Each block makes its own totals, so it must have more rows than there are levels.
        if self.is_numeric:
            return BLOCK_ROWS // 4
        return BLOCK_ROWS * (2 * self.n_levels // BLOCK_ROWS + 1)

    def _for_predictor(self, values: Array, *predictors: int) -> Array:
        return values[(slice(None), *predictors)] if self.eta_shape else values

    def tables(self, coef: Array) -> list[Array]:
        border, levels = coef[: self.n_border], coef[self.n_border :]
        tables = [part.coding @ border for part in self.parts]
        if self.levels is not None:
            xp = namespace(coef)
            tables.append(xp.concatenate([levels, xp.zeros_like(levels[:1])]))
        return [table.astype(self.dtype) for table in tables]

    def gather(self, tables: list[Array]) -> Array:
        def eta(predictor: int) -> Array:
            pairs = zip(self._all_columns, tables)
            return _sum(columns.gather(table) for (columns, k), table in pairs if k == predictor)

        return side_by_side(list(map(eta, range(*self.eta_shape)))) if self.eta_shape else eta(0)

    def scatter(self, values: Array, totals: Any = None) -> list[Array]:
        pairs = zip(self._all_columns, totals or itertools.repeat(None))
        return [
            columns.scatter(self._for_predictor(values, k), sums) for (columns, k), sums in pairs
        ]

    def no_totals(self, lanes: int) -> list[Array]:
        return [
            jnp.zeros((columns.width, lanes), float if isinstance(columns, Numbers) else self.dtype)
            for columns, _ in self._all_columns
        ]

    def collect(self, totals: list[Array]) -> Array:
        xp = namespace(totals)
        border = xp.zeros((self.n_border, *totals[0].shape[1:]))
        border = _sum([border, *(part.coding.T @ sums for part, sums in zip(self.parts, totals))])
        return border if self.levels is None else xp.concatenate([border, totals[-1][:-1]])

    def with_dense_border(self) -> "Structured":
        if self.eta_shape:
            return self
        border = Numbers(dense(self.matrix()[:, : self.n_border]))
        return replace(self, parts=(Part(border, np.eye(self.n_border)),))

    def level_codes(self) -> np.ndarray:
        return super().level_codes() if self.levels is None else self.levels.codes

    def level_sums(self, values: Array, totals: Array = None) -> Array:
        assert self.levels is not None
        return self.levels.scatter(values, totals)

    def _map(self, function: Callable[[Any], Array], items: list[Any], operand: Array) -> Any:
        """On the host, the cores share out the items."""
        large = self.n_rows * self.row_cost >= THREADED_CELLS
        threaded = large and namespace(self, operand) is np
        return in_parallel(function, items) if threaded else map(function, items)

    @property
    def _has_vast_edge(self) -> bool:
        cells = self.n_levels * self.n_border
        return cells > max(HELD_EDGE_CELLS, DENSE_TABLE * self.n_rows) and not self.eta_shape

    @functools.cached_property
    def border(self) -> "Structured":
        return replace(self, levels=None, shape=(self.n_rows, self.n_border))

    def _leverage_by_chunk(self, curvature: Curvature) -> np.ndarray:
        """Each chunk of levels is a design of its own. The last has the rows of no level too."""
        codes, found = self.level_codes(), np.empty(self.n_rows)
        members = indicators(codes, self.n_levels + 1).T.tocsr()

        def fill(levels: slice) -> None:
            width = levels.stop - levels.start
            rows = members[levels.start : levels.stop + (levels.stop == self.n_levels)].indices
            own = Codes(codes[rows] - levels.start, None, width + 1)
            shape = len(rows), self.n_border + width
            design = replace(self.border.take(rows), levels=own, shape=shape)
            found[rows] = design.leverage(
                Curvature(curvature.inverse, curvature.means[levels], curvature.reciprocal[levels])
            )

        sum_over_blocks(fill, self.n_levels, curvature.means.height, threaded=True)
        return found

    def gram(self, weights: Array) -> Bordered:
        """One table of weighted counts for each pair of parts, mapped through their codings."""
        xp, parts = namespace(self, weights), self._parts_and_levels
        if xp is np and self.levels is not None and self._has_vast_edge:
            members = indicators(self.levels.codes, self.levels.width, weights).T.tocsr()[:-1]
            corner, edge = self.border.gram(weights).corner, LevelSums(members, self.border)
            return Bordered(corner, edge, self.levels.squares(weights)[:-1])

        def meet(first: Part, second: Part) -> bool:
            apart = xp is np and first.predictor != second.predictor
            return not apart or bool(weights[:, first.predictor, second.predictor].any())

        pairs = [
            (j, k)
            for j, k in itertools.combinations_with_replacement(range(len(parts)), 2)
            if (j != k or not isinstance(parts[j].columns, Codes)) and meet(parts[j], parts[k])
        ]

        def table_of(pair: tuple[int, int]) -> Array:
            first, second = (parts[k] for k in pair)
            own = self._for_predictor(weights, first.predictor, second.predictor)
            return first.columns.cross(second.columns, own)

        tables = dict(zip(pairs, self._map(table_of, pairs, weights)))

        def squares(k: int) -> Array:
            """A factor's own table is diagonal. It is a margin of that with any other factor."""
            part = parts[k]
            for pair, table in tables.items():
                if k in pair and all(part.is_like(parts[j]) for j in pair):
                    return table.sum(axis=1 - pair.index(k))
            return part.columns.squares(
                self._for_predictor(weights, part.predictor, part.predictor)
            )

        first_part = len(parts) - len(self.parts)
        half, edges = xp.zeros((self.n_border,) * 2), []
        for (j, k), table in tables.items():
            if j < first_part:
                edges.append((table[:-1], parts[k].coding))
            else:
                half += parts[j].coding.T @ table @ parts[k].coding / (2 if j == k else 1)
        for k, part in list(enumerate(parts))[first_part:]:
            if isinstance(part.columns, Codes):
                half += dense(part.coding.T @ scale_rows(part.coding, squares(k))) / 2
        if self.levels is None:
            return Bordered.of(half + half.T)
        edge = _sum_of_products(edges) if edges else xp.zeros((self.n_levels, 0))
        return Bordered(half + half.T, edge, squares(0)[:-1])

    def leverage(self, curvature: Curvature) -> Array:
        """With k predictors it has shape (rows, k, k)."""
        xp, inverse = namespace(self, curvature), curvature.inverse
        if isinstance(curvature.means, LevelSums):
            return self._leverage_by_chunk(curvature)

        def of_parts(first: Part, second: Part) -> Array:
            across = first.coding @ inverse
            if first is second and isinstance(codes := first.columns, Codes):
                own = codes.gather(row_products(across, first.coding))
                return (own if codes.values is None else own * codes.values) / 2
            table = across @ second.coding.T / (2 if first is second else 1)
            return first.columns.pair(second.columns, table)

        def half_of(pair: tuple[Part, Part]) -> Array:
            """Half of what the pair adds. The transpose is the other half."""
            first, second = pair
            if first.coding is not None:
                return of_parts(first, second)
            if second.coding is not None:
                return first.columns.pair(second.columns, across @ -second.coding.T)
            own = xp.append(curvature.reciprocal, 0) + row_products(across, means)
            return first.columns.gather(own / 2)

        means = xp.concatenate([curvature.means, xp.zeros((1, self.n_border))])
        across, halves = means @ inverse, dict[tuple[int, int], Array]()
        pairs = list(itertools.combinations_with_replacement(self._parts_and_levels, 2))
        # A few at a time, since each is as long as the rows.
        for run in blocks(len(pairs), cpu_cores()):
            for (first, second), half in zip(pairs[run], self._map(half_of, pairs[run], inverse)):
                key = first.predictor, second.predictor
                halves[key] = halves[key] + half if key in halves else half
        if not self.eta_shape:
            return 2 * halves[0, 0]
        zeros, every = xp.zeros(self.n_rows), range(*self.eta_shape)
        half = xp.stack([xp.stack([halves.get((j, k), zeros) for k in every], 1) for j in every], 1)
        return half + xp.swapaxes(half, 1, 2)

    def _with_columns(self, change: Callable[[Columns], Columns], n_rows: int) -> "Structured":
        distinct = {id(part.columns): part.columns for part in self.parts}  # Predictors share them.
        changed = {key: change(columns) for key, columns in distinct.items()}
        parts = tuple(replace(part, columns=changed[id(part.columns)]) for part in self.parts)
        levels = None if self.levels is None else change(self.levels)
        return replace(self, parts=parts, levels=levels, shape=(n_rows, self.n_coef))

    def take(self, rows: Rows) -> "Structured":
        if isinstance(rows, slice):
            n_rows = len(range(self.n_rows)[rows])
        else:
            n_rows = int(rows.sum()) if getattr(rows, "dtype", None) == np.bool_ else rows.size
        return self._with_columns(lambda columns: columns.take(rows), n_rows)

    def group_sums(self, values: np.ndarray, groups: np.ndarray, n_groups: int) -> Runs:
        grouped = Codes(groups, None, n_groups)
        roomy = max(DENSE_TABLE * self.n_rows, CHUNK_CELLS) // n_groups

        def sums(columns: Columns, predictor: int) -> Matrix:
            own = self._for_predictor(values, predictor)
            is_small = isinstance(columns, Codes) and columns is not self.levels
            if isinstance(columns, Numbers) or (is_small and columns.width <= roomy):
                return grouped.cross(columns, own)
            return grouped.sparse_cross(columns, own)

        tables = list(self._map(lambda x: sums(*x), self._all_columns, values))
        return self._by_coefficient(tables, as_sparse=self.n_border > roomy)

    def matrix(self) -> Matrix:
        tables = [columns.matrix() for columns, _ in self._all_columns]
        return scipy.sparse.hstack(self._by_coefficient(tables, as_sparse=True), format="csr")

    def _by_coefficient(self, tables: list[Matrix], as_sparse: bool) -> Runs:
        """Rows over the coefficients, from the same rows over each of `_all_columns`."""
        n_rows, pairs = (
            tables[0].shape[0],
            [(x, part.coding) for x, part in zip(tables, self.parts)],
        )
        if as_sparse or not pairs:
            coded = (csr_array(table) @ csr_array(coding) for table, coding in pairs)
            border = _sum([csr_array((n_rows, self.n_border)), *coded])
        else:
            border = _sum_of_products([(dense(table), coding) for table, coding in pairs])
        return Runs(border, csr_array((n_rows, 0)) if self.levels is None else tables[-1][:, :-1])

    def column_squares(self, factors: Array = 1.0) -> np.ndarray:
        return self.gram(diagonal(np.full((self.n_rows, *self.eta_shape), factors))).main_diagonal()

    def times(self, basis: Matrix) -> "Structured":
        basis, k, shape = csr_array(basis), self.n_levels, (self.n_rows, basis.shape[1])
        of_border, of_levels, width = basis[: self.n_border], basis[self.n_border :], shape[1] - k
        is_kept = width >= 0 and not of_border[:, width:].nnz
        is_kept = is_kept and not (of_levels != scipy.sparse.eye_array(k, shape[1], k=width)).nnz
        of_border = dense(of_border[:, :width] if is_kept else of_border)
        parts = tuple(replace(part, coding=dense(part.coding @ of_border)) for part in self.parts)
        if is_kept:
            return replace(self, parts=parts, shape=shape)
        own = Part(self.levels, np.vstack([of_levels.toarray(), np.zeros((1, shape[1]))]))
        return replace(self, parts=(own, *parts), levels=None, shape=shape)

    def for_device(
        self, coordinates: Coordinates, size: int, dtype: type
    ) -> tuple[np.ndarray, "Structured"]:
        moved = self._with_columns(lambda columns: columns.for_device(size, dtype), size)
        basis = coordinates.basis[: self.n_border, : coordinates.basis.shape[1] - self.n_levels]
        parts = tuple(replace(part, coding=dense(part.coding @ basis)) for part in moved.parts)
        shape = size, coordinates.basis.shape[1]
        moved = replace(moved, parts=parts, shape=shape, row_type=dtype)
        return self.matvec(coordinates.origin), moved


def _sum_of_products(pairs: list[tuple[Array, Matrix]]) -> Array:
    """The sum of `table @ coding`, as one product, and so with one pass over the result."""
    xp = namespace(pairs)
    tables, codings = zip(*pairs)
    if any(scipy.sparse.issparse(coding) for coding in codings):
        return np.hstack(tables) @ scipy.sparse.vstack([csr_array(x) for x in codings], "csc")
    return xp.hstack(tables) @ xp.vstack(codings)


def _sum(terms: Iterable[Array]) -> Array:
    return functools.reduce(operator.add, terms)
