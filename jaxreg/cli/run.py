"""`jaxreg run`: checks configs, claims their folders, and runs them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxreg.cli.claiming import claiming
from jaxreg.cli.runner import run_tasks
from jaxreg.cli.tasks import prepare
from jaxreg.runtime.processes import together


def run(configs: Sequence[tuple[str, Any]], out: Path) -> bool:
    """Run (name, entries) pairs, once all of them have passed their checks."""
    with together():
        runs = {out / name: prepare(entries) for name, entries in configs}
    with claiming(runs):
        succeeded = [run_tasks(tasks, folder) for folder, tasks in runs.items()]
    return all(succeeded)
