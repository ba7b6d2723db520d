import gc
import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

# Test processes run side by side, and idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Tracing makes a great many lasting objects, and searching them takes a twentieth of the time.
gc.set_threshold(50_000)

MAPS = Path("/proc/self/maps")
MOST_MAPS = 30_000
"""Linux allows a process 65,530 by default. Compiled code takes them, and past that XLA crashes."""


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every program in full")


def pytest_configure(config):
    """Compiling is most of the tests' time, and unoptimised code takes a half to a fifth of that.

    The row kernels of single fits stay as users get them, and with a GPU so does everything.
    """
    from jaxreg.runtime import backend

    if config.getoption("optimised") or find_spec("jax_plugins"):
        return
    quick = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    backend.WIDE_VECTORS["xla_backend_optimization_level"] = 3
    if version("jaxlib").startswith("0.10."):
        quick += " --xla_cpu_use_fusion_emitters=false"
        backend.WIDE_VECTORS["xla_cpu_use_fusion_emitters"] = True
    os.environ.setdefault("XLA_FLAGS", quick)


def pytest_runtest_setup(item):
    import jax

    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    import jax

    from jaxreg.runtime.compiling import unload_programs

    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()
        unload_programs()
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def strict_rank_promotion():
    """Inside jaxreg, an array of shape (rows,) must never meet one of (rows, 1) unnoticed."""
    from jaxreg.runtime import backend

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "RANK_PROMOTION", "raise")
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled programs go into a folder that starts empty, and that the run's workers share."""
    own = tmp_path_factory.getbasetemp()
    of_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(of_run / "cache"))
        yield


@pytest.fixture
def no_kept_programs(monkeypatch):
    """For a test that counts compilations, which a program from the folder would hide."""
    monkeypatch.setattr("jaxreg.runtime.cache.private_folder", lambda: None)
