"""Puts the values of a formula's variables into its layout. Factors stay codes."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.data.formula.contrasts import Contrast
from jaxreg.data.formula.layout import Layout, Piece, names_of
from jaxreg.data.levels import code_type, factorize
from jaxreg.data.matrix import Coded, ModelMatrix

FULL_CROSS = 256
"""An interaction with more combinations than this gets codes only for those that occur."""


class Combinations(Sequence):
    """The labels of an interaction's codes, such as "north:diesel", made when asked for."""

    def __init__(self, levels: list[Sequence[Any]], members: list[np.ndarray]) -> None:
        self.levels, self.members = levels, members

    def __len__(self) -> int:
        return len(self.members[0])

    def __getitem__(self, code: Any) -> Any:
        if isinstance(code, slice):
            return [self[i] for i in range(len(self))[code]]
        return ":".join(str(x[member[code]]) for x, member in zip(self.levels, self.members))


class Joint(NamedTuple):
    """The combined levels of one or more factors."""

    codes: np.ndarray
    members: list[np.ndarray]
    """For each factor, its own code in each combination."""


def combine(codes: list[np.ndarray], sizes: list[int], full_cross: int = FULL_CROSS) -> Joint:
    joint, members = codes[0], [np.arange(sizes[0])]
    for factor, size in zip(codes[1:], sizes[1:]):
        n_cross = len(members[0]) * size
        joint = joint.astype(code_type(n_cross + 1)) * size + factor
        if n_cross <= full_cross:
            combinations = np.arange(n_cross)
        else:
            joint, labels, _ = factorize(pd.Series(joint, copy=False)).among(None)
            combinations = labels.to_numpy(np.int64)
        earlier, latest = np.divmod(combinations, size)
        members = [*(member[earlier] for member in members), latest]
    return Joint(joint, members)


def assemble(
    layout: Layout,
    numbers: Mapping[str, np.ndarray],
    codes: Mapping[str, np.ndarray],
    levels: Mapping[str, Sequence[Any]],
    n_rows: int,
    check: Callable[[str, np.ndarray], None],
) -> ModelMatrix:
    """The design, from numeric columns by name and from each factor's codes and levels.

    `check` is given the name and the values of each numeric column and of each product of them.
    """

    @functools.cache
    def joint_of(factors: tuple[str, ...]) -> Joint:
        return combine([codes[x] for x in factors], [len(levels[x]) for x in factors])

    def product(names: tuple[str, ...]) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = functools.reduce(operator.mul, (numbers[name] for name in names))
        check(":".join(names), values)
        return values

    @functools.cache
    def own_product(names: tuple[str, ...]) -> np.ndarray | None:
        return np.array(product(names)) if names else None

    width, plain, coded = len(layout.names), [], []
    for term, pieces in layout.pieces.items():
        factors = tuple(part.text for part in term.parts if part.text in codes)
        if not factors:
            plain += [(j, names, piece.scale) for piece in pieces for names, j in _products(piece)]
            continue
        joint, codings = joint_of(factors), defaultdict(list)
        for piece in pieces:
            rows, columns, weights = _entries(piece, dict(zip(factors, joint.members)))
            for names, start in _products(piece):
                entries = weights, (rows, columns + start)
                codings[names].append(
                    scipy.sparse.csr_array(entries, (len(joint.members[0]), width))
                )
        own_levels = [levels[factor] for factor in factors]
        labels = Combinations(own_levels, joint.members) if factors[1:] else own_levels[0]
        for names, matrices in codings.items():
            coding = functools.reduce(operator.add, matrices)
            if coding.nnz:
                coded.append(Coded(term.name, joint.codes, own_product(names), coding, labels))
    plain.sort()
    numeric = np.empty((n_rows, len(plain)), order="F")
    for column, (_, names, scale) in zip(numeric.T, plain):
        np.multiply(product(names), scale, out=column)
    return ModelMatrix(numeric, np.array([j for j, *_ in plain], int), tuple(coded), width)


def _strides(piece: Piece) -> Iterator[tuple[str, Contrast | list[str], int]]:
    """Each variable of a piece, and how many columns apart its own columns lie."""
    stride = 1
    for text, part in piece.parts.items():
        yield text, part, stride
        stride *= len(names_of(part))


def _products(piece: Piece) -> Iterator[tuple[tuple[str, ...], int]]:
    """Each product of a piece's numeric columns, and the first column of the design that has it."""
    options = [
        [(name, j * stride) for j, name in enumerate(part)]
        for _, part, stride in _strides(piece)
        if not isinstance(part, Contrast)
    ]
    for chosen in itertools.product(*options):
        yield tuple(name for name, _ in chosen), piece.start + sum(step for _, step in chosen)


def _entries(piece: Piece, members: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """Rows, columns and values of the row-wise Kronecker product of a piece's contrasts."""
    rows = np.arange(len(next(iter(members.values()))))
    columns, weights = np.zeros_like(rows), np.full(len(rows), piece.scale, float)
    for text, part, stride in _strides(piece):
        if isinstance(part, Contrast):
            cells = part.matrix[members[text][rows]].tocoo()
            rows, weights = rows[cells.row], weights[cells.row] * cells.data
            columns = columns[cells.row] + stride * cells.col.astype(np.int64)
    return rows, columns, weights
