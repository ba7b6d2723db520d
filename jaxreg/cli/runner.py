"""Runs the variants of a config that are not yet finished, then compares them and reports."""

import io
import json
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxreg.cli.notices import plain_warnings, say
from jaxreg.cli.output import Folder, as_csv, way_to
from jaxreg.cli.questions import asked
from jaxreg.cli.record import opening
from jaxreg.cli.signoff import file_names
from jaxreg.cli.tasks import Task
from jaxreg.cli.variant import result_files, run_variant
from jaxreg.errors import JaxregError, JaxregWarning, OptionError, listing
from jaxreg.importing import collector_paused
from jaxreg.model.comparison import comparable_groups, compare_rows
from jaxreg.model.held_out import CLUSTERS, SharedRows, same_response
from jaxreg.model.limits import shown
from jaxreg.model.summary import Summary, printable
from jaxreg.resampling.checkpoints import Checkpoint
from jaxreg.runtime.processes import from_all_processes, together

SECTION = ".section.html"
CHECKPOINT = ".jaxreg-replicates"
EVERY_VARIANT_WRITES = (
    *("coefficients.csv", "model.json", "model.sql", "metrics.json"),
    *("run.json", "config.yaml", "summary.txt"),
)
Finished = dict[str, tuple[Task, Folder]]


class Compared(NamedTuple):
    """A set of variants that can be compared."""

    rows: SharedRows
    table: pd.DataFrame
    summary: Summary


def run_tasks(tasks: Sequence[Task], out: Path) -> bool:
    """Write the results of a config under `out`. Says whether every variant succeeded."""
    leads = jax.process_index() == 0
    done: Finished = {}
    failures = {}
    for task in tasks:
        name = task.entry.name
        folder = Folder(out / name, "fit")
        try:
            current = _update(task, folder, name or out.name)
        except Exception as error:
            if not isinstance(error, JaxregError | OSError | MemoryError):
                traceback.print_exc()
            failures[name or out.name] = str(error) or type(error).__name__
            say(f"error: {name or out.name}: {failures[name or out.name]}")
            continue
        done[name] = task, folder
        with together():
            if leads:
                remark = " (unchanged, so not run again)" if current else ""
                heading = f"== {name or out.name}{remark}"
                print(f"{printable(heading)}\n{folder.read('summary.txt')}", flush=True)
    # A scheduler may end the whole job once one process exits, so all wait for the writing.
    with together():
        if leads and done:
            with plain_warnings(""):
                files = _overview(out.name, done, failures)
                Folder(out, "overview").write(files, way_to(tasks[0].entry.source.file, out))
            print(f"Results are in {out}", flush=True)
    return not failures


def variant_names(task: Task) -> list[str]:
    """The files that running a variant will write."""
    variant = task.entry.variant
    optional = {
        "replicates.csv": variant.bootstrap is not None,
        "path.csv": variant.path is not None,
        "history.csv": variant.solver.name == "sgd",
        "held_out.csv": task.split.is_scored,
        **{f"{key}.csv": True for key in asked(variant)},
        SECTION: variant.report,
    }
    chosen = (name for name, written in optional.items() if written)
    return [*EVERY_VARIANT_WRITES, *chosen, *file_names(task)]


def overview_names(tasks: Sequence[Task]) -> list[str]:
    """The files that will be written for a config as a whole."""
    compares = any(task.split.is_scored for task in tasks)
    reports = any(task.entry.variant.report for task in tasks)
    return ["comparison.csv"] * compares + ["report.html"] * reports


def _update(task: Task, folder: Folder, label: str) -> bool:
    """Run a variant, unless its results are current. Says whether they were."""
    leads = jax.process_index() == 0
    with together():
        # Only the first process sees the results, and all must take the same course.
        seen = np.array([leads and folder.is_current(task.fingerprint)])
        current = bool(from_all_processes("the start of a variant", seen)[0])
        checkpoint = Checkpoint(folder.path / CHECKPOINT, task.fingerprint)
        if not current:
            if checkpoint.resumes:
                say(f"{label}: resuming from the replicates of an earlier run.")
            with plain_warnings(task.entry.name) as caught, checkpoint.in_use():
                _run(task, folder if leads else None, caught)
    checkpoint.clear()
    return current


