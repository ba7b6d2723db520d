"""Errors and warnings, as the command prints them."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from jaxreg.errors import JaxregWarning
from jaxreg.model.summary import printable


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def plain_warnings(name: str) -> Iterator[list[warnings.WarningMessage]]:
    """Print each different warning once, without Python's file and line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", JaxregWarning)
        try:
            yield caught
        finally:
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                say(f"warning: {name}{': ' if name else ''}{text}")
