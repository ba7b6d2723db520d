"""Reads a config file, and expands its variants and sweeps into checked models to run."""

import copy
import datetime
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import ConstructorError, RoundTripConstructor

from jaxreg.cli.schema import Variant
from jaxreg.errors import ConfigError, JaxregError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_VARIANTS = 500
Keys = tuple[Any, ...]


class Source(NamedTuple):
    """Where the keys of one variant are written."""

    file: Path
    lines: dict[Keys, int]
    prefix: Keys = ()
    overridden: Sequence[str] = ()

    def place(self, *keys: Any) -> str:
        dotted = ".".join(map(str, keys))
        if keys and any(
            f"{dotted}.".startswith(f"{key}.") or key.startswith(f"{dotted}.")
            for key in self.overridden
        ):
            return f"{self.file}, {dotted} (set on the command line)"
        for prefix in (self.prefix, ()):
            for n in range(len(keys), 0, -1):
                swept = (*prefix, "sweep", ".".join(map(str, keys[:n])))
                for path in (swept, (*prefix, *keys[:n]), (*prefix, swept[-1])):
                    if path in self.lines:
                        named = ".".join(map(str, (*prefix, *keys)))
                        return f"{self.file}, line {self.lines[path]}, {named}"
        return ", ".join(filter(None, [str(self.file), ".".join(map(str, (*self.prefix, *keys)))]))

    @contextmanager
    def blaming(self, *keys: Any) -> Iterator[None]:
        """Put the place of these keys in front of any jaxreg error."""
        try:
            yield
        except JaxregError as error:
            raise ConfigError(f"{self.place(*keys)}: {error}") from None


class Entry(NamedTuple):
    name: str
    """The variant's folder; empty if the config has no variants and no sweep."""
    variant: Variant
    source: Source

    def locate(self, file: str) -> Path:
        return self.source.file.parent / Path(file).expanduser()


def load_config(file: Path, overrides: Sequence[tuple[str, Any]] = ()) -> list[Entry]:
    """Every variant of a config. `overrides` are (dotted key, value), and win over a variant's."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{file} is over {MAX_BYTES:,} bytes, so it is not a config.")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"The config {file} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"The config {file} is not UTF-8 text. Save it as UTF-8.") from None
    lines: dict[Keys, int] = {}
    config = parse_yaml(text, str(file), lines)
    if not isinstance(config, dict):
        raise ConfigError(f"{file} must hold keys and values, such as 'data: my_data.csv'.")
    structural = [item for item in overrides if item[0].split(".")[0] in ("variants", "sweep")]
    for key, value in structural:
        _assign(config, key, value)
    forced = [item for item in overrides if item not in structural]
    source = Source(file, lines, (), [key for key, _ in forced])
    entries = []
    for name, keys, place in _expand(config, source):
        for key, value in forced:
            _assign(keys, key, value)
        entries.append(Entry(name, _validate(keys, place), place))
    folded = [entry.name.casefold() for entry in entries]
    if twice := next((name for name in folded if folded.count(name) > 1), None):
        raise ConfigError(f"{file}: two variants would share the folder {twice!r}. Rename one.")
    return entries


class _BadValue(ConstructorError):
    """Text that has the form of a date or a number, but is none, such as 2024-02-30."""


class _Constructor(RoundTripConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, OverflowError) as error:
            problem = f"{node.value!s:.80} is not a valid value ({error})"
            raise _BadValue(problem=problem, problem_mark=node.start_mark) from None


def parse_yaml(text: str, where: str, lines: dict[Keys, int] | None = None) -> Any:
    """Plain values from YAML 1.2, in which 1e-4 is a number. `lines` gets the line of each key."""
    budget, lines = itertools.count(), {} if lines is None else lines

    def plain(node: Any, path: Keys) -> Any:
        if next(budget) > MAX_VALUES:
            raise ConfigError(f"{where} expands to over {MAX_VALUES:,} values.")
        if isinstance(node, dict | list):
            for key, position in (getattr(getattr(node, "lc", None), "data", None) or {}).items():
                lines[(*path, key if isinstance(node, list) else str(key))] = position[0] + 1
            if isinstance(node, list):
                return [plain(item, (*path, i)) for i, item in enumerate(node)]
            return {str(key): plain(item, (*path, str(key))) for key, item in node.items()}
        if node is None or isinstance(node, bool | datetime.date):
            return node
        for kind in (int, float, str):
            if isinstance(node, kind):
                return kind(node)
        raise ConfigError(
            f"{where}: {'.'.join(map(str, path))} has a YAML tag, which is not allowed."
        )

    yaml = YAML()
    yaml.Constructor = _Constructor
    try:
        return plain(yaml.load(unicodedata.normalize("NFC", text).replace("\xa0", " ")), ())
    except _BadValue as error:
        raise ConfigError(
            f"{where}, line {error.problem_mark.line + 1}: {error.problem}."
        ) from None
    except (YAMLError, RecursionError, TypeError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise ConfigError(
            f"{where}{line}: not valid YAML ({problem or error}). Indent with spaces, and put text "
            "that has braces, a colon or a backtick in quotes."
        ) from None


def _assign(config: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a key such as "penalty.ridge". The keys of a sweep keep their dots."""
    head, _, rest = dotted.partition(".")
    if not rest:
        config[head] = copy.deepcopy(value)
        return
    if not isinstance(config.get(head), dict):
        config[head] = {}
    if head == "sweep":
        config[head][rest] = value
    else:
        _assign(config[head], rest, value)


