"""Finds terms by name."""

import functools
from collections.abc import Iterable

from jaxreg.errors import JaxregError, OptionError, suggestion


class Terms:
    """A model's term names, indexed once. A name that is not among them raises `error`."""

    def __init__(self, names: Iterable[str], error: type[JaxregError] = OptionError) -> None:
        self.names, self.error = list(names), error
        self._positions = dict(zip(self.names, range(len(self.names))))

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def position(self, name: str, where: str) -> int:
        """`where` names the option or the constraint, for the message."""
        if name not in self._positions:
            parts = sorted(str(name).split(":"))
            reordered = [x for x in self.names if sorted(x.split(":")) == parts]
            hint = f"Did you mean {reordered[0]!r}?" if reordered else suggestion(name, self.names)
            raise self.error(f"{where}: the model has no term {name!r}. {hint}")
        return self._positions[name]

    def positions(self, names: Iterable[str], where: str) -> list[int]:
        return [self.position(name, where) for name in names]

    @functools.cached_property
    def lengths(self) -> list[int]:
        """The lengths that the names have, longest first."""
        return sorted(set(map(len, self.names)), reverse=True)
