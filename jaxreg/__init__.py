"""Regression on JAX: any loss, sign and order constraints, and a fast bootstrap."""

# The public names are listed in `__init__.pyi`. Each loads on first use, since JAX takes a second
# to import and `jaxreg --help` needs none of it.

import ast
import importlib
from typing import Any

from jaxreg.importing import collector_paused

__version__ = "0.2.0"

_HOMES = {
    alias.name: statement.module
    for statement in ast.parse(__spec__.loader.get_data(f"{__path__[0]}/__init__.pyi")).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
# `from jaxreg import *` must neither load matplotlib nor need scikit-learn.
__all__ = sorted(_HOMES.keys() - {"plots", "sklearn"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")
    with collector_paused():
        if _HOMES[name] == __name__:
            return importlib.import_module(f"{__name__}.{name}")
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
