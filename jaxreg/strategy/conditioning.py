"""Changes dense columns into well-conditioned working ones, and finds the redundant terms."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxreg.core.direct import Moments
from jaxreg.linalg.blocks import blocks, evenly
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.dense import Dense, cache_height, column_squares
from jaxreg.linalg.design import Design
from jaxreg.linalg.gram import block_gram
from jaxreg.linalg.matrices import Matrix
from jaxreg.linalg.small import exceeds
from jaxreg.strategy.rank import ending_with

WELL_CONDITIONED = 1e-5
"""Above this least eigenvalue of the scaled Gram matrix, normal equations keep 11 digits."""
RANK_TOLERANCE = 1e-11
"""On unit, uncentred columns. NIST's Filip polynomial, which has full rank, is at 6e-10."""
CLEAR = 1e4
"""A quantity this many times its tolerance is surely not rounding error."""


class WorkingDesign(NamedTuple):
    """The design that the solvers see, and the way back to the user's terms."""

    design: Design
    coordinates: Coordinates
    """From the working coefficients to those of the terms. A redundant term's row is zero."""
    redundant: np.ndarray
    """Whether each term was left out."""
    entangled: np.ndarray
    """Those, and the terms that they are combinations of."""
    constant: np.ndarray | None
    """The coefficients that make `X @ coef` equal 1, if the model has an intercept. With several
    predictors there is a row for each, which is zero for one that has no intercept."""
    centred: Matrix
    """The numeric columns less a typical value, or sparse as they came. Dummies still show."""
    moments: Moments | None = None
    """Only for the squared loss."""
    penalized: np.ndarray | None = None
    """Whether a penalty holds each term, if it holds any."""
    squares: np.ndarray | None = None
    """The design's `column_squares`, if making it has shown them."""


def condition(
    columns: np.ndarray,
    intercept: bool,
    shares: np.ndarray,
    rounding: np.ndarray,
    ridge: np.ndarray | None = None,
    target: np.ndarray | None = None,
    order: Literal["C", "F"] = "C",
    penalized: np.ndarray | None = None,
    baselines: Sequence[int] = (),
) -> WorkingDesign:
    """Centre the columns and, only if they are nearly dependent, whiten them by QR.

    An intercept stays the first column, and stays a column of ones.

    Args:
        columns: the design without its intercept, shape (rows, columns).
        shares: each row's weight, summing to 1.
        rounding: the relative precision in which each column was given.
        ridge: for a penalised fit, the root of each term's ridge strength, where that is known.
        target: for the squared loss, y less the offset.
        order: of the result in memory. A few columns are faster one by one.
        penalized: with `ridge`, the terms that any penalty holds. They are all kept, since it
            decides between those that are redundant. Without a known ridge they are not whitened.
        baselines: the terms to drop before any other, if they are redundant.
    """
    n, p = len(columns), columns.shape[1] + intercept
    centre = typical_values(columns) if intercept else np.zeros(p)
    basis, shift = np.eye(p), np.r_[[0.0] * intercept, centre]
    basis[:1] -= shift
    tolerance = np.maximum(RANK_TOLERANCE, 2 * np.r_[[0.0] * intercept, rounding])
    none, design = np.zeros(p, bool), Dense(X := np.empty((n, p), order=order))
    constant = np.eye(1, p)[0] if intercept else None
    plain = WorkingDesign(design, Coordinates.linear(basis), none, none, constant, X)

    def fill(rows: slice) -> np.ndarray:
        block = X[rows]
        block[:, intercept:], block[:, :intercept] = columns[rows], 1
        block -= shift
        return block

    if target is not None:
        plain = plain._replace(moments=(moments := _moments(fill, design, shares, target)))
        grams = iter([_Gram.of(moments.hessian.corner / 2)])
    else:
        squares = design.over_blocks(lambda rows: column_squares(fill(rows)), cache_height(p))
        plain, grams = plain._replace(squares=squares), _grams(X, shares, squares)
    free = ~none if penalized is None else ~penalized
    mixed = free if ridge is None else free | (ridge > 0)
    if ridge is not None and not mixed[intercept:].any():
        return plain
    if any(_well_conditioned(gram, shift, tolerance) for gram in grams):
        return plain

    R = _triangle(X, shares)
    redundant, entangled = np.zeros((2, p), bool)
    tried = ending_with(np.flatnonzero(free), baselines)
    uncentred = R[:, tried] + np.outer(R[:, 0], shift[tried])
    redundant[tried], entangled[tried] = _dependence(uncentred, tolerance[tried])
    R = R if ridge is None else np.vstack([R, np.diag(ridge)])
    whiten, mixed = np.eye(p), mixed & ~redundant
    whiten[np.ix_(mixed, mixed)] = np.linalg.inv(np.linalg.qr(R[:, mixed], mode="r"))
    whiten = whiten[:, ~redundant]
    if intercept:
        whiten[0, 0], constant = 1, np.eye(1, whiten.shape[1])[0]
    whitened, coordinates = Dense(design.matvec(whiten)), Coordinates.linear(basis @ whiten)
    return WorkingDesign(whitened, coordinates, redundant, entangled, constant, X)


