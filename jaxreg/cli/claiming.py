"""Claims a run's folders before any fitting: no other run is in them, and no file is at risk."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import jax

from jaxreg.cli.output import Folder, way_to
from jaxreg.cli.runner import as_the_first_process_finds, overview_names, variant_names
from jaxreg.cli.tasks import Task
from jaxreg.errors import ConfigError

LOCK = ".jaxreg-lock"
"""The system releases its lock when the process ends, however it ends. The empty file may stay."""


@contextmanager
def claiming(runs: Mapping[Path, Sequence[Task]]) -> Iterator[None]:
    """Hold each folder for its tasks. Of several processes, only the first one writes there."""
    with ExitStack() as locks:
        refusal = None
        try:
            # In one order, so that two runs of the same configs cannot wait for each other.
            for out in sorted(runs) if jax.process_index() == 0 else ():
                locks.enter_context(_locked(out))
                _check_owner(runs[out], out)
                _check_free(runs[out], out)
        except (ConfigError, OSError) as error:
            refusal = error
        if as_the_first_process_finds(refusal is not None):
            raise refusal or ConfigError("The first process cannot write its results.")
        yield


def _locked(out: Path) -> filelock.AcquireReturnProxy:
    out.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(out / LOCK)
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Another run is writing to {out}. Waiting for it to end.", file=sys.stderr)
        return lock.acquire()


def _check_owner(tasks: Sequence[Task], out: Path) -> None:
    """Refuse to replace the results of another config of the same name."""
    way = Folder(out, "overview").inputs
    if (
        way
        and way != way_to(tasks[0].entry.source.file, out)
        and (other := (out.resolve() / way).resolve()).is_file()
    ):
        raise ConfigError(f"{out} holds the results of {other}. Move it, or choose another --out.")


def _check_free(tasks: Sequence[Task], out: Path) -> None:
    for task in tasks:
        Folder(out / task.entry.name, "fit").check_free(variant_names(task))
    Folder(out, "overview").check_free(overview_names(tasks))
