"""Finds the relations that others imply, so that the solvers need not see them.

By Farkas' lemma, relations that can be met imply `g @ x <= b` exactly if there are weights
`w >= 0` (of any sign for an equality) and a margin `s >= 0` with

    g = w @ G,    b = w @ h + s.

The implied relation's slack is then `s + w @ (h - G @ x)`. So it never binds if `s > 0`, and
otherwise it binds when all the relations of positive weight do.
"""

from typing import TypeAlias

import numpy as np

from jaxreg.constraints.feasible import Polyhedron

Reasons: TypeAlias = dict[int, list[int] | None]
"""For each implied row, the rows that all bind when it binds; or None if it never does."""

ROUNDING = 1e-12
"""The relative error allowed in each entry of the two equations: rounding, and no more."""
MAX_SEARCHED_TERMS = 50
"""With more terms in a chain the search for weights takes many seconds, and is not made."""


def implied_rows(whole: Polyhedron, most_kept: int) -> Reasons:
    """Rows that can be left out together. A reason may be a row that comes later in the result.

    The search gives up once more than `most_kept` rows have proved necessary.
    """
    reasons = _parallel_rows(whole)
    m, k = whole.G.shape
    if k > MAX_SEARCHED_TERMS:
        return reasons
    table = np.column_stack([whole.G, whole.h]) / np.abs(whole.G).max(axis=1, keepdims=True)
    kept = ~np.isin(np.arange(m), list(reasons))
    # Bounds stay, since the estimates are put exactly on those that the solver sees.
    candidates = np.flatnonzero(kept & (np.count_nonzero(whole.G, axis=1) > 1))
    necessary = 0
    for row in candidates[::-1].tolist():
        kept[row] = False
        equalities = np.flatnonzero(kept & whole.equality)
        others = equalities if whole.equality[row] else np.flatnonzero(kept)
        parts = np.vstack([table[others], -table[equalities], np.eye(1, k + 1, k)])
        weights = _conic_weights(parts, table[row])
        if weights is None:
            kept[row], necessary = True, necessary + 1
        elif whole.equality[row]:
            reasons[row] = []
        else:
            reasons[row] = None if weights[-1] else others[weights[: len(others)] > 0].tolist()
        if necessary > most_kept:
            break
    return reasons


def _parallel_rows(whole: Polyhedron) -> Reasons:
    """Of rows with one direction, all but the tightest."""
    sizes = np.abs(whole.G).max(axis=1)
    bounds, reasons = whole.h / sizes, {}
    tightest: dict[tuple[bool, bytes, bytes], int] = {}
    for row in np.argsort(bounds, kind="stable").tolist():
        terms, equality = np.flatnonzero(whole.G[row]), bool(whole.equality[row])
        direction = equality, terms.tobytes(), (whole.G[row, terms] / sizes[row]).tobytes()
        if (first := tightest.setdefault(direction, row)) != row:
            same = bounds[row] - bounds[first] <= ROUNDING * abs(bounds[first])
            reasons[row] = [first] if same or equality else None
    return reasons


def _conic_weights(parts: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Weights of at least 0 with `weights @ parts == target`, if there are any."""
    from scipy.optimize import nnls

    scale = np.maximum(np.abs(parts[:-1]).max(axis=0, initial=0), np.abs(target))
    scale[scale == 0] = 1
    scaled = parts / scale
    lengths = np.linalg.norm(scaled, axis=1)
    try:
        weights = nnls(scaled.T / lengths, target / scale)[0]
    except RuntimeError:  # It ran out of iterations, and keeping a row is always safe.
        return None
    weights = np.where(weights > ROUNDING * weights.max(), weights / lengths, 0)
    error = np.abs(weights @ parts - target)
    return weights if (error <= ROUNDING * (weights @ np.abs(parts))).all() else None
