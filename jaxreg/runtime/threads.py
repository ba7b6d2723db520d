"""Spreads work over the CPU's cores with Python threads, and keeps BLAS from doing so as well."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import scipy.linalg  # noqa: F401  JAX's LAPACK is SciPy's, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

from jaxreg.runtime.backend import float64

WORKER = "jaxreg-worker"
POLL_SECONDS = 0.2
"""A wait without a limit misses a Ctrl-C that comes just before it, and on Windows every one."""
_lock, _limit, _users = threading.Lock(), ExitStack(), 0
_controller = functools.cache(ThreadpoolController)
_worker = threading.local()
_idle_pools: dict[int, ThreadPoolExecutor] = {}
"""By their number of workers. A forked process has none of their threads, so it forgets them."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_pools.clear)


@functools.cache
def cpu_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    # A small fit never asks, and so does not pay for the import.
    from joblib import cpu_count

    return cpu_count()


def blas_architectures() -> set[str | None]:
    """The processor that each loaded BLAS is tuned to, by OpenBLAS's name for it."""
    return {each.get("architecture") for each in _controller().select(user_api="blas").info()}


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
    """`function` of each item, in order, on the caller's default device.

    An error or an interrupt is raised at once: queued items are dropped, and those that are running
    finish unobserved. A worker starts no workers of its own.
    """
    if len(items) < 2 or threading.current_thread().name.startswith(WORKER):
        return map(function, items)
    workers, device = workers or cpu_cores(), jax.default_device.value
    errors: list[BaseException] = []

    def work(item: Any) -> Any:
        if errors:
            return None
        _worker.errors = errors
        try:
            with float64(), jax.default_device(device):
                return function(item)
        except BaseException as error:
            errors.append(error)
            raise

    with one_blas_thread(), _borrowed_pool(workers) as pool:
        futures = [pool.submit(work, item) for item in items]
        try:
            while wait(futures, POLL_SECONDS, FIRST_EXCEPTION).not_done and not errors:
                pass
        except KeyboardInterrupt as interrupt:
            errors.append(interrupt)
        if errors:
            raise errors[0]
        return iter([future.result() for future in futures])


def stop_if_abandoned() -> None:
    """For a long item of `in_parallel` to call now and then. It ends one that nobody waits for."""
    if getattr(_worker, "errors", None):
        raise CancelledError


@contextmanager
def _borrowed_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that no other caller is using. It is kept for the next one, unless this one fails."""
    pool = _idle_pools.pop(workers, None) or ThreadPoolExecutor(workers, WORKER)
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    _idle_pools[workers] = pool
