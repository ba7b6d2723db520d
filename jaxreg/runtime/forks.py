"""Refuses to work in a process that was forked after JAX had started, where JAX would hang."""

import os

from jax._src import xla_bridge

from jaxreg.errors import DeviceError

_owner: int | None = None
"""The process in which JAX's threads run, as noted at the first fork after they started."""


def refuse_after_fork() -> None:
    """A fork copies JAX's queues and locks, but not the threads that serve them."""
    if _owner is not None and _owner != os.getpid():
        raise DeviceError(
            "This process was forked from one that had already used JAX, and would hang. Start "
            'workers with multiprocessing.get_context("spawn"), or use threads, or fork before '
            "the first fit or prediction."
        )


def _note_owner() -> None:
    global _owner
    # JAX has no public way to ask whether it has started that does not start it.
    if _owner is None and xla_bridge.backends_are_initialized():
        _owner = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_owner)
