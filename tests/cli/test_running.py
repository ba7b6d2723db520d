"""A run beside other runs, other files and an impatient user."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from jaxreg.cli import runner
from jaxreg.cli.claiming import LOCK

COMMAND = [sys.executable, "-m", "jaxreg", "run", "c.yaml"]
DEADLINE = 60
"""Seconds after which a process is taken to hang. What it was doing would never have ended."""


@pytest.fixture
def fitted(monkeypatch):
    """The tasks that have been fitted."""
    tasks, run_variant = [], runner.run_variant
    monkeypatch.setattr(runner, "run_variant", lambda t: tasks.append(t) or run_variant(t))
    return tasks


@pytest.mark.parametrize(
    "keys", ["bootstrap: 20, solver: sgd", "path: {alphas: 3, folds: 2}, holdout: {share: 0.2}"]
)
def test_any_file_in_the_way_is_refused_before_any_fitting(run, fitted, keys):
    keys = f"variants:\n  one: {{report: false}}\n  two: {{{keys}}}"
    assert run(keys, "--out", "model", report="true").code == 0
    written = [*Path("model/c").glob("[!.]*.*"), *Path("model/c/two").glob("[!.]*")]
    assert len(written) >= 9
    fitted.clear()
    for number, file in enumerate(written):
        mine = Path(str(number), *file.parts[1:])
        mine.parent.mkdir(parents=True)
        mine.write_text("mine")
        done = run(keys, "--out", number, report="true")
        assert (done.code, mine.read_text(), fitted) == (2, "mine", [])
        assert f"{mine} was not written by jaxreg" in done.err


@pytest.mark.parametrize("words", [["predict", "absent.json"], ["init"]])
def test_an_output_in_the_way_is_refused_before_anything_is_read(command, words):
    assert "not overwritten" in command(*words, "absent.csv", "--out", "data.csv").err
    assert "no folder absent" in command(*words, "absent.csv", "--out", "absent/out").err


def test_a_second_run_waits_for_the_first(run):
    run("")
    with filelock.FileLock(Path("results/c", LOCK)):
        process = subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert b"Another run is writing" in process.stderr.readline()
        assert process.poll() is None
    assert b"unchanged" in process.communicate(timeout=DEADLINE)[0]
    assert process.returncode == 0


STUCK = """
import os, signal, sys, threading, jax
from jaxreg import cli
from jaxreg.cli import runner

def for_ever(*_):
    endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 9, jax.numpy.cos, x))
    program = endless.lower(1.0).compile()
    print("stuck", flush=True)
    program(1.0).block_until_ready()

def in_a_worker(*_):
    (worker := threading.Thread(target=for_ever)).start()
    worker.join()

{patch}
signal.signal(signal.SIGINT, signal.default_int_handler)  # The tests may run in the background.
sys.exit(cli.main())
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("patch", ["runner.run_variant = in_a_worker", "os.fsync = for_ever"])
def test_an_interrupt_ends_compiled_code_and_leaves_nothing_behind(run, patch):
    run("")
    before = {file: file.read_bytes() for file in Path("results/c").iterdir()}
    with subprocess.Popen(
        [sys.executable, "-c", STUCK.format(patch=patch), "run", "c.yaml", "--set", "weights=w"],
        stdout=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == b"stuck\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(DEADLINE) == 130
        finally:
            process.kill()
    assert {file: file.read_bytes() for file in Path("results/c").iterdir()} == before
    filelock.FileLock(Path("results/c", LOCK)).acquire(blocking=False)


def test_each_loss_file_imports_its_own_neighbour_as_it_is_now(run):
    def objectives(**scales):
        for name, scale in scales.items():
            Path(name).mkdir(exist_ok=True)
            Path(name, "helper.py").write_text(f"SCALE = {scale}\n")
            loss = "import helper\ndef f(eta, y):\n    return helper.SCALE * (y - eta) ** 2\n"
            Path(name, "mine.py").write_text(loss)
        variants = {name: {"loss": {"function": f"{name}/mine.py:f"}} for name in scales}
        assert run(f"variants: {json.dumps(variants)}").code == 0
        metrics = (Path("results/c", name, "metrics.json").read_text() for name in scales)
        return [json.loads(text)["objective"] for text in metrics]

    unit, doubled = objectives(one=1, two=2)
    assert doubled == pytest.approx(2 * unit)
    assert objectives(one=1, two=3) == pytest.approx([unit, 3 * unit])


def test_a_config_and_its_results_may_be_on_different_drives(run, command, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        assert run("").code == 0
        assert "unchanged" in run("").out
        assert command("init", "data.csv").code == 0
    assert str(Path("data.csv").resolve()) in Path("data.yaml").read_text()


@pytest.mark.parametrize(
    ("date", "message"),
    [("2024-02-30", "line 4: 2024-02-30 is not a valid"), ("31/01/2024", "not '31/01/2024'")],
)
def test_a_bad_date_is_named(run, date, message):
    done = run(f"holdout: {{column: year, from: {date}}}")
    assert done.code == 2
    assert message in done.err
