"""`s(x)` and `shrunk(zone)`: the columns of a term that brings its own penalty.

The columns of `s(x)` span the natural cubic splines on its knots that sum to zero over the rows.
They are Demmler and Reinsch's basis: the first is a straight line, the others wiggle more and more,
and they are nearly orthonormal over the rows. The integral of the squared second derivative is then
`roughness @ coef**2`, so the penalty of either term is a ridge with a weight for each column.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import stateful_transform

from jaxreg.data import limits
from jaxreg.errors import check_between, check_count

USUAL_KNOTS = 10
LEAST_KNOTS, MAX_KNOTS = 3, 200
"""A natural spline on two knots is a line. The basis takes the rows times the knots squared."""
CLOSEST_KNOTS = 1e-8
"""Of their range. Nearer knots would leave the roughness of the gentlest curves no digits."""


class Spline(NamedTuple):
    """Natural cubic splines, which go on as straight lines beyond their first and last knots."""

    knots: np.ndarray
    values: np.ndarray
    """Of each curve at each knot, shape (knots, curves)."""

    @classmethod
    def of(cls, state: dict) -> "Spline":
        return cls(np.asarray(state["knots"]), np.asarray(state["values"]))

    @property
    def pieces(self) -> Any:
        """The curves between the first knot and the last."""
        from scipy.interpolate import CubicSpline  # Slow to import, and most formulas need none.

        return CubicSpline(self.knots, self.values, bc_type="natural")

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Shape (rows, curves)."""
        pieces, inside = self.pieces, np.clip(x, self.knots[0], self.knots[-1])
        found, beyond = pieces(inside), x != inside
        found[beyond] += (x - inside)[beyond, None] * pieces(inside[beyond], 1)
        return found

    def roughness_root(self) -> np.ndarray:
        """R such that the integral of the squared second derivative of `self @ c` is `|R @ c|**2`.

        That derivative is straight between knots, so two Gauss points a piece are exact.
        """
        widths = np.diff(self.knots)
        points = self.knots[:-1] + np.outer([1 - 3**-0.5, 1 + 3**-0.5], widths / 2)
        return (self.pieces(points, 2) * np.sqrt(widths / 2)[None, :, None]).reshape(
            2 * len(widths), -1
        )


@stateful_transform
def s(
    x: Any,
    k: Any = None,
    knots: Any = None,
    *,
    alpha: Any = None,
    by: Any = None,
    _counts: Any = None,
    _state: dict,
) -> Any:
    """A centred natural cubic spline on `k` knots, evenly spread over the distinct values of x."""
    if np.ndim(x) != 1 or np.ndim(k):
        raise ValueError("s takes one column. Write s(x) + s(z) for a curve in each of two")
    if by is not None:
        raise ValueError("for a curve in each level of g, write g + s(x):g")
    try:
        codes, distinct = pd.factorize(np.asarray(x, float))
    except ValueError:
        raise ValueError("s takes numbers. For a factor, write shrunk(...)") from None
    if not _state:
        places = _knots(distinct, k, knots)
        limits.check_terms({"s": limits.TermSize((), len(places))}, len(codes))
        _state.update(_basis(places, distinct, np.bincount(codes, _counts)), alpha=strength(alpha))
    columns = np.ascontiguousarray(Spline.of(_state)(distinct).T)
    return {number: column.take(codes) for number, column in enumerate(columns, 1)}


def strength(alpha: Any) -> float | None:
    """None leaves it to the data."""
    return None if alpha is None else check_between("alpha", alpha, 0)


def _knots(distinct: np.ndarray, k: Any, given: Any) -> np.ndarray:
    if len(distinct) < LEAST_KNOTS:
        raise ValueError(
            f"a curve needs {LEAST_KNOTS} distinct values, and the rows have {len(distinct)}. "
            "Write the column as a plain term"
        )
    if given is None:
        wanted = USUAL_KNOTS if k is None else check_count("k", k, LEAST_KNOTS, MAX_KNOTS)
        knots = np.quantile(distinct, np.linspace(0, 1, min(wanted, len(distinct))))
        # Values that differ by rounding alone, or are dwarfed by an outlier, share a knot.
        knots = knots[np.diff(knots, prepend=-np.inf) > CLOSEST_KNOTS * np.ptp(knots)]
    else:
        knots = np.sort(np.array(given, float, ndmin=1))
        check_count("The number of knots", len(knots), LEAST_KNOTS, MAX_KNOTS)
        if k not in (None, len(knots)):
            raise ValueError(f"k is {k}, but there are {len(knots)} knots. Leave k out")
        if not (np.diff(knots) > CLOSEST_KNOTS * np.ptp(knots)).all():
            raise ValueError("its knots must be finite, and differ from each other")
    if len(knots) < LEAST_KNOTS:
        raise ValueError("an outlier dwarfs the other values. Cap it, or take a logarithm")
    return knots


def _basis(knots: np.ndarray, distinct: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    """The columns' values at the knots, and the roughness of each."""
    shares = counts / counts.sum()
    line = knots - shares @ distinct
    plain = np.column_stack([np.ones(len(knots)), line, np.eye(len(knots))[:, 1:-1]])
    rows = Spline(knots, plain)(distinct)
    # Each knot counts as a row too, so that a piece with no rows leaves the basis whole.
    weighted = np.vstack([rows * np.sqrt(shares)[:, None], plain / np.sqrt(counts.sum())])
    whiten = np.linalg.inv(np.linalg.qr(weighted, mode="r"))[:, 2:]
    # A line has no roughness. Leaving it out keeps its rounding error out too.
    root = Spline(knots, plain[:, 2:]).roughness_root() @ whiten[2:]
    _, sizes, axes = np.linalg.svd(root, full_matrices=False)
    mixtures = whiten @ axes[::-1].T
    curves = plain @ mixtures - (shares @ rows @ mixtures)[None]
    curves *= np.where(curves[-1:] < 0, -1, 1)
    values = np.column_stack([line / np.sqrt(shares @ rows[:, 1] ** 2), curves])
    return {"knots": knots, "values": values, "roughness": np.r_[0, sizes[::-1] ** 2]}