def typical_values(columns: np.ndarray) -> np.ndarray:
    """Medians, so that dummy columns keep their zeros and an outlier moves nothing."""
    probe = np.sort(columns[evenly(len(columns))], axis=0)
    return probe[len(probe) // 2].astype(float)


def in_row_space(
    columns: np.ndarray, intercept: bool, scale: np.ndarray, constraints: np.ndarray
) -> WorkingDesign:
    """The design of a ridge fit with more columns than rows, with about one column for each row.

    In the units of the penalty, `coef * scale`, a move that changes no row and no constraint only
    adds to the penalty. So the minimum is in the span of those rows, for any weights and strength.
    `scale` has an entry for each column, and `constraints` a column for each term.
    """
    centre = typical_values(columns) if intercept else np.zeros(len(scale))
    centred = columns - centre
    held = constraints[:, intercept:] - (constraints[:, :1] * centre if intercept else 0)
    span = np.linalg.qr((np.vstack([centred, held]) / scale).T)[0] / scale[:, None]
    X, basis, constant = centred @ span, span, None
    if intercept:
        X, constant = np.c_[np.ones(len(X)), X], np.eye(1, span.shape[1] + 1)[0]
        basis = np.vstack([np.r_[1, -centre @ span], np.c_[np.zeros(len(span)), span]])
    none = np.zeros(len(basis), bool)
    return WorkingDesign(Dense(X), Coordinates.linear(basis), none, none, constant, X[:, :0])


def _moments(
    fill: Callable[[slice], np.ndarray], design: Dense, shares: np.ndarray, target: np.ndarray
) -> Moments:
    """Fill X, and take the products of each block while it is in cache."""

    def sums(rows: slice) -> tuple[Any, ...]:
        block, weighted = fill(rows), shares[rows] * target[rows]
        return block_gram(block, shares[rows]), np.dot(weighted, block), weighted @ target[rows]

    gram, cross, total = design.over_blocks(sums)
    return Moments(Bordered.of(2 * gram), 2 * cross, 2 * total)


class _Gram(NamedTuple):
    matrix: np.ndarray
    norms: np.ndarray
    """What its columns are judged against."""

    @classmethod
    def of(cls, matrix: np.ndarray, least_squares: np.ndarray | float = 0.0) -> "_Gram":
        return cls(matrix, np.sqrt(np.maximum(np.diag(matrix), least_squares)))


def _grams(X: np.ndarray, shares: np.ndarray, squares: np.ndarray) -> Iterator[_Gram]:
    """Gram matrices, the cheaper first. If any is well conditioned, so is X."""
    stride = sparing_stride(*X.shape)
    if stride > 1 and shares.max() <= 100 * shares.min():
        part = Dense(X[::stride]).gram(shares[::stride] / shares[::stride].sum()).corner
        # The other rows may hold outliers, which lengthen columns without setting them apart.
        yield _Gram.of(part, squares / len(X) / 10)
    yield _Gram.of(Dense(X).gram(shares).corner)


def sparing_stride(n_rows: int, n_columns: int) -> int:
    """A step that leaves enough rows to show that the columns are independent."""
    return n_rows // max(8192, 16 * n_columns)


def _well_conditioned(gram: _Gram, shift: np.ndarray, tolerance: np.ndarray) -> bool:
    matrix, norms = gram
    varied = bool((norms > CLEAR * tolerance * np.abs(shift)).all())
    return varied and exceeds(matrix / np.outer(norms, norms), WELL_CONDITIONED)


def _triangle(X: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of the weighted rows."""
    R: Any = np.empty((0, X.shape[1]))
    for rows in blocks(len(X), cache_height(X.shape[1])):
        R = np.linalg.qr(np.vstack([R, X[rows] * np.sqrt(shares[rows, None])]), mode="r")
    return R


def _dependence(R: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the left, as R does, the columns that are combinations of those kept before them."""
    p = R.shape[1]
    norms = np.linalg.norm(R, axis=0)
    units = R / np.where(norms > 0, norms, 1)
    redundant, entangled = np.zeros(p, bool), np.zeros(p, bool)
    # Row k of `axes` is an orthonormal direction, and row k of `recipes` makes it from columns.
    axes, recipes, rank = np.zeros((len(R), len(R))), np.zeros((len(R), p)), 0
    for j in range(p):
        rest, recipe = units[:, j], np.eye(1, p, j)[0]
        for _ in range(2):  # Gram-Schmidt keeps its digits if it is done twice.
            along = axes[:rank] @ rest
            rest, recipe = rest - along @ axes[:rank], recipe - along @ recipes[:rank]
        size = np.linalg.norm(rest)
        if size > np.linalg.norm(recipe * tolerance):
            axes[rank], recipes[rank], rank = rest / size, recipe / size, rank + 1
        else:
            redundant[j] = True
            entangled |= np.abs(recipe) > CLEAR * tolerance[j]
    return redundant, entangled
