"""Finds the terms of a structured design that are combinations of the terms before them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.curvature import eliminate
from jaxreg.linalg.design import Design
from jaxreg.linalg.matrices import Matrix, has_entries
from jaxreg.linalg.small import diagonal_scale, exceeds

NULL = 1e-11
"""An eigenvalue of a Gram matrix with a unit diagonal that is below this counts as zero."""
SOUND = 1e-8
"""Above this least eigenvalue, standard errors from the normal equations keep seven digits."""
EXACT = 1e-9
"""On the rows, an exact dependence leaves less than this share of the size of its columns."""
INVOLVED = 1e-5
"""A term is part of a dependence if it has this share of the largest part. Errors are far less."""


class NullSpace(NamedTuple):
    """The coefficients that a Gram matrix maps to zero."""

    vectors: np.ndarray
    """Shape (coefficients, k)."""
    empty_levels: np.ndarray
    """Each of these levels is one more."""
    is_sound: bool
    """Whether the rest of the space is well enough conditioned."""


def null_space(gram: Bordered, scale: np.ndarray | None = None) -> NullSpace:
    """`scale` is the size of each column of the border, if the diagonal does not show it."""
    schur, means, reciprocal = eliminate(gram)
    scale = diagonal_scale(gram.corner) if scale is None else scale
    unit, empty = schur / np.outer(scale, scale), np.flatnonzero(reciprocal == 0)
    if exceeds(unit, SOUND):
        return NullSpace(np.zeros((gram.n_border + gram.n_levels, 0)), empty, True)
    values, vectors = np.linalg.eigh(unit)
    border = vectors[:, values < NULL] / scale[:, None]
    is_sound = not ((values >= NULL) & (values < SOUND)).any()
    return NullSpace(np.vstack([border, -means @ border]), empty, is_sound)


def pinned(gram: Bordered, terms: Matrix) -> Bordered:
    """With more on the diagonal of each coefficient in these `terms`, which a penalty holds."""
    diagonal = gram.main_diagonal()
    extra = has_entries(terms.T) * np.where(diagonal > 0, diagonal, 1)
    corner = gram.corner + np.diag(extra[: gram.n_border])
    return replace(gram, corner=corner, diagonal=gram.diagonal + extra[gram.n_border :])


def is_exact(null: NullSpace, design: Design, shares: np.ndarray) -> bool:
    """Whether the rows bear out what their Gram matrix, which has half their digits, has shown."""
    if not null.vectors.size:
        return True
    # Each vector has unit length in columns of unit size. Unequal parts cannot cancel.
    mixture = null.vectors @ np.linspace(1, 2, null.vectors.shape[1])
    return bool(shares @ design.matvec(mixture) ** 2 < EXACT**2 * null.vectors.shape[1])


def ending_with(order: np.ndarray, last: Sequence[int]) -> np.ndarray:
    """The same terms, with any of `last` moved to the end."""
    return order[np.argsort(np.isin(order, last), kind="stable")]


def dependent_terms(vectors: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The terms to leave out, and all those that are part of a dependence.

    `vectors` spans the null space over the terms, shape (terms, k), for columns of unit size.
    Taking the terms in `order` and dropping each that adds nothing is the same
    as dropping the last term of each vector, once they are in echelon form.
    """
    redundant, entangled = np.zeros((2, len(order)), bool)
    rest = vectors[order].T
    while len(rest):
        rest = rest / np.abs(rest).max(axis=1, keepdims=True)
        involved = np.flatnonzero(np.abs(rest).max(axis=0) > INVOLVED)
        last, pivot = involved[-1], np.abs(rest[:, involved[-1]]).argmax()
        redundant[order[last]] = entangled[order[involved]] = True
        rest = np.delete(rest - np.outer(rest[:, last] / rest[pivot, last], rest[pivot]), pivot, 0)
    return redundant, entangled
