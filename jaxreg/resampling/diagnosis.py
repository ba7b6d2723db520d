"""Redraws one replicate on the host, and finds out why it has no finite estimate."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.inference.binding import binding
from jaxreg.inference.separation import Directions, saturation, unpinned
from jaxreg.resampling.frame import Frame
from jaxreg.resampling.schemes import Draw, Scheme


class Flaw(NamedTuple):
    """The directions that one replicate's rows leave open."""

    absent: Directions
    """No row that was drawn changes in these."""
    flat: Directions
    """Those, and the ones in which the loss falls for ever."""
    drift: np.ndarray
    """Which way the coefficients were going in them."""

    @property
    def separated(self) -> bool:
        return self.flat.vectors.shape[1] > self.absent.vectors.shape[1]


@jax.jit
def _draw(scheme: Scheme, stream: np.ndarray) -> Draw:
    return scheme.draw(stream)


def redraw(frame: Frame, stream: np.ndarray) -> Draw:
    """The counts and the response of one replicate, over the rows of the fit."""
    problem = frame.estimate.problem
    drawn = _draw(frame.plan.scheme, stream)
    given = zip(drawn, (problem.counts, problem.y))
    return Draw(*(np.array(old if new is None else new, float)[: len(old)] for new, old in given))


def diagnose(frame: Frame, stream: np.ndarray, coef: np.ndarray) -> Flaw | None:
    estimate = frame.estimate
    counts, y = redraw(frame, stream)
    problem, present = replace(estimate.problem, counts=counts, y=y), counts > 0
    absent = flat = unpinned(problem, present)
    if estimate.band is None and problem.firth is None:
        sides = saturation(problem, problem.eta(coef), estimate.spread)
        if sides.any():
            flat = unpinned(problem, present & (sides == 0), binding(estimate, coef[None])[0])
    if not (absent.vectors.size or flat.vectors.size):
        return None
    return Flaw(absent, flat, flat.part_of(coef - estimate.coef))
