"""Loads a user's loss from a Python file."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxreg.errors import ConfigError, suggestion
from jaxreg.losses import Loss, as_loss


def load_loss(reference: str, folder: Path) -> Loss:
    """Run the Python file in "FILE:FUNCTION", and take that function from it."""
    file, _, name = reference.rpartition(":")
    path = folder / Path(file).expanduser()
    spec = importlib.util.spec_from_file_location(f"jaxreg_loss_{path.stem}", path)
    if spec is None or not path.is_file():
        raise ConfigError(f"{reference!r} must be FILE.py:FUNCTION, and {path} is no such file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # From its source, since a cached compilation can miss an edit made within a second.
        with _importing_from(path.resolve().parent):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {error}") from None
    functions = {key: item for key, item in vars(module).items() if callable(item)}
    if name not in functions:
        raise ConfigError(f"{path} has no function {name!r}. {suggestion(name, functions)}")
    return as_loss(functions[name])


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let the modules in a folder be imported, and then forget them.

    The next loss file then gets its own neighbours, as they are now, even if their names are alike.
    """
    known, kept_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = sys.modules.keys() - known
        neighbours = {name for name in new if "." not in name and _is_in(sys.modules[name], folder)}
        for name in new:
            if name.partition(".")[0] in neighbours:
                del sys.modules[name]
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = kept_no_bytecode


def _is_in(module: Any, folder: Path) -> bool:
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or ""]
    return any(Path(place).parent == folder for place in places)
