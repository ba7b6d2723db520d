"""A folder of results, in which jaxreg replaces only files that it wrote and nobody has changed."""

import hashlib
import json
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jaxreg.errors import ConfigError
from jaxreg.files import DRAFTS, write_whole

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Folder:
    """The files of one `part` of a run, which a ledger lists with their hashes."""

    path: Path
    part: str

    @property
    def _ledger_path(self) -> Path:
        return self.path / f".jaxreg-{self.part}.json"

    def _ledger(self) -> dict[str, Any]:
        try:
            ledger = json.loads(self._ledger_path.read_text(encoding="utf-8"))
            files = {
                name: list(h) for name, h in ledger["files"].items() if Path(name).name == name
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {"inputs": None, "files": {}}
        return {"inputs": ledger.get("inputs"), "files": files}

    def _is_ours(self, name: str, ledger: Mapping[str, Any]) -> bool:
        file = self.path / name
        known = ledger["files"].get(name, ())
        return file.is_file() and not file.is_symlink() and _hash(file.read_bytes()) in known

    @property
    def inputs(self) -> str | None:
        """What the last finished write said that it came from."""
        found = self._ledger()["inputs"]
        return found if isinstance(found, str) else None

    def is_current(self, inputs: str) -> bool:
        """Whether a finished run on these inputs is here, untouched."""
        ledger = self._ledger()
        return ledger["inputs"] == inputs and all(self._is_ours(n, ledger) for n in ledger["files"])

    def check_free(self, names: list[str]) -> None:
        ledger = self._ledger()
        for name in names:
            file = self.path / name
            if (file.exists() or file.is_symlink()) and not self._is_ours(name, ledger):
                raise ConfigError(
                    f"{file} was not written by jaxreg, or has been changed since, so it is not "
                    "overwritten. Move it, or choose another --out."
                )

    def read(self, name: str) -> str:
        return (self.path / name).read_text(encoding="utf-8")

    def write(self, files: Mapping[str, str], inputs: str | None = None) -> None:
        """Replace this part's files. The ledger knows the new ones before any is in place."""
        self.check_free(list(files))
        self.path.mkdir(parents=True, exist_ok=True)
        for leftover in self.path.glob(DRAFTS):
            leftover.unlink()
        old = self._ledger()
        new = {name: [_hash(text.encode())] for name, text in files.items()}
        either = {
            name: old["files"].get(name, []) + new.get(name, []) for name in {*old["files"], *new}
        }
        texts = {self._ledger_path: json.dumps({"inputs": None, "files": either})}
        outdated = [
            self.path / n for n in old["files"].keys() - new.keys() if self._is_ours(n, old)
        ]
        write_whole(texts | {self.path / name: text for name, text in files.items()}, outdated)
        write_whole(
            {self._ledger_path: json.dumps({"inputs": inputs, "files": new}, sort_keys=True)}
        )


def way_to(file: Path, folder: Path) -> str:
    """The path of a file from a folder, which stays the same if both are moved."""
    try:
        return os.path.relpath(file.resolve(), folder.resolve())
    except ValueError:  # On Windows, no relative path leads to another drive.
        return str(file.resolve())


def as_csv(table: pd.DataFrame, numbers: Collection[str] = ()) -> str:
    """CSV in which a spreadsheet shows every name and label as text, never as a formula.

    `numbers` names the columns whose text is known to be numbers, which keep their signs bare.
    """

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
        return f"'{value}" if risky else value

    table = table.reset_index(allow_duplicates=True)
    for j, (name, kind) in enumerate(table.dtypes.items()):
        if kind.kind == "O" and name not in numbers:
            table.isetitem(j, table.iloc[:, j].map(inert))
    text = table.rename(columns=inert).to_csv(index=False, lineterminator="\n")
    # Without a byte-order mark, Excel misreads whatever is not ASCII.
    return text if text.isascii() else "\ufeff" + text


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str) + "\n"


def check_new(out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise ConfigError(
            f"{out} exists, so it is not overwritten. Move it, or choose another --out."
        )
    if not out.parent.is_dir():
        raise ConfigError(f"{out} cannot be written, since there is no folder {out.parent}.")


def deliver(text: str, out: Path | None) -> None:
    """To a new file, or else to standard output."""
    if out is None:
        sys.stdout.write(text.removeprefix("\ufeff"))
    else:
        check_new(out)  # Again, since the work may have taken long.
        write_whole({out: text})
