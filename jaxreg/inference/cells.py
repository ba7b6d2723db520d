"""Cells: sets of rows, such as a factor's levels, that have a direction of the coefficients to
themselves. One with few rows or events is thin, and can be separated or lost from a replicate.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxreg.inference.directions import ORTHOGONAL, Directions
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.blocks import blocks, evenly
from jaxreg.linalg.by_predictor import weighted
from jaxreg.linalg.columns import Codes, Sparse
from jaxreg.linalg.covariance import CHUNK_CELLS
from jaxreg.linalg.curvature import factorize
from jaxreg.linalg.matrices import indicators, row_products, stacked

IN_SPAN = 1e-9
"""A cell's column is in the span of the design if its projection lacks less than this share."""
MOSTLY_ZERO = 0.25
"""A centred column may be a dummy, or matter on few rows, if this share of it is zero."""


class Partition(NamedTuple):
    """Candidate cells, a column each: the rows where that column is not zero."""

    columns: Codes | Sparse
    name: str | None = None
    """The term of the formula, if the cells are its levels."""
    labels: Sequence[Any] = ()
    absorbed: bool = False
    predictor: int = 0

    def label(self, level: Any) -> Any:
        label = self.labels[level]
        return label.item() if isinstance(label, np.generic) else label

    @property
    def has_levels(self) -> bool:
        """Whether the cells are the named levels of a factor, not multiplied by a number."""
        return bool(self.name) and isinstance(self.columns, Codes) and self.columns.values is None


class Cells(NamedTuple):
    members: csr_array
    """Each cell's column, as a row. Shape (cells, rows)."""
    directions: Directions
    """Along each, `eta` changes in proportion to the cell's column."""
    partition: np.ndarray
    """Which one each cell comes from."""
    level: np.ndarray
    """Its column there."""
    sizes: np.ndarray
    """As the function that chose it measured it. Shape (cells, ...)."""


def guess_partitions(centred: np.ndarray) -> Iterator[Partition]:
    """Factors and sparse columns among dense ones, for users who made their own dummies."""
    probe = centred[evenly(len(centred))]
    codes, width = np.zeros(len(centred), np.int32), 1
    for j in np.flatnonzero((probe == 0).mean(axis=0) > MOSTLY_ZERO):
        column = np.ascontiguousarray(centred[:, j])
        high = column == column.max()
        if not (high | (column == column.min())).all():
            yield Partition(Codes(np.zeros(len(column), np.uint8), column, 1))
            continue
        # Neighbouring dummies that never overlap are the levels of one factor.
        if codes[high].any():
            yield Partition(Codes(codes, None, width))
            codes, width = np.zeros_like(codes), 1
        codes[high], width = width, width + 1
    if width > 1:
        yield Partition(Codes(codes, None, width))


def count_groups(pattern: csr_array, groups: np.ndarray, among: Any = None) -> np.ndarray:
    """How many of the groups each row of `pattern` has rows of, of those that are `among`."""
    own = indicators(groups, groups.max() + 1, None if among is None else among.astype(float))
    met = pattern @ own
    met.eliminate_zeros()
    return np.diff(met.indptr)


def find_cells(
    solved: SolvedProblem,
    partitions: Sequence[Partition],
    measure: Callable[[csr_array], np.ndarray],
    is_wanted: Callable[[np.ndarray], np.ndarray],
) -> Cells | None:
    """The cells whose size is wanted, from the partition with the most columns down.

    `measure` maps a pattern of ones, shape (cells, rows), to a size or to sizes for each cell.
    """

    def wanted_in(number: int) -> tuple[csr_array, np.ndarray, np.ndarray, np.ndarray]:
        members = partitions[number].columns.matrix().T.tocsr()
        members.eliminate_zeros()
        pattern = csr_array((np.ones(members.nnz), members.indices, members.indptr), members.shape)
        sizes = measure(pattern)
        levels = np.flatnonzero(is_wanted(sizes) & (np.diff(members.indptr) > 0))
        return members[levels], np.full(len(levels), number), levels, sizes[levels]

    order = sorted(range(len(partitions)), key=lambda k: -partitions[k].columns.width)
    found = [each for each in map(wanted_in, order) if each[0].shape[0]]
    if not found:
        return None
    parts, *others = zip(*found)
    members, *others = stacked(parts), *map(np.concatenate, others)
    del found, parts  # With a million cells, each copy counts.
    predictors = np.array([each.predictor for each in partitions])[others[0]]
    vectors = _directions(solved, members, predictors)
    if not (kept := np.diff(vectors.indptr) > 0).all():
        members, vectors, others = members[kept], vectors[kept], [each[kept] for each in others]
    return Cells(members, Directions.of(vectors, solved.column_norms), *others)


def _directions(solved: SolvedProblem, members: csr_array, predictors: np.ndarray) -> csr_array:
    """The regression of each cell's column on the design, or zeros if that is not exact."""
    design, gram, k = solved.problem.design, solved.unweighted_gram, members.shape[0]
    cell = np.repeat(np.arange(k, dtype=np.int32), np.diff(members.indptr))
    squares = row_products(members, members)
    # A cell that is one of the design's levels, as up to a million are, needs no regression.
    own = design.level_codes()[members.indices]
    first = own[members.indptr[:-1]]
    whole = np.bincount(cell, (own != first[cell]) | (members.data != 1), k) == 0
    is_level = whole & (np.append(gram.diagonal, 0)[first] == squares) & (predictors == 0)
    places = np.flatnonzero(is_level), design.n_border + first[is_level]
    vectors = csr_array((np.ones(is_level.sum()), places), (k, design.n_coef))
    others = np.flatnonzero(~is_level)
    curvature = factorize(gram) if len(others) else None
    for chunk in blocks(len(others), max(1, 4 * CHUNK_CELLS // design.n_coef)):
        assert curvature is not None
        chosen = members[others[chunk]].tocoo()
        values = chosen.data
        if design.predictor_shape:
            values = weighted(
                values, np.eye(design.predictor_shape[0])[predictors[others[chunk]]][chosen.row]
            )
        cross = design.take(chosen.col).group_sums(values, chosen.row, chosen.shape[0]).dense()
        found = curvature.solve(cross.T).T
        exact = row_products(cross, found) > (1 - IN_SPAN) * squares[others[chunk]]
        sizes = np.abs(found) * solved.column_norms
        found *= exact[:, None] & (sizes > ORTHOGONAL / 10 * sizes.max(axis=1, keepdims=True))
        vectors += indicators(others[chunk], k).T @ csr_array(found)
    return csr_array(vectors)


def is_free(solved: SolvedProblem, directions: Directions, sides: Any = None) -> np.ndarray:
    """Whether no penalty or relation resists a move along each, either way or to its side."""
    problem, free = solved.problem, np.ones(directions.size, bool)
    if problem.relations is not None:
        signs = directions.signs(problem.relations.A).tocoo()
        blocks = True if sides is None else signs.data * sides[signs.col] > 0
        free[signs.col[blocks | problem.relations.is_two_sided[signs.row]]] = False
    for quadratic in problem.quadratics:
        free[directions.signs(quadratic.held()).indices] = False
    return free
