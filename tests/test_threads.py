import os
import signal
import threading
import time

import jax
import pytest

from jaxreg.runtime.threads import in_parallel, stop_if_abandoned
from tests.support import python

PATIENCE = 60
"""Seconds after which a test that would hang fails instead."""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_results_come_in_order_and_threads_are_used_again():
    assert list(in_parallel(lambda i: i * i, range(50), 3)) == [i * i for i in range(50)]
    used = set()
    for _ in range(20):
        used.update(in_parallel(lambda _: threading.current_thread(), range(4), 3))
    assert len(used) <= 3
    assert threading.current_thread() not in used


def test_a_worker_may_itself_ask_for_parallel_work():
    sums = in_parallel(lambda n: sum(in_parallel(int, range(n), 2)), range(6), 2)
    assert list(sums) == [0, 0, 1, 3, 6, 10]


def test_workers_get_the_default_device_of_each_call():
    for device in (jax.devices("cpu")[0], None):
        with jax.default_device(device):
            assert set(in_parallel(lambda _: jax.default_device.value, range(4))) == {device}


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "error", [ZeroDivisionError, pytest.param(KeyboardInterrupt, marks=needs_fork)]
)
def test_a_failure_waits_for_no_item_and_starts_no_more(error, interruptible):
    release, both, started, ended = threading.Event(), threading.Barrier(2), [], []

    def work(i):
        started.append(threading.current_thread())
        both.wait(PATIENCE)
        if i == 1 and error is ZeroDivisionError:
            raise error
        if i == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert release.wait(PATIENCE)
        ended.append(i)

    with pytest.raises(error):
        list(in_parallel(work, range(100), 2))
    assert list(in_parallel(str, range(3), 2)) == ["0", "1", "2"]
    assert not ended
    release.set()
    for thread in started:
        thread.join(PATIENCE)
    assert len(started) == 2


def test_the_count_of_cores_respects_a_quota():
    """The cgroup's file is simulated, with half a core's quota."""
    script = """
import builtins, io, os
from jaxreg.runtime.threads import cpu_cores
quota, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
os.path.exists = lambda path: path == quota or exists(path)
builtins.open = lambda path, *rest, **options: (
    io.StringIO("50000 100000") if path == quota else real_open(path, *rest, **options)
)
print(cpu_cores())
"""
    assert python("-c", script).strip() == "1"


FORKING = """
import multiprocessing, jaxreg
from jaxreg.runtime.threads import in_parallel, stop_if_abandoned

data = jaxreg.simulation.linear(rows=100)
calls = {
    "fit": lambda: jaxreg.fit("y ~ x1", data),
    "path": lambda: jaxreg.path("y ~ x1", data),
    "bootstrap": lambda: fit.bootstrap(100),
    "compare": lambda: jaxreg.compare([fit, fit], data),
    "predict": lambda: fit.predict(data),
    "threads": lambda: list(in_parallel(str, range(4))),
}

def attempt(name):
    try:
        calls[name]()
    except jaxreg.DeviceError as error:
        return "refused" if "spawn" in str(error) else str(error)
    return "ran"

def forked(*names):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(attempt, names).get(60))

jaxreg.fit, calls["threads"]()
forked("threads", "fit")
fit = calls["fit"]()
forked("fit", "path", "bootstrap", "compare", "predict")
print(attempt("fit"))
"""


@needs_fork
def test_a_fork_works_before_a_fit_and_is_refused_after_one():
    assert python("-c", FORKING).split() == ["ran"] * 2 + ["refused"] * 5 + ["ran"]


def test_every_public_name_loads_and_none_loads_before_it_is_used():
    script = """
import sys, jaxreg
print("jax" in sys.modules)
from jaxreg import *
print("sklearn" in sys.modules, fit.__name__, losses.__name__, jaxreg.plots.__name__)
"""
    assert python("-c", script).split() == [
        "False",
        "False",
        "fit",
        "jaxreg.losses",
        "jaxreg.plots",
    ]


def test_a_long_item_ends_once_another_has_failed():
    began, ended = threading.Event(), threading.Event()

    def work(item):
        if item:
            began.wait(PATIENCE)
            raise ZeroDivisionError
        try:
            began.set()
            while True:
                stop_if_abandoned()
                time.sleep(0.01)
        finally:
            ended.set()

    with pytest.raises(ZeroDivisionError):
        in_parallel(work, [0, 1], workers=2)
    assert ended.wait(PATIENCE)
