"""What every solver starts from and returns."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from jaxreg.linalg.curvature import Curvature
from jaxreg.runtime.backend import Array, namespace


class Status(IntEnum):
    """How a solve ended. Inside `jit` it is an integer, with one for each lane of a `vmap`."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    STALLED = 2
    NOT_FINITE = 3
    QP_FAILED = 4
    SETTINGS_UNSETTLED = 5
    CURVATURE_LOST = 6
    DIVERGED = 7
    INVALID_INPUT = 8

    @property
    def message(self) -> str:
        """What happened, and what to try next."""
        return MESSAGES[self]


MESSAGES = {
    Status.CONVERGED: "The solver reached a minimum.",
    Status.ITERATION_LIMIT: (
        "The loss was still falling at the last iteration. Check that it has a minimum for these "
        "data, give start=, or add a ridge penalty."
    ),
    Status.STALLED: (
        "No step along the search direction lowered the loss. Check that its derivatives agree "
        "with its values, as they do not across a jump, or give start=."
    ),
    Status.NOT_FINITE: (
        "The loss or its derivatives were not finite. Check that y is in its range and that the "
        "loss has a minimum, or give start=."
    ),
    Status.QP_FAILED: (
        "The quadratic program for a step was not solved. Check that the constraints can all "
        "hold, and leave out any that nearly repeat others."
    ),
    Status.SETTINGS_UNSETTLED: (
        "The settings that the loss estimates, such as Huber's scale, kept changing. Give them "
        "fixed values."
    ),
    Status.CURVATURE_LOST: (
        "The loss became flat in some direction, as it does under separation. Drop or merge the "
        "terms that predict some rows perfectly, or add a ridge penalty."
    ),
    Status.DIVERGED: "The descent diverged. Lower learning_rate, or leave it out.",
    Status.INVALID_INPUT: "A weight or a ridge is negative, or y is out of the loss's range.",
}


def status_of(converged: Array, *causes: tuple[Array, Status]) -> Array:
    """CONVERGED; or else the first of the `causes` whose test holds; or else ITERATION_LIMIT."""
    xp = namespace(converged, [test for test, _ in causes])
    status = np.int32(Status.ITERATION_LIMIT)
    for test, cause in (*reversed(causes), (converged, Status.CONVERGED)):
        status = xp.where(test, np.int32(cause), status)
    return status


class Solution(NamedTuple):
    """Where a solver stopped, or is to start. Under `vmap` each field has one entry a lane."""

    coef: Array
    """Shape (coefficients,)."""
    multipliers: Array
    """One for each row of the problem's relations."""
    settings: Mapping[str, Array]
    """The loss's settings, which a solver may have estimated."""
    status: Array = np.int32(Status.CONVERGED)
    iterations: Array = 0
    curvature: Curvature | None = None
    """Newton's last one, if it was asked to keep it; on the host, that of least squares."""

    @property
    def converged(self) -> Array:
        return self.status == np.int32(Status.CONVERGED)
