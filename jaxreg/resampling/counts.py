"""The row counts of replicates on the host, for figures that need no solving."""

import jax
import numpy as np

from jaxreg.resampling.schemes import Scheme
from jaxreg.runtime.backend import Array, pad_rows
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.devices import on_host

LANES = 16
"""So many replicates are drawn by one call, and measured by one product."""


@jit
def _draw_lanes(scheme: Scheme, streams: Array) -> Array:
    return jax.lax.map(lambda stream: scheme.draw(stream).counts, streams)


def drawn_counts(scheme: Scheme, streams: np.ndarray, n_rows: int) -> np.ndarray:
    """Shape (rows, streams), for at most `LANES` streams."""
    with on_host():
        counts = np.asarray(_draw_lanes(scheme, pad_rows(streams, LANES)))
    return counts[: len(streams), :n_rows].T.copy()
