"""The command line: arguments in, exit code out. Heavy imports wait until a command needs them."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxreg import __version__
from jaxreg.cli.interrupt import INTERRUPTED, NOTICE, exit_on_interrupt
from jaxreg.errors import ConfigError, JaxregError
from jaxreg.importing import collector_paused
from jaxreg.model.kinds import KINDS

FAILED, BAD_INPUT = 1, 2
READING_FLAGS: dict[str, dict[str, Any]] = {
    "encoding": {"help": "of a text file, such as cp1252 (default: UTF-8)"},
    "separator": {"help": "between the cells of a text file"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "the decimal mark: . or ,"},
    "sheet": {"help": "of a workbook"},
    "header_row": {"type": int, "help": "the row with the column names, counted from 1"},
    "skip_footer": {"type": int, "help": "rows to leave out at the end"},
    "row_names": {
        "action": argparse.BooleanOptionalAction,
        "help": "whether each row starts with a name that the header has no cell for",
    },
    "totals": {"choices": ["skip", "keep"], "help": "what to do with rows that total others"},
    "missing": {"action": "append", "help": "a spelling of a missing value; may be repeated"},
    "text": {
        "action": "append",
        "metavar": "COLUMN",
        "help": "holds labels, whatever they look like",
    },
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxreg", description="Regression with constraints and a fast bootstrap, on JAX."
    )
    parser.add_argument("--version", action="version", version=f"jaxreg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    run = commands.add_parser("run", help="fit what a config describes, and write the results")
    run.add_argument("configs", nargs="+", type=Path, metavar="CONFIG")
    run.add_argument(
        "--out", type=Path, default=Path("results"), metavar="DIR", help="default: results"
    )
    run.add_argument("--data", type=Path, metavar="FILE", help="in place of the config's data")
    run.add_argument("--device", choices=["cpu", "gpu"])
    run.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="such as bootstrap.seed=1"
    )
    hosts = run.add_argument_group("several hosts")
    hosts.add_argument(
        "--distributed", action="store_true", help="share the replicates among processes"
    )
    hosts.add_argument(
        "--coordinator", metavar="HOST:PORT", help="of process 0; not needed under SLURM"
    )
    hosts.add_argument("--processes", type=int, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I")

    predict = commands.add_parser("predict", help="apply a saved model to new data")
    predict.add_argument("model", type=Path, metavar="MODEL", help="the model.json of a run")
    predict.add_argument("data", type=Path, metavar="NEW_DATA")
    predict.add_argument("--out", type=Path, metavar="FILE", help="default: print the CSV")
    predict.add_argument("--kind", choices=KINDS, default="mean")
    predict.add_argument(
        "--at", type=float, nargs="+", help="the shares of quantiles, or the times of survival"
    )
    predict.add_argument("--threshold", type=float, help="for --kind class")
    predict.add_argument(
        "--interval", choices=["mean", "outcome"], help="for the prediction, or for a new outcome"
    )
    predict.add_argument("--level", type=float, help="of the interval (default: 0.95)")
    predict.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy it to the output, as an ID",
    )
    predict.add_argument(
        "--unseen",
        choices=["error", "missing"],
        default="error",
        help="a level that the fit lacked, or an undefined term such as log(-1), stops the command "
        "(default), or leaves its row unscored",
    )
    predict.add_argument("--loss", metavar="FILE:FUNCTION", help="your own loss, if it has a mean")

    init = commands.add_parser("init", help="write a starting config for a data file")
    init.add_argument("data", type=Path, metavar="DATA")
    init.add_argument(
        "--out", type=Path, metavar="FILE", help="default: the data's name with .yaml"
    )

    check = commands.add_parser("check", help="compare a GPU's replicates and speed with the CPU's")
    check.add_argument("--device", choices=["cpu", "gpu"], default="gpu", help="default: gpu")
    check.add_argument("--rows", type=int, default=20_000, metavar="N", help="default: 20000")
    check.add_argument("--replicates", type=int, default=200, metavar="N", help="default: 200")
    for command in (predict, init):
        for key, settings in READING_FLAGS.items():
            command.add_argument(f"--{key.replace('_', '-')}", **settings)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Without `argv` it is that of this process, which Ctrl-C then ends at once."""
    if argv is None:
        exit_on_interrupt()
        atexit.register(gc.freeze)  # Python's last search for garbage would take 0.2 s.
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack the letters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "run":
            return _run(arguments)
        with collector_paused():
            from jaxreg.cli.notices import plain_warnings

        command = {"check": _check, "init": _init, "predict": _predict}[arguments.command]
        with plain_warnings(""):
            return command(arguments)
    except (JaxregError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print(NOTICE, file=sys.stderr)
        return INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    place = arguments.coordinator, arguments.processes, arguments.process_id
    if arguments.distributed or any(given is not None for given in place):
        from jaxreg.cli.joining import join_processes
        from jaxreg.runtime.processes import together

        join_processes(*place)
        with together():
            configs = _configs(arguments)
    else:
        configs = _configs(arguments)
    with collector_paused():
        from jaxreg.cli.run import run

    return 0 if run(configs, arguments.out) else FAILED


def _configs(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    from jaxreg.cli.config import load_config

    overrides = _overrides(arguments)
    configs = [(file.stem, load_config(file, overrides)) for file in arguments.configs]
    if len({name.casefold() for name, _ in configs}) < len(configs):
        raise ConfigError("Two configs have the same name, so their results would share a folder.")
    return configs


def _check(arguments: argparse.Namespace) -> int:
    from jaxreg.cli.check import check

    return 0 if check(arguments.device, arguments.rows, arguments.replicates) else FAILED


def _overrides(arguments: argparse.Namespace) -> list[tuple[str, Any]]:
    from jaxreg.cli.config import parse_yaml

    overrides = []
    for text in arguments.set:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise ConfigError(f"--set takes KEY=VALUE, such as bootstrap.seed=1, not {text!r}.")
        overrides.append((key.strip(), "," if value == "," else parse_yaml(value, f"--set {key}")))
    if arguments.data is not None:
        overrides.append(("data", str(arguments.data.resolve())))
    return overrides + [("device", arguments.device)] * bool(arguments.device)


def _init(arguments: argparse.Namespace) -> int:
    with collector_paused():
        from jaxreg.cli.init import init

    init(arguments.data, arguments.out, _reading(arguments))
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    with collector_paused():
        from jaxreg.cli.predict import Wanted, predict

    files = arguments.model, arguments.data, arguments.out, arguments.loss
    wanted = Wanted(*(getattr(arguments, key) for key in Wanted._fields))
    predict(*files, _reading(arguments), arguments.keep, wanted)
    return 0


def _reading(arguments: argparse.Namespace) -> Any:
    from pydantic import ValidationError

    from jaxreg.io.keys import Reading

    try:
        return Reading(**{k: v for k in READING_FLAGS if (v := getattr(arguments, k)) is not None})
    except ValidationError as invalid:
        raise ConfigError(
            "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in invalid.errors())
        ) from None
