"""Makes the import of large libraries quicker."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

FROZEN_BY_PYTHON = 1000
"""Python freezes some hundreds of objects itself. With more, the user has called `gc.freeze`."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """JAX and SciPy load as a great many lasting objects. Searching those for garbage, as they
    come and as they age, is a fifth of the time that they take.
    """
    if not gc.isenabled():
        yield
        return
    n_modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules and gc.get_freeze_count() < FROZEN_BY_PYTHON:
            gc.freeze()
            gc.unfreeze()  # All are now in the oldest generation, and none was searched.
        gc.enable()
