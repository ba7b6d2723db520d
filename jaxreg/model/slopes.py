"""The derivative of a design in one column of the data, which JAX cannot trace through a formula.

It comes from the design at three points just to one side of each value, and not at the value
itself. So a step, a kink or a flag such as `I(x == 0)` at that value does no harm.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.linalg.matrices import Matrix, dense, indicators, scale_rows

STEP = 1e-5
"""Of a column's spread, or of a smaller value. The error is of the order of its square."""
LEAST_VALUE = 1e-4
"""Of the spread. A step for a value nearer to zero would be lost in rounding."""
BEND = 1e-2
"""Two steps of a smooth column differ by less than this share of a step."""
ROUNDING = 1e-8
"""Or, where it is flat, by less than this share of its largest value."""


class NoSlope(Exception):
    """Its message says where."""


def design_slopes(x: np.ndarray, design_at: Callable[[np.ndarray, Any], Matrix]) -> Matrix:
    """`design_at(values, rows)` is the design of these rows with the values in place of x.

    The slope is that to the right, unless x is at the top of its range or just below a step.
    """
    spread = x.std() if np.ptp(x) else abs(x[0]) or 1
    size = 2 ** np.floor(np.log2(STEP * np.clip(np.abs(x), LEAST_VALUE * spread, spread)))
    low, high = (x.min(), x.max()) if np.ptp(x) else (-np.inf, np.inf)
    step = np.where(x + 3 * size > high, -size, size)

    def one_sided(step: np.ndarray, rows: Any) -> tuple[Matrix, np.ndarray]:
        """The slopes, with zeros in the rows where they are not smooth; and those rows."""
        first, second, third = (design_at(x[rows] + k * step, rows) for k in (1, 2, 3))
        near, far = second - first, third - second
        largest = np.maximum(*(dense(abs(end).max(axis=0)).ravel() for end in (first, third)))
        units = np.divide(1, largest, np.zeros(len(largest)), where=largest > 0)
        smooth = abs(far - near) @ units <= BEND * (abs(near) @ units) + ROUNDING
        return scale_rows(5 * near - 3 * far, smooth / (2 * step)), np.flatnonzero(~smooth)

    slopes, rough = one_sided(step, slice(None))
    if not len(rough):
        return slopes
    other = x[rough] - 3 * step[rough]
    if not len(failed := np.flatnonzero((other < low) | (other > high))):
        again, failed = one_sided(-step[rough], rough)
    if len(failed):
        raise NoSlope(f"its terms have no finite slope at {x[rough[failed[0]]]:g}")
    return slopes + indicators(rough, len(x)).T @ again
