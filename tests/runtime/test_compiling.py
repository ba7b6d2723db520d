"""The compiled programs that are kept between processes."""

import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.runtime import cache, compiling
from jaxreg.runtime.compiling import jit
from tests.support import ABC, ROOT, python, table

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a folder with an owner")
X = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """jaxreg's own, not yet made."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    return tmp_path / "jaxreg"


@pytest.fixture
def compiles(caplog):
    """Whether a function that this process has not yet seen is compiled. It must also be right."""

    def call():
        caplog.clear()
        with jax.log_compiles():
            assert_allclose(jit(lambda x: 2 * x + 1)(X), 2 * X + 1)
        return "XLA compilation" in caplog.text

    return call


@pytest.fixture
def set_jax():
    before = jax.config.values
    yield jax.config.update
    for name in (name for name, value in jax.config.values.items() if value != before[name]):
        jax.config.update(name, before[name])


def test_a_later_process_compiles_nothing_and_gives_the_same_bits(folder):
    script = """
import jax, jaxreg, tests.support as data
events, settings = [], jax.config.values
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
fit = jaxreg.fit("event ~ a", data.table(), loss="logistic")
replicates = fit.bootstrap(8, device=jax.devices()[1]).replicates.to_numpy()
assert settings.items() <= jax.config.values.items()
print(sum("backend_compile" in name for name in events), replicates.tobytes().hex())
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    first, later = (python("-c", script, env=os.environ | flags, cwd=ROOT).split() for _ in "12")
    assert int(first[0]) == len(list(folder.iterdir())) > 0
    assert later == ["0", first[1]]


def test_sgd_goes_on_from_the_results_of_loaded_programs():
    def replicates():
        compiling.unload_programs()
        return jaxreg.fit("real" + ABC, table(), solver="sgd").bootstrap(8).replicates

    assert replicates().equals(replicates())


def test_the_users_own_programs_are_not_kept(folder, compiles):
    assert compiles()
    assert jax.jit(lambda x: 3 * x)(1.0) == 3
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("size", [1, 5000])
def test_a_changed_constant_of_a_loss_is_never_stale(size):
    """From some size on, JAX leaves a constant out of the program's text."""
    frame, shifts = table(), np.zeros(size)

    def shifted(eta, y):
        return (y - eta - jnp.asarray(shifts)[(y < -100).astype(int)]) ** 2

    plain = jaxreg.fit("real" + ABC, frame).coef["Intercept"]
    for shift in (1.0, 2.0):
        shifts = np.full(size, shift)
        found = jaxreg.fit("real" + ABC, frame, loss=shifted).coef["Intercept"]
        assert_allclose(found, plain - shift)


def test_functions_of_different_arguments_are_told_apart():
    assert_allclose(jit(lambda a, b: 2 * a)(X, -X), 2 * X)
    assert_allclose(jit(lambda a, b: 2 * b)(X, -X), -2 * X)


def test_a_program_that_calls_back_into_python_is_not_kept(folder):
    for shift in (1, 2):
        shifted = jit(lambda x, by=shift: jax.pure_callback(lambda v: np.asarray(v) + by, X, x))
        assert_allclose(shifted(X), X + shift)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("change", ["processor", "version", "flags", "setting"])
def test_another_toolchain_compiles_its_own(change, compiles, monkeypatch, set_jax):
    assert compiles() and not compiles()
    {
        "processor": lambda: monkeypatch.setattr(compiling, "_processor", lambda: "older"),
        "version": lambda: monkeypatch.setattr("jaxlib.__version__", "0.0.1"),
        "flags": lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false"),
        "setting": lambda: set_jax("jax_optimization_level", "O1"),
    }[change]()
    assert compiles()


@pytest.mark.parametrize("damage", ["emptied", "halved", "a changed bit", "no program", "shared"])
def test_a_file_that_cannot_be_trusted_is_replaced(damage, folder, compiles):
    compiles()
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    half = len(whole) // 2
    {
        "emptied": lambda: entry.write_bytes(b""),
        "halved": lambda: entry.write_bytes(whole[:half]),
        "a changed bit": lambda: entry.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])),
        "no program": lambda: cache.write(entry, b"something else"),
        "shared": lambda: entry.chmod(0o666),
    }[damage]()
    assert compiles() and not compiles()


def test_a_folder_that_others_can_write_to_is_not_used(folder, compiles):
    folder.mkdir()
    folder.chmod(0o777)
    assert compiles() and not list(folder.iterdir())


def test_a_home_that_cannot_be_written_to_does_no_harm(tmp_path, monkeypatch, compiles):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert compiles()
    cache.write(tmp_path / "file" / "entry", b"content")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_jaxs_switch_turns_it_off(folder, compiles, set_jax):
    set_jax("jax_enable_compilation_cache", False)
    assert compiles() and not folder.exists()


def test_a_user_who_gave_jax_a_folder_gets_no_other(tmp_path, set_jax):
    set_jax("jax_compilation_cache_dir", str(tmp_path / "given"))
    assert cache.private_folder() is None


@pytest.mark.parametrize(("asked", "kept"), [(-1, "adef"), (4000, "aef")])
def test_the_files_used_longest_ago_go_first(folder, monkeypatch, set_jax, asked, kept):
    content = np.random.default_rng(0).bytes(1000)
    for time, name in enumerate("abcde"):
        cache.write(cache.private_folder() / name, content)
        os.utime(folder / name, (time, time))
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    set_jax("jax_compilation_cache_max_size", asked)
    assert cache.read(folder / "a") == content
    cache.write(folder / "f", content)
    assert sorted(file.name for file in folder.iterdir()) == list(kept)


def test_a_reader_never_sees_part_of_a_file(folder):
    path = cache.private_folder() / "entry"
    contents = [np.random.default_rng(seed).bytes(100_000) for seed in range(4)]

    def write_and_read(turn):
        cache.write(path, contents[turn % 4])
        return cache.read(path) in contents

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(40)))
    assert list(folder.iterdir()) == [path]


def test_it_takes_static_arguments_new_types_and_tracers():
    power = jit(lambda x, n: x**n, static_argnums=[1])
    for x, n in (X, 2), (X, 3), (X[:2], 3), (X.astype(np.int32), 3), (jnp.asarray(X), 3), (2.0, 3):
        assert_allclose(power(x, n), x**n)
    assert jax.grad(power)(2.0, 3) == 12
    with jax.disable_jit():
        assert_allclose(power(X, 2), X**2)
