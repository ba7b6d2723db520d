"""Spreads work over the CPU's cores with Python threads, and keeps BLAS from doing so as well."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

from jaxreg.backend import float64

WORKER = "jaxreg-worker"
_lock, _limit, _users = threading.Lock(), ExitStack(), 0
_controller = functools.cache(ThreadpoolController)


def cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each call, idle BLAS threads spin on the other cores, which halves XLA's speed.

    The limit holds for the whole process, so the last thread to leave lifts it.
    """
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


def in_parallel(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int | None = None
) -> Iterator[Any]:
    """`function` of each item, in order. A worker starts no workers of its own."""
    if len(items) < 2 or threading.current_thread().name.startswith(WORKER):
        yield from map(function, items)
        return
    with one_blas_thread(), ThreadPoolExecutor(workers or cpu_cores(), WORKER) as pool:
        yield from pool.map(float64()(function), items)
