"""A file that only takes up room. Edge must write in order to open, so a full disk is given this room back."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

BALLAST = "ballast"
# The engine opens, and deletes a document, in this much.
LEAST_BYTES = 6 << 20
_BALLAST_BYTES = 16 << 20
_PLENTY_BYTES = 96 << 20


def balance(root: Path) -> None:
    """Remove the ballast if the disk is full, and make it if there is plenty of room."""
    path = root / BALLAST
    with suppress(OSError):
        free = shutil.disk_usage(root).free
        if free < 2 * LEAST_BYTES:
            path.unlink()
        elif free > _PLENTY_BYTES:
            with path.open("xb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
                else:
                    file.write(bytes(_BALLAST_BYTES))
