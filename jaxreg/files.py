"""Writes files so that they appear whole or not at all."""

import contextlib
import os
import secrets
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path

DRAFTS = ".jaxreg-*.draft"
_drafts: set[Path] = set()
_changing_folders = threading.Lock()
"""Held to make a draft or to move drafts into place, both of which take only a moment."""


def write_whole(texts: Mapping[Path, str], remove: Iterable[Path] = ()) -> None:
    """Write every text beside its path. Only then move them all into place, and `remove` files."""
    drafts = {path: path.with_name(DRAFTS.replace("*", secrets.token_hex(8))) for path in texts}
    try:
        for path, draft in drafts.items():
            with _changing_folders:
                _drafts.add(draft)
                file = draft.open("x", encoding="utf-8", newline="")
            with file:
                file.write(texts[path])
                file.flush()
                os.fsync(file.fileno())
        with _changing_folders:
            for path, draft in drafts.items():
                draft.replace(path)
            for path in remove:
                path.unlink()
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
            _drafts.discard(draft)


def abandon_writing() -> None:
    """Before the process is ended at once: let a move finish, allow no more, and remove drafts."""
    _changing_folders.acquire()
    for draft in _drafts.copy():
        with contextlib.suppress(
            OSError
        ):  # Windows keeps an open file, which the next run removes.
            draft.unlink()
