"""The folder of an embedded index: its marker, its collections and the lock on each."""

import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from colpali_rag.errors import InputError, NotFoundError, StoreError
from colpali_rag.store.backends.qdrant_edge import private_files
from colpali_rag.store.format import FORMAT_VERSION, check_format
from colpali_rag.util.atomic import atomic_write

MARKER = "colpali-rag.json"
_HARMLESS = {".DS_Store", "lost+found"}
_DROPPED = ".dropped-"
_PROBE_BYTES = 1 << 20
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
        elif is_used and any(map(private_files.is_shard, root.glob("*/records"))):
            raise StoreError(f"{marker} is missing. {_MEND_MARKER}")
        elif is_used:
            raise StoreError(f"{root} is not an index, and is not empty. Choose a new or empty folder.")
        with suppress(StoreError):
            remove_discarded(root)
        if folder.is_dir() and collection not in os.listdir(root):
            raise InputError(
                f"{root} has a collection whose name differs from {collection!r} only in case, and this disk takes the "
                "two for one. Spell it as `list_collections` does, or choose another name."
            )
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
        return sorted(path.parent.name for path in root.glob("[!.]*/records"))


def discard(folder: Path) -> None:
    """One rename takes it away. What a kill leaves of it goes when the location is next opened."""
    with disk_errors(folder):
        folder.rename(folder.with_name(f"{_DROPPED}{uuid.uuid4().hex}"))


def remove_discarded(root: Path) -> None:
    for dropped in root.glob(f"{_DROPPED}*"):
        # Another process may be removing it too.
        with disk_errors(root), suppress(FileNotFoundError):
            shutil.rmtree(dropped)


def keeps_holes(folder: Path) -> bool:
    """Whether a file on this disk takes space only for what was written to it."""
    with suppress(OSError, AttributeError), tempfile.TemporaryFile(dir=folder) as probe:
        probe.truncate(_PROBE_BYTES)
        return os.fstat(probe.fileno()).st_blocks * 512 < _PROBE_BYTES
    # Windows has no `st_blocks`, and a full disk no room for the probe.
    return sys.platform != "win32"


def _is_content(name: str) -> bool:
    return name not in _HARMLESS and not (name.startswith(MARKER) and name.endswith(".new"))


def hold(folder: Path) -> BaseFileLock:
    """Keep out whoever does not share the engine, as version 0.1 does not."""
    lock = FileLock(folder / "index.lock", thread_local=False)
    with disk_errors(folder):
        try:
            # A killed owner's child holds it for a moment, until its exec.
            lock.acquire(timeout=2)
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
    # Other processes may be writing the same file, so each has a temporary name of its own.
    with disk_errors(path.parent), atomic_write(path, suffix=f".{os.urandom(4).hex()}.new") as file:
        file.write(f"{json.dumps(value)}\n".encode())


def _format_of(root: Path) -> int:
    try:
        found = json.loads((root / MARKER).read_bytes())["format"]
    except (ValueError, KeyError, TypeError):
        raise StoreError(f"{root / MARKER} is damaged. {_MEND_MARKER}") from None
    check_format(found, f"The index at {root}")
    return int(found)
