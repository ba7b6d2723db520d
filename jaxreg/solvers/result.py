"""What every solver returns."""

from collections.abc import Mapping
from typing import NamedTuple

from jaxreg.backend import Array


class Solution(NamedTuple):
    """Where a solver stopped. Under `vmap` each field has one entry a lane."""

    coef: Array
    multipliers: Array
    """One for each row of the problem's relations."""
    converged: Array
    iterations: Array
    settings: Mapping[str, Array]
    """The loss's settings, which a solver may have estimated."""
