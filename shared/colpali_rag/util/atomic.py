"""Write a file so that a kill or a power cut leaves the old one or the new one, and never a part."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(
    path: Path, *, suffix: str = ".new", mode: int = 0o666, final_path: Callable[[], Path] | None = None
) -> Iterator[IO[bytes]]:
    """Yield a temporary file beside `path`, which takes its place if the block succeeds.

    The temporary file is `path` plus `suffix`, so the next write reuses what a kill left. Writers that may overlap
    need a suffix each. `final_path` is asked at the end, for a file that is named after its content.
    """
    temporary = path.with_name(path.name + suffix)
    try:
        with open(temporary, "wb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(final_path() if final_path else path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a folder's entries last. Windows and some network drives cannot, and do without."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
