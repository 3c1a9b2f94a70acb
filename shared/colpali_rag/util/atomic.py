"""Write a file so that a kill or a power cut leaves the old one or the new one, and never a part."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from colpali_rag.errors import InputError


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


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuse at once if another thread or process is making the file or folder at `path`."""
    lock_path = path.with_name(f".{path.name}.lock")
    try:
        held = FileLock(lock_path, thread_local=False).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing {path}. Wait for it, or choose another name.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


def sync_folder(folder: Path) -> None:
    """Make a folder's entries last. Windows and some network drives cannot, and do without."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
