"""The blobs of an embedded index, as files: `images/VERSION/NUMBER.jpg` and `originals/OWNER/NAME.SHA256`."""

import functools
import hashlib
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from colpali_rag.ipc.forks import watch_forks
from colpali_rag.store.backends.base import UnreadableError
from colpali_rag.store.backends.qdrant_edge.folder import disk_errors
from colpali_rag.util.atomic import atomic_write

_CHUNK = 4 << 20
_LONG_PATH = "\\\\?\\"


class _WrongDigestError(Exception):
    """The file that was copied is not the one that was expected."""


class FolderBlobs:
    """Images and whole files in a collection's folder. The two checks raise if it is closed, or its disk is full."""

    def __init__(self, folder: Path, check_open: Callable[[], None], need_room: Callable[[int], None]) -> None:
        self._images = without_length_limit(folder) / "images"
        self._files = without_length_limit(folder) / "originals"
        self._check_open = check_open
        self._need_room = need_room
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._unsynced: list[Path] = []
        self._lock = threading.Lock()

    def put_images(self, images: list[tuple[str, int, bytes]]) -> None:
        self._check_open()
        self._need_room(sum(len(data) for *_, data in images))
        with disk_errors(self._images), self._lock:
            for version, number, data in images:
                path = self._image_path(version, number)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                self._unsynced.append(path)

    def get_image(self, version: str, number: int) -> bytes | None:
        with disk_errors(self._images), suppress(FileNotFoundError):
            return self._image_path(version, number).read_bytes()
        return None

    def delete_images(self, versions: list[str]) -> None:
        self._check_open()
        for version in versions:
            _remove(self._images / version)

    def flush(self) -> None:
        """Images are many and small, so they are synced together, before the records that show them."""
        with disk_errors(self._images), self._lock:
            while self._unsynced:
                with suppress(FileNotFoundError), self._unsynced.pop().open("r+b") as file:
                    os.fsync(file.fileno())

    def put(self, owner: str, name: str, stream: IO[bytes], digest: str | None = None) -> bool:
        folder = self._files / owner
        found = hashlib.sha256()

        def final_path() -> Path:
            return folder / f"{name}.{found.hexdigest()}"

        with disk_errors(self._files), suppress(_WrongDigestError):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / f".{name}", final_path=final_path) as copy:
                while chunk := stream.read(_CHUNK):
                    self._need_room(len(chunk))
                    found.update(chunk)
                    copy.write(chunk)
                if digest not in (None, found.hexdigest()):
                    raise _WrongDigestError
            for older in set(self._paths(owner, name)) - {final_path()}:
                older.unlink()
            return True
        return False

    def open(self, owner: str, name: str, afresh: bool = False) -> IO[bytes] | None:
        with disk_errors(self._files), suppress(FileNotFoundError):
            for path in self._paths(owner, name):
                status = path.stat()
                digest = _digest.__wrapped__ if afresh else _digest
                if digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) != path.suffix[1:]:
                    raise UnreadableError("its checksum is wrong")
                return io.FileIO(path)
        return None

    def has(self, owner: str, name: str) -> bool:
        with disk_errors(self._files):
            return bool(self._paths(owner, name))

    def delete(self, owner: str) -> None:
        _remove(self._files / owner)

    def owners(self) -> set[str]:
        with disk_errors(self._files):
            return {path.name for path in self._files.glob("*/")}

    def _image_path(self, version: str, number: int) -> Path:
        return self._images / version / f"{number}.jpg"

    def _paths(self, owner: str, name: str) -> list[Path]:
        with suppress(FileNotFoundError):
            return list((self._files / owner).glob(f"{name}.*"))
        return []


def without_length_limit(folder: Path) -> Path:
    """An original's name takes a path past the 260 characters that Windows allows without this prefix."""
    text = str(folder)
    if sys.platform != "win32" or text.startswith(_LONG_PATH):
        return folder
    return Path(f"{_LONG_PATH}UNC{text[1:]}" if text.startswith("\\\\") else f"{_LONG_PATH}{text}")


def _remove(folder: Path) -> None:
    with disk_errors(folder.parent), suppress(FileNotFoundError):
        shutil.rmtree(folder)


@functools.lru_cache(maxsize=1024)
def _digest(path: Path, *stamp: int) -> str:
    """Computed again only when the stamp changes, so that a page of a large file does not cost all of it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
