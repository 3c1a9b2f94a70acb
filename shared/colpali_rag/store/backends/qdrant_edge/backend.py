"""The embedded back end: Qdrant Edge in a process of its own, with images as files beside it."""

import json
import logging
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.rendezvous import HAS_UNIX_SOCKETS
from colpali_rag.ipc.worker import WorkerFailedError
from colpali_rag.store.backends.base import Fields, Filter, Point, Table, UnreadableError
from colpali_rag.store.backends.qdrant_edge import quarantine
from colpali_rag.store.backends.qdrant_edge.blobs import FolderFiles
from colpali_rag.store.backends.qdrant_edge.client import PrivateLink, SharedLink
from colpali_rag.store.backends.qdrant_edge.folder import (
    ImageFiles,
    collections_in,
    discard,
    disk_errors,
    is_at,
    mark,
    write_json,
)
from colpali_rag.store.locks import WriterLocks
from colpali_rag.store.models import Sparse
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

# Edge writes through memory maps, where a full disk is a crash and not an error. So stop short of it.
RESERVE_BYTES = 24 << 20
_REWRITE_BYTES = 512 << 20
_LOCKS = "writers.lock"
_SPARE = "spare-settings.json"


class EmbeddedBackend:
    exclusive = True
    needs_indexes = True
    can_wait_for_dim = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.work_folder: Path | None = folder / "work"
        self._images = ImageFiles(folder / "images")
        self.files = FolderFiles(folder / "originals", self._need_room)
        self._closed = False
        self._is_used = False
        self._turn = threading.RLock()  # Without it, a call that overlapped `close` would start the engine again.
        self._known_damage = set(self.set_aside())
        self._engine = (
            SharedLink(folder, self._check_open, self._tell_damage)
            if HAS_UNIX_SOCKETS
            else PrivateLink(folder, self._tell_damage)
        )
        with disk_errors(folder):
            self._locks_file = (folder / _LOCKS).open("ab", buffering=0)
        self._identity = os.fstat(self._locks_file.fileno())
        self.locks = WriterLocks(self._locks_file if HAS_UNIX_SOCKETS else None)
        watch_forks(self)
        try:
            if not (folder / "records").exists():
                self._need_room()
            self.count("records", None)  # Reaches the engine, which checks its files first.
        except BaseException:
            self._let_go()
            raise

    def in_place(self) -> bool:
        """False once the folder has been moved or deleted under us."""
        return is_at(self._identity, self._folder / _LOCKS)

    def forked(self) -> None:
        """The child connects for itself, at its first call."""
        self._turn = threading.RLock()
        self._images = ImageFiles(self._folder / "images")
        self._is_used = False

    def create_pages(self, dim: int | None, bits: int) -> None:
        self._need_room()
        self._call("create_pages", dim, bits)

    def indexed_fields(self) -> set[str]:
        return set(self._call("indexed_fields"))

    def drop_index(self, field: str) -> None:
        self._call("drop_index", field)

    def index_numbers(self, field: str) -> None:
        self._call("index_numbers", field)

    def upsert(self, table: Table, points: list[Point]) -> None:
        # Records may use the reserve: deleting, which frees space, starts by writing one.
        size = sum(point.vectors.nbytes for point in points if point.vectors is not None)
        self._need_room(3 * size if table == "pages" else -RESERVE_BYTES * 3 // 4)
        self._call("upsert", table, points)

    def upsert_if(self, record: Point, condition: Filter) -> None:
        self._call("upsert_if", record, condition)

    def amend(self, pages: list[Point]) -> None:
        self._need_room(RESERVE_BYTES)
        self._call("amend", pages)

    def retrieve(self, table: Table, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        try:
            return list(self._call("retrieve", table, ids, fields, vectors))
        except StoreError:
            self.count("records", None)  # Fails too, unless the engine is sound or has just started again.
        try:
            return list(self._call("retrieve", table, ids, fields, vectors))
        except StoreError as error:
            self._check_open()
            raise UnreadableError(str(error)) from None

    def scroll(
        self, table: Table, where: Filter | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        points, following = self._call("scroll", table, where, fields, limit, offset)
        return points, following

    def count(self, table: Table, where: Filter | None) -> int:
        return int(self._call("count", table, where))

    def delete(self, table: Table, where: Filter) -> None:
        self._call("delete", table, where)

    def nearest(
        self, using: str, query: Vectors | Sparse, where: Filter | None, limit: int, fields: Fields
    ) -> list[Point]:
        return list(self._call("nearest", using, query, where, limit, fields))

    def put_images(self, images: list[tuple[str, int, bytes]]) -> None:
        self._check_open()
        self._need_room(sum(len(data) for *_, data in images))
        for image in images:
            self._images.put(*image)

    def get_image(self, version: str, number: int) -> bytes | None:
        return self._images.get(version, number)

    def delete_images(self, versions: list[str]) -> None:
        self._check_open()
        for version in versions:
            self._images.delete(version)

    def flush(self) -> None:
        self._images.flush()
        self._call("flush")

    def optimize(self) -> None:
        free = self._free()
        if free < _REWRITE_BYTES and free < RESERVE_BYTES + 2 * self._segment_bytes():
            logger.warning("Too little disk space to compact %s; leaving that for later.", self._folder)
        else:
            self._call("optimize")

    def put_spare(self, record: Point) -> None:
        write_json(self._folder / _SPARE, {"id": record.id, "payload": record.payload})

    def get_spare(self) -> Point | None:
        try:
            return Point(**json.loads((self._folder / _SPARE).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def rebuild(self, table: Table) -> None:
        self._need_room(self._segment_bytes())
        self._call("rebuild", table)
        self._known_damage = set(self.set_aside())

    def set_aside(self) -> list[str]:
        return [str(case) for case in quarantine.cases(self._folder)]

    def mark_format(self) -> None:
        mark(self._folder.parent)

    def close(self) -> None:
        with self._turn:
            try:
                if self._is_used and not self._closed and self.in_place():
                    self._images.flush()
                    with self._engine_errors():
                        self._engine.close()
            finally:
                self._let_go()

    def siblings(self) -> list[str]:
        return collections_in(self._folder.parent)

    def drop(self) -> None:
        self._check_open()
        self.close()
        discard(self._folder)

    def _let_go(self) -> None:
        self._closed = True
        self._engine.drop()
        self._locks_file.close()

    def _tell_damage(self) -> None:
        for place in sorted(set(self.set_aside()) - self._known_damage):
            self._known_damage.add(place)
            logger.warning(
                "Damaged files of the index were moved to %s, and what could be read from them was kept. Run "
                "`colpali-rag verify` to see whether any document is affected.",
                place,
            )

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"The index at {self._folder.parent} is closed. Open it again.")
        if not self.in_place():
            raise StoreError(f"The index at {self._folder.parent} was moved or deleted while open. Open it again.")

    def _call(self, method: str, *args: Any) -> Any:
        with self._turn, self._engine_errors():
            self._check_open()
            self._is_used = True
            return self._engine.call(method, *args)

    @contextmanager
    def _engine_errors(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailedError as error:
            raise StoreError(
                f"The storage engine of {self._folder.parent} failed: {error}. Check free disk space "
                f"({self._free() >> 20} MB now) and memory, then run the same command again. If that does not "
                "help, the index may be damaged: run `colpali-rag verify`, or restore an export."
            ) from None

    def _free(self) -> int:
        with disk_errors(self._folder):
            return shutil.disk_usage(self._folder).free

    def _segment_bytes(self) -> int:
        files = (path.stat() for path in self._folder.glob("pages/segments/**/*"))
        return sum(getattr(file, "st_blocks", file.st_size // 512) * 512 for file in files)

    def _need_room(self, extra: int = 0) -> None:
        free = self._free()
        if free < RESERVE_BYTES + extra:
            raise StoreError(
                f"The disk that holds {self._folder.parent} is full ({free >> 20} MB of space left). "
                "Finished work is safe: free some space and run the same command again."
            )