def _run(task: Task, folder: Folder | None, caught: list[warnings.WarningMessage]) -> None:
    result = run_variant(task)
    if folder is not None:
        advice = dict.fromkeys(str(x.message) for x in caught if x.category is JaxregWarning)
        files = result_files(task, result, list(advice))
        if task.entry.variant.report:
            with collector_paused():
                from jaxreg.cli.report import section  # matplotlib is slow to import

            files[SECTION] = section(task, result)
        folder.write(files, None if result.failure else task.fingerprint)
    if (failure := result.failure) is not None:
        raise type(failure)(f"{failure} The fitted model and its other results are written.")


def _overview(title: str, done: Finished, failures: dict[str, str]) -> dict[str, str]:
    """The comparison and the report, from what is on disk, so a resumed run gives the same.

    A comparison that cannot be made is added to `failures`.
    """
    splits: dict[str, Finished] = {}
    for name, (task, folder) in done.items():
        if task.split.is_scored:
            splits.setdefault(task.group, {})[name or title] = task, folder
    compared: list[Compared] = []
    for members in splits.values():
        try:
            compared += _compare(members)
        except JaxregError as error:
            hint = " In a config, that goes under the key compare." * isinstance(error, OptionError)
            what = f"The comparison of {listing(members)}"
            failures[what] = f"{error}{hint}"
            say(f"error: {failures[what]}")
    files = {"comparison.csv": as_csv(pd.concat(x.table for x in compared))} if compared else {}
    for each in compared:
        print(each.summary + "\n")
    sections = {name: f.read(SECTION) for name, (t, f) in done.items() if t.entry.variant.report}
    if sections:
        from jaxreg.cli.report import page, with_held_out_plots

        rows_of = {name: each.rows for each in compared for name in each.rows.scores}
        for name, content in sections.items():
            if (rows := rows_of.get(name or title)) is not None:
                sections[name] = with_held_out_plots(content, name or title, rows)
        records = {name: json.loads(folder.read("run.json")) for name, (_, folder) in done.items()}
        lead = [opening(records), *(each.summary for each in compared if len(done) > 1)]
        files["report.html"] = page(title, lead, sections, failures)
    return files


def _compare(members: Finished) -> list[Compared]:
    """The held-out metrics of variants that share a split."""
    scores, losses = {}, {}
    for name, (task, folder) in members.items():
        text = io.StringIO(folder.read("held_out.csv"))
        # As numbers, the labels 1.1 and 1.10 would be one.
        labels = dict.fromkeys([*CLUSTERS, "class"], str)
        scores[name] = pd.read_csv(
            text, index_col=0, dtype=labels, keep_default_na=False, na_values=[""]
        )
        losses[name] = task.options["loss"]
    found = []
    for rows in comparable_groups(scores, losses):
        level = max(members[name][0].entry.variant.level for name in rows.scores)
        table, reference = compare_rows(rows, losses, level), next(iter(rows.scores))
        by_metric = table.swaplevel().sort_index(level=0, sort_remaining=False, kind="stable")
        note = f"Differences are from {reference}, with {100 * level:g}% paired intervals."
        notes = [note] if len(rows.scores) > 1 else []
        unlike: dict[str, list[str]] = {}
        for name in (name for name in scores if name not in rows.scores):
            same = same_response(scores[name], scores[reference])
            why = "no metric is shared" if same else "the response differs"
            unlike.setdefault(why, []).append(name)
        for why, names in unlike.items():
            notes.append(f"Not comparable with {reference}, since {why}: {listing(names)}.")
        used, held = len(rows.weights), len(scores[reference])
        reasons = {
            "a gap for some variant": rows.n_missing,
            "no weight": held - used - rows.n_missing,
        }
        why = " or ".join(reason for reason, count in reasons.items() if count)
        count = f"{used:,}" + f" of {held:,}; the others have {why}" * (used < held)
        summary = Summary.of("On held-out rows", [("Rows", count)], [("", shown(by_metric))], notes)
        found.append(Compared(rows, table.assign(rows=used), summary))
    return found
