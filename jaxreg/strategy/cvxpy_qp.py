"""The QP step of a constrained fit, by cvxpy, polished so that zeros and ties are exact."""

import functools
import threading
import warnings
from typing import Any, NamedTuple

import numpy as np

from jaxreg.core.box_qp import Answer, BoxQP, active_set
from jaxreg.linalg.small import diagonal_scale

_lock = threading.Lock()
"""A built program holds its parameters' values, so threads take turns."""


class _Program(NamedTuple):
    problem: Any
    x: Any
    root: Any
    r: Any
    limit: Any


def solve_qp(qp: BoxQP, start: np.ndarray) -> Answer:
    """Call cvxpy, unless the rows that were binding at `start` still meet the KKT conditions."""
    answer = active_set(qp, start, max_passes=1)
    if answer.solved or not np.isfinite(answer.x).all():
        return answer
    scale = diagonal_scale(qp.Q)
    return active_set(qp, interior_answer(qp.scaled(scale)) / scale)


def interior_answer(qp: BoxQP) -> np.ndarray:
    """Clarabel's solution of a QP with a unit diagonal, put on the bounds that it presses on.

    If Clarabel fails it gives zeros, from which the polish has the whole way to go.
    """
    import cvxpy

    size = np.abs(np.clip(qp.r, qp.low, qp.high)).max() or 1.0
    values, vectors = np.linalg.eigh(qp.Q)
    kinds = tuple(zip(np.isfinite(qp.low).tolist(), np.isfinite(qp.high).tolist()))
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        program = _build(kinds)
        program.root.value = (vectors * np.sqrt(np.maximum(values, 0))).T
        program.r.value = np.clip(qp.r / size, -1e6, 1e6)
        program.limit.value = np.where(np.isfinite(qp.high), np.minimum(qp.high / size, 1e6), 0)
        try:
            # Compiling for parameters pays only while the matrix has few entries.
            program.problem.solve(solver=cvxpy.CLARABEL, ignore_dpp=len(kinds) > 60)
        except cvxpy.SolverError:
            return np.zeros(len(kinds))
        if program.problem.status not in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
            return np.zeros(len(kinds))
        x = program.x.value * size
    return np.clip(x + qp.r - qp.Q @ x, qp.low, qp.high)


@functools.lru_cache(maxsize=32)
def _build(kinds: tuple[tuple[bool, bool], ...]) -> _Program:
    """The program for rows whose lower and upper bounds are, or are not, finite."""
    import cvxpy

    m = len(kinds)
    x, root = cvxpy.Variable(m), cvxpy.Parameter((m, m))
    r, limit = cvxpy.Parameter(m), cvxpy.Parameter(m)
    floored, capped = (np.flatnonzero(finite) for finite in zip(*kinds))
    bounds = [x[floored] >= -limit[floored]] if len(floored) else []
    bounds += [x[capped] <= limit[capped]] if len(capped) else []
    objective = cvxpy.Minimize(cvxpy.sum_squares(root @ x) / 2 - r @ x)
    return _Program(cvxpy.Problem(objective, bounds), x, root, r, limit)
