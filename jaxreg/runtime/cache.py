"""The folder in which compiled programs are kept between processes, each in a file of its own."""

import contextlib
import os
import secrets
import zlib
from pathlib import Path

import jax

MAX_BYTES = 200_000_000
"""Some thousands of programs, which can be listed in a few hundredths of a second."""
TRIMS = 10
"""A process trims the folder at its first write, and this often as it writes the limit's worth."""
_bytes_until_trim = 0


def private_folder() -> Path | None:
    """None if the user has turned JAX's cache off or given it a folder, or if none can be had."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxreg"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.lstat()) else None
    except (OSError, RuntimeError):
        return None


def _is_private(found: os.stat_result) -> bool:
    """A program is code, so nobody else may have been able to write it."""
    return hasattr(os, "getuid") and found.st_uid == os.getuid() and not found.st_mode & 0o077


def read(path: Path) -> bytes | None:
    """None if the file is missing, or fails the checksum that zlib ends it with."""
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            content = zlib.decompress(file.read())
    except (OSError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(path: Path, content: bytes) -> None:
    """Other processes see the whole file or none. On a full or read-only disk, nothing happens."""
    global _bytes_until_trim
    packed, draft = zlib.compress(content, 1), path.with_name(f"{secrets.token_hex(8)}.draft")
    with contextlib.suppress(OSError):
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(packed)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    _bytes_until_trim -= len(packed)
    if _bytes_until_trim < 0:
        asked = jax.config.values["jax_compilation_cache_max_size"]
        limit = MAX_BYTES if asked < 0 else asked
        _bytes_until_trim = limit // TRIMS
        _trim(path.parent, limit - _bytes_until_trim)


def _trim(folder: Path, limit: int) -> None:
    """Remove the files that were used longest ago, until the rest take at most `limit` bytes."""
    files = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # Another process may be trimming too.
                found = os.lstat(file := os.path.join(parent, name))
                files.append((found.st_mtime, found.st_size, file))
    for _, size, file in sorted(files, reverse=True):
        if (limit := limit - size) < 0:
            with contextlib.suppress(OSError):
                os.unlink(file)
