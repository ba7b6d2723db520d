"""Changes the user's columns into well-conditioned working ones, and finds the redundant terms."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxreg.objective import products

WELL_CONDITIONED = 1e-5
"""Above this least eigenvalue of the scaled Gram matrix, normal equations keep 11 digits."""
RANK_TOLERANCE = 1e-11
"""On unit, uncentred columns. NIST's Filip polynomial, which has full rank, is at 6e-10."""


class Moments(NamedTuple):
    """The mean squared loss is `(coef @ hessian @ coef + total) / 2 - cross @ coef`."""

    hessian: np.ndarray
    cross: np.ndarray
    total: float


class Design(NamedTuple):
    """Working columns `X`, and the way back: the user's coefficients are `basis @ coef`."""

    X: np.ndarray
    basis: np.ndarray
    centred: np.ndarray
    """Every term less a typical value. It is X itself unless the columns were nearly dependent."""
    redundant: np.ndarray
    """The terms that were left out."""
    entangled: np.ndarray
    """Those, and the terms that they are combinations of."""
    intercept: bool
    moments: Moments | None = None
    """Only for the squared loss."""

    @property
    def constant(self) -> np.ndarray | None:
        """The coefficients that make `X @ coef` equal 1, if the model has an intercept."""
        return np.eye(1, self.X.shape[1])[0] / self.basis[0, 0] if self.intercept else None


def condition(
    columns: np.ndarray,
    intercept: bool,
    shares: np.ndarray,
    rounding: np.ndarray,
    ridge: np.ndarray | None = None,
    target: np.ndarray | None = None,
) -> Design:
    """Centre the columns and, only if they are nearly dependent, whiten them by QR.

    Args:
        columns: the design without its intercept, shape (rows, columns).
        shares: each row's weight, summing to 1.
        rounding: the relative precision in which each column was given.
        ridge: for a penalised fit, the root of each term's ridge strength. Every term is then
            kept, since the penalty decides between those that are redundant.
        target: for the squared loss, y less the offset.
    """
    n, p = len(columns), columns.shape[1] + intercept
    # A median, so that dummy columns keep their zeros and an outlier moves nothing.
    probe = np.sort(columns[:: max(1, n // 256)], axis=0)
    centre = probe[len(probe) // 2].astype(float) if intercept else np.zeros(p)
    basis, shift = np.eye(p), np.r_[[0.0] * intercept, centre]
    basis[0] -= shift
    tolerance = np.maximum(RANK_TOLERANCE, 2 * np.r_[[0.0] * intercept, rounding])
    none = np.zeros(p, bool)

    X = np.empty((n, p))
    plain = Design(X, basis, X, none, none, intercept)

    def fill(rows: slice) -> np.ndarray:
        block = X[rows]
        block[:, :intercept] = 1
        np.subtract(columns[rows], centre, out=block[:, intercept:])
        return block

    if target is not None:
        plain = plain._replace(moments=(moments := _moments(fill, X, shares, target)))
        sound = _well_conditioned(moments.hessian / 2, shift, tolerance)
    else:
        squares = products.over_blocks(lambda rows: products.column_squares(fill(rows)), X)
        grams = _grams(X, shares, squares)
        sound = any(_well_conditioned(gram, shift, tolerance) for gram in grams)
    if sound or (ridge is not None and not ridge.any()):
        return plain

    R = _triangle(X, shares)
    if ridge is None:
        redundant, entangled = _dependence(R + np.outer(R[:, 0], shift), tolerance)
    else:
        R, redundant, entangled = np.vstack([R, np.diag(ridge)]), none, none
    whiten = np.zeros((p, p - redundant.sum()))
    whiten[~redundant] = np.linalg.inv(np.linalg.qr(R[:, ~redundant], mode="r"))
    return Design(products.times(X, whiten), basis @ whiten, X, redundant, entangled, intercept)


def _moments(
    fill: Callable[[slice], np.ndarray], X: np.ndarray, shares: np.ndarray, target: np.ndarray
) -> Moments:
    """Fill X, and take the products of each block while it is in cache."""

    def sums(rows: slice) -> tuple[Any, ...]:
        block, pulls = fill(rows), shares[rows] * target[rows]
        return products.block_gram(block, shares[rows]), np.dot(pulls, block), pulls @ target[rows]

    # With so many calls for each block, short ones would leave the threads waiting for each other.
    found = products.over_blocks(sums, X, products.summed, products.height(X, 2**19))
    return Moments(*(2 * total for total in found))


def _grams(X: np.ndarray, shares: np.ndarray, squares: np.ndarray) -> Iterator[np.ndarray]:
    """Gram matrices, the cheaper first. If any is well conditioned, so is X."""
    stride = len(X) // max(8192, 16 * X.shape[1])
    if stride > 1:
        part = products.gram(X[::stride], shares[::stride] / shares[::stride].sum())
        # Some rows speak for all only if the others hold no outlier.
        if (squares / len(X) <= 10 * np.diag(part)).all() and shares.max() <= 100 * shares.min():
            yield part
    yield products.gram(X, shares)


def _well_conditioned(gram: np.ndarray, shift: np.ndarray, tolerance: np.ndarray) -> bool:
    norms = np.sqrt(np.diag(gram))
    varied = bool((norms > 1e4 * tolerance * np.abs(shift)).all())
    return varied and exceeds(gram / np.outer(norms, norms), WELL_CONDITIONED)


def exceeds(matrix: np.ndarray, least: float) -> bool:
    """Whether every eigenvalue of a symmetric matrix is above `least`."""
    try:
        np.linalg.cholesky(matrix - least * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True


def _triangle(X: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of the weighted rows."""
    R: Any = np.empty((0, X.shape[1]))
    for rows in products.blocks(X):
        R = np.linalg.qr(np.vstack([R, X[rows] * np.sqrt(shares[rows, None])]), mode="r")
    return R


def _dependence(R: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the left, as R does, the columns that are combinations of those kept before them."""
    p = R.shape[1]
    norms = np.linalg.norm(R, axis=0)
    units = R / np.where(norms > 0, norms, 1)
    redundant, entangled = np.zeros(p, bool), np.zeros(p, bool)
    # Row k of `frame` is an orthonormal direction, and row k of `recipes` makes it from columns.
    frame, recipes, rank = np.zeros((len(R), len(R))), np.zeros((len(R), p)), 0
    for j in range(p):
        rest, recipe = units[:, j], np.eye(1, p, j)[0]
        for _ in range(2):
            along = frame[:rank] @ rest
            rest, recipe = rest - along @ frame[:rank], recipe - along @ recipes[:rank]
        size = np.linalg.norm(rest)
        if size > np.linalg.norm(recipe * tolerance):
            frame[rank], recipes[rank], rank = rest / size, recipe / size, rank + 1
        else:
            redundant[j] = True
            entangled |= np.abs(recipe) > 1e4 * tolerance[j]
    return redundant, entangled
