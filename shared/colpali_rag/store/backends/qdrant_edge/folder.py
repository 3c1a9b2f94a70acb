"""The folder of an embedded index: claiming it, and the page images kept in it as files."""

import json
import os
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.models import FORMAT_VERSION, check_format

MARKER = "colpali-rag.json"
_HARMLESS = {".DS_Store", "lost+found"}
_DROPPED = ".dropped-"
_MEND_MARKER = f"Restore it from a backup, or write {json.dumps({'format': FORMAT_VERSION})} in it."


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot use the index at {folder}: {error.strerror or error}. Check its permissions and "
            "free disk space, then run the same command again."
        ) from error


def prepare_folder(root: Path, collection: str, create: bool) -> Path:
    """Return the collection's folder, having made sure that `root` is ours to write to."""
    marker = root / MARKER
    folder = root / collection
    with disk_errors(root):
        # In this order, since another process may be making the index now, and its marker comes first.
        is_used = root.exists() and (not root.is_dir() or any(map(_is_content, os.listdir(root))))
        if marker.exists():
            _format_of(root)
        elif is_used and any(root.glob("*/records/segments")):
            raise StoreError(f"{marker} is missing. {_MEND_MARKER}")
        elif is_used:
            raise StoreError(f"{root} is not an index, and is not empty. Choose a new or empty folder.")
        for dropped in root.glob(f"{_DROPPED}*"):
            shutil.rmtree(dropped, ignore_errors=True)
        if not create and not folder.is_dir():
            raise NotFoundError(
                f"There is no index at {root} (collection {collection!r}). Check the path, or create it "
                "with `colpali-rag index`."
            )
        if not marker.exists():
            root.mkdir(parents=True, exist_ok=True)
            write_json(marker, {"format": FORMAT_VERSION})
        folder.mkdir(exist_ok=True)
    return folder


def collections_in(root: Path) -> list[str]:
    with disk_errors(root):
        if not (root / MARKER).exists():
            return []
        _format_of(root)
        return sorted(path.parent.name for path in root.glob("[!.]*/index.lock"))


def discard(folder: Path) -> None:
    """One rename takes it away. What a kill leaves of the rest goes when the location is next opened."""
    with disk_errors(folder):
        gone = folder.rename(folder.with_name(f"{_DROPPED}{uuid.uuid4().hex}"))
        with suppress(FileNotFoundError):  # Another process may be removing it too.
            shutil.rmtree(gone)


def _is_content(name: str) -> bool:
    return name not in _HARMLESS and not (name.startswith(MARKER) and name.endswith(".new"))


def hold(folder: Path) -> BaseFileLock:
    """Keep out whoever does not share the engine, as version 0.1 does not."""
    lock = FileLock(folder / "index.lock", thread_local=False)
    with disk_errors(folder):
        try:
            lock.acquire(timeout=2)  # A killed owner's child holds it for a moment, until its exec.
        except Timeout:
            raise StoreError(
                f"The index at {folder.parent} is open in another process, which cannot share it: it runs "
                "colpali-rag 0.1, or on a system without Unix sockets. Close it there, share it with "
                "`colpali-rag serve`, or use a Qdrant server (a URL in place of the folder)."
            ) from None
    return lock


def is_at(identity: os.stat_result, path: Path) -> bool:
    try:
        return os.path.samestat(identity, path.stat())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def mark(root: Path) -> None:
    if _format_of(root) < FORMAT_VERSION:
        write_json(root / MARKER, {"format": FORMAT_VERSION})


def write_json(path: Path, value: object) -> None:
    with disk_errors(path.parent):
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.new")  # Others may be writing it too.
        try:
            draft.write_text(json.dumps(value) + "\n")
            _sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _format_of(root: Path) -> int:
    try:
        found = json.loads((root / MARKER).read_bytes())["format"]
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{root / MARKER} is damaged. {_MEND_MARKER}") from None
    check_format(found, f"The index at {root}")
    return int(found)


class ImageFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsynced: list[Path] = []
        self._lock = threading.Lock()

    def put(self, version: str, number: int, data: bytes) -> None:
        path = self._path(version, number)
        with disk_errors(self._folder), self._lock:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            self._unsynced.append(path)

    def get(self, version: str, number: int) -> bytes | None:
        with disk_errors(self._folder), suppress(FileNotFoundError):
            return self._path(version, number).read_bytes()
        return None

    def delete(self, version: str) -> None:
        with disk_errors(self._folder), suppress(FileNotFoundError):
            shutil.rmtree(self._folder / version)

    def flush(self) -> None:
        with disk_errors(self._folder), self._lock:
            while self._unsynced:
                with suppress(FileNotFoundError):
                    _sync(self._unsynced.pop())

    def _path(self, version: str, number: int) -> Path:
        return self._folder / version / f"{number}.jpg"


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
