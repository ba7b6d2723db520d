"""Runs the variants of a config that are not yet finished, then compares them and reports."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from jaxreg.cli.output import Folder, as_csv, way_to
from jaxreg.cli.tasks import Task
from jaxreg.cli.variant import result_files, run_variant
from jaxreg.errors import JaxregError, JaxregWarning, listing
from jaxreg.model.comparison import compare_scores, complete_rows, same_response
from jaxreg.model.limits import shown
from jaxreg.model.summary import Summary, printable
from jaxreg.runtime.backend import float64
from jaxreg.runtime.devices import from_all_processes

SECTION = ".section.html"
EVERY_VARIANT_WRITES = (
    *("coefficients.csv", "model.json", "metrics.json"),
    *("run.json", "config.yaml", "summary.txt"),
)
Finished = dict[str, tuple[Task, Folder]]


def run_tasks(tasks: Sequence[Task], out: Path) -> bool:
    """Write the results of a config under `out`. Says whether every variant succeeded."""
    leads = jax.process_index() == 0
    done: Finished = {}
    failures = {}
    for task in tasks:
        name = task.entry.name
        folder = Folder(out / name, "fit")
        current = as_the_first_process_finds(leads and folder.is_current(task.fingerprint))
        try:
            if not current:
                with _advice(name):
                    _run(task, folder if leads else None)
        except (JaxregError, OSError, MemoryError) as error:
            failures[name or out.name] = str(error) or type(error).__name__
            _say(f"error: {name or out.name}: {failures[name or out.name]}")
            continue
        done[name] = task, folder
        if leads:
            remark = " (unchanged, so not run again)" if current else ""
            heading = f"== {name or out.name}{remark}"
            print(f"{printable(heading)}\n{folder.read('summary.txt')}", flush=True)
    if leads and done:
        with _advice(""):
            files = _overview(out.name, done, failures)
            Folder(out, "overview").write(files, way_to(tasks[0].entry.source.file, out))
        print(f"Results are in {out}")
    return not failures


def variant_names(task: Task) -> list[str]:
    """The files that running a variant will write."""
    variant = task.entry.variant
    optional = {
        "replicates.csv": variant.bootstrap is not None,
        "path.csv": variant.path is not None,
        "history.csv": variant.solver.name == "sgd",
        "held_out.csv": task.split.is_scored,
        SECTION: variant.report,
    }
    return [*EVERY_VARIANT_WRITES, *(name for name, written in optional.items() if written)]


def overview_names(tasks: Sequence[Task]) -> list[str]:
    """The files that will be written for a config as a whole."""
    compares = any(task.split.is_scored for task in tasks)
    reports = any(task.entry.variant.report for task in tasks)
    return ["comparison.csv"] * compares + ["report.html"] * reports


@float64()
def as_the_first_process_finds(answer: bool) -> bool:
    """Only the first process sees the results, and all must take the same course."""
    return bool(from_all_processes(np.array([answer]))[0])


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def _advice(name: str) -> Iterator[None]:
    """Print each different warning once, without Python's file and line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", JaxregWarning)
        try:
            yield
        finally:
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                _say(f"warning: {name}{': ' if name else ''}{text}")


def _run(task: Task, folder: Folder | None) -> None:
    result = run_variant(task)
    if folder is not None:
        files = result_files(task, result)
        if task.entry.variant.report:
            from jaxreg.cli.report import section  # matplotlib is slow to import

            files[SECTION] = section(result)
        folder.write(files, task.fingerprint)


def _overview(title: str, done: Finished, failures: dict[str, str]) -> dict[str, str]:
    """The comparison and the report, from what is on disk, so a resumed run gives the same."""
    groups: dict[str, Finished] = {}
    for name, (task, folder) in done.items():
        if task.split.is_scored:
            groups.setdefault(task.group, {})[name or title] = task, folder
    compared = [_compare(members) for members in groups.values()]
    files = {"comparison.csv": as_csv(pd.concat(t for t, _ in compared))} if compared else {}
    for _, summary in compared:
        print(summary + "\n")
    sections = {name: f.read(SECTION) for name, (t, f) in done.items() if t.entry.variant.report}
    if sections:
        from jaxreg.cli.report import page

        lead = "\n".join(summary.html for _, summary in compared)
        files["report.html"] = page(title, lead, sections, failures)
    return files


def _compare(members: Finished) -> tuple[pd.DataFrame, Summary]:
    """The held-out metrics of variants that share a split."""
    scores, losses = {}, {}
    for name, (task, folder) in members.items():
        text = io.StringIO(folder.read("held_out.csv"))
        scores[name] = pd.read_csv(text, index_col=0, keep_default_na=False, na_values=[""])
        losses[name] = repr(task.options["loss"])
    reference, (task, _) = next(iter(members.items()))
    level = task.entry.variant.level
    table = compare_scores(scores, losses, level)
    by_metric = table.swaplevel().sort_index(level=0, sort_remaining=False, kind="stable")
    note = f"Differences are from {reference}, with {100 * level:g}% paired bootstrap intervals."
    notes = [note] if len(members) > 1 else []
    if unlike := [name for name in scores if not same_response(scores[name], scores[reference])]:
        notes.append(f"Not comparable with it, since the response differs: {listing(unlike)}.")
    used, held = complete_rows(scores).sum(), len(scores[reference])
    rows = f"{used:,}" + f" of {held:,}; the others have a gap for some variant" * int(used < held)
    summary = Summary.of("On held-out rows", [("Rows", rows)], [("", shown(by_metric))], notes)
    return table.assign(rows=used), summary
