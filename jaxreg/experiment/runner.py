"""Runs the variants of a config that are not yet finished, then compares them and reports."""

import io
import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from jaxreg.backend import float64
from jaxreg.errors import JaxregError, JaxregWarning
from jaxreg.experiment.output import Folder, as_csv
from jaxreg.experiment.tasks import Task
from jaxreg.experiment.variant import result_files, run_variant
from jaxreg.model.comparison import compare_scores
from jaxreg.model.summary import Summary, printable
from jaxreg.resampling.devices import from_all_processes

SECTION = ".section.html"


def run_tasks(tasks: Sequence[Task], out: Path) -> bool:
    """Write the results of a config under `out`. Says whether every variant succeeded."""
    leads = jax.process_index() == 0
    overview, done, failures = Folder(out, "overview"), {}, {}
    for task in tasks:
        name = task.entry.name
        folder = Folder(out / name, "fit")
        current = _as_the_first_process_finds(leads and folder.is_current(task.fingerprint))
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
            heading = f"== {name or out.name}" + (
                " (unchanged, so not run again)" if current else ""
            )
            print(f"{printable(heading)}\n{folder.read('summary.txt')}", flush=True)
    if leads and done:
        with _advice(""):
            overview.write(_overview(out.name, done, failures))
        print(f"Results are in {out}")
    return not failures


@float64()
def _as_the_first_process_finds(answer: bool) -> bool:
    """Only the first process sees the results, and all must skip the same variants."""
    return bool(from_all_processes(np.array([[float(answer)]]))[0].item())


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
            from jaxreg.experiment.report import section  # matplotlib is slow to import

            files[SECTION] = section(result)
        folder.write(files, task.fingerprint)


def _overview(
    title: str, done: dict[str, tuple[Task, Folder]], failures: dict[str, str]
) -> dict[str, str]:
    """The comparison and the report, from what is on disk, so a resumed run gives the same."""
    files, tables, summaries = {}, [], []
    for group in dict.fromkeys(task.group for task, _ in done.values()):
        members = {
            n or title: (t, f)
            for n, (t, f) in done.items()
            if t.group == group and f.read("held_out.csv")
        }
        if not members:
            continue
        scores = {
            name: pd.read_csv(
                io.StringIO(folder.read("held_out.csv")),
                index_col=0,
                float_precision="round_trip",
                keep_default_na=False,
                na_values=[""],
            )
            for name, (_, folder) in members.items()
        }
        losses = {
            name: json.loads(folder.read("run.json") or "")["loss"]
            for name, (_, folder) in members.items()
        }
        level = next(iter(members.values()))[0].entry.variant.level
        tables.append(compare_scores(scores, losses, level))
        note = f"Differences are from {next(iter(members))}, with {level:.0%} paired bootstrap intervals."
        shown = (
            tables[-1]
            .swaplevel()
            .sort_index(level=0, sort_remaining=False, kind="stable")
            .dropna(axis=1, how="all")
        )
        summaries.append(
            Summary.of("On held-out rows", [], [("", shown)], [note] * (len(members) > 1))
        )
        print(summaries[-1] + "\n")
    if tables:
        files["comparison.csv"] = as_csv(pd.concat(tables))
    if sections := {
        name: text for name, (_, folder) in done.items() if (text := folder.read(SECTION))
    }:
        from jaxreg.experiment.report import page

        files["report.html"] = page(title, "\n".join(s.html for s in summaries), sections, failures)
    return files
