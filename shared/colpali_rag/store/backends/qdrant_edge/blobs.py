"""The files that an embedded index keeps whole, as `OWNER/NAME.SHA256`."""

import functools
import hashlib
import io
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from colpali_rag.store.backends.base import UnreadableError
from colpali_rag.store.backends.qdrant_edge.folder import disk_errors

_CHUNK = 4 << 20


class FolderFiles:
    def __init__(self, folder: Path, need_room: Callable[[int], None]) -> None:
        self._folder = folder
        self._need_room = need_room

    def put(self, owner: str, name: str, stream: IO[bytes], digest: str | None = None) -> bool:
        draft = self._folder / owner / f".{name}.new"
        found = hashlib.sha256()
        with disk_errors(self._folder):
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as copy:
                    while chunk := stream.read(_CHUNK):
                        self._need_room(len(chunk))
                        found.update(chunk)
                        copy.write(chunk)
                    copy.flush()
                    os.fsync(copy.fileno())
                if digest not in (None, found.hexdigest()):
                    return False
                path = draft.replace(draft.with_name(f"{name}.{found.hexdigest()}"))
            finally:
                draft.unlink(missing_ok=True)
            for older in set(self._paths(owner, name)) - {path}:
                older.unlink()
        return True

    def open(self, owner: str, name: str, afresh: bool = False) -> IO[bytes] | None:
        with disk_errors(self._folder), suppress(FileNotFoundError):
            for path in self._paths(owner, name):
                status = path.stat()
                digest = _digest.__wrapped__ if afresh else _digest
                if digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) != path.suffix[1:]:
                    raise UnreadableError("its checksum is wrong")
                return io.FileIO(path)
        return None

    def has(self, owner: str, name: str) -> bool:
        with disk_errors(self._folder):
            return bool(self._paths(owner, name))

    def delete(self, owner: str) -> None:
        with disk_errors(self._folder), suppress(FileNotFoundError):
            shutil.rmtree(self._folder / owner)

    def owners(self) -> set[str]:
        with disk_errors(self._folder):
            return {path.name for path in self._folder.glob("*/")}

    def _paths(self, owner: str, name: str) -> list[Path]:
        with suppress(FileNotFoundError):
            return list((self._folder / owner).glob(f"{name}.*"))
        return []


@functools.lru_cache(maxsize=1024)
def _digest(path: Path, *stamp: int) -> str:
    """Computed again only when the stamp changes, so that a page of a large file does not cost all of it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