def _expand(config: dict[str, Any], source: Source) -> Iterator[tuple[str, dict[str, Any], Source]]:
    variants, total = config.pop("variants", None) or {"": {}}, 0
    if not isinstance(variants, dict):
        raise ConfigError(f"{source.place('variants')}: must map each variant's name to its keys.")
    for name, changes in variants.items():
        place = source._replace(prefix=("variants", name) if name else ())
        if not isinstance(changes, dict | None):
            raise ConfigError(f"{place.place()}: a variant must be keys and values, or {{}}.")
        keys = copy.deepcopy(config)
        for key, value in (changes or {}).items():
            merges = (
                key in ("bootstrap", "sweep")
                and isinstance(value, dict)
                and isinstance(keys.get(key), dict)
            )
            _assign(keys, key, {**keys[key], **value} if merges else value)
        sweep = keys.pop("sweep", None) or {}
        if not isinstance(sweep, dict) or not all(
            v and isinstance(v, list) for v in sweep.values()
        ):
            raise ConfigError(
                f"{place.place('sweep')}: must map keys to lists, as penalty.ridge: [0.1, 1]."
            )
        total += math.prod(map(len, sweep.values()))
        if total > MAX_VARIANTS:
            raise ConfigError(
                f"{place.place('sweep')}: {total:,} variants is past the limit of {MAX_VARIANTS}."
            )
        for chosen in itertools.product(*(enumerate(values, 1) for values in sweep.values())):
            swept, labels = copy.deepcopy(keys), [name] if name else []
            for key, (number, value) in zip(sweep, chosen):
                _assign(swept, key, value)
                short = re.fullmatch(r"[\w.+-]{1,30}", str(value))
                labels.append(f"{key}={value if short else number}")
            yield _folder_name("_".join(labels)), swept, place


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w .=+-]|^[. ]|[. ]$", "_", name)[:120]


def _validate(keys: dict[str, Any], source: Source) -> Variant:
    try:
        return Variant.model_validate(keys)
    except ValidationError as invalid:
        problems: dict[str, str] = {}
        for error in invalid.errors():
            path = [
                part
                for part in error["loc"]
                if not re.fullmatch(r"bool|int|str|float|date|[\w-]+\[.*", str(part))
            ]
            message = error["msg"].removeprefix("Value error, ")
            if error["type"] == "unknown_key":
                path.append(error["ctx"]["key"])
            elif error["type"] == "missing":
                message = "this key is required."
            elif error["type"] != "value_error":
                wanted = (
                    "keys and values"
                    if error["type"] == "model_type"
                    else message.removeprefix("Input should be ")
                )
                message = f"must be {wanted}, not {error['input']!r:.80}."
            problems.setdefault(source.place(*path), message)
        raise ConfigError(
            "\n".join(f"{place}: {text}" for place, text in problems.items())
        ) from None
