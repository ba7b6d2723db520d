"""Writes files so that they appear whole or not at all."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

DRAFTS = ".jaxreg-*.draft"


def write_whole(texts: Mapping[Path, str]) -> None:
    """Write every text beside its path, and only then move them all into place."""
    drafts = {path: path.with_name(DRAFTS.replace("*", secrets.token_hex(8))) for path in texts}
    try:
        for path, draft in drafts.items():
            with draft.open("x", encoding="utf-8", newline="") as file:
                file.write(texts[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
