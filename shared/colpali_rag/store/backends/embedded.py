"""The embedded back end: Qdrant Edge in a child process, with images as files beside it."""

import json
import logging
import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from colpali_rag.errors import StoreError
from colpali_rag.store.backends import quarantine
from colpali_rag.store.backends.base import Fields, Filter, Point, Table, UnreadableError
from colpali_rag.store.backends.folder import ImageFiles, disk_errors, mark, write_json
from colpali_rag.store.backends.folder_files import FolderFiles
from colpali_rag.store.records import Sparse
from colpali_rag.util.processes import Child, ChildFailedError
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

# Edge writes through memory maps, where a full disk is a crash and not an error. So stop short of it.
RESERVE_BYTES = 24 << 20
_REWRITE_BYTES = 512 << 20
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
        self._engine = Child("colpali_rag.store.backends.edge:EdgeEngine", folder)
        self._lock = FileLock(folder / "index.lock", thread_local=False)
        self._closed = False
        self._turn = threading.RLock()  # Without it, a call that overlapped `close` would start the engine again.
        with disk_errors(folder):
            try:
                self._lock.acquire(timeout=2)  # A killed owner's child holds it for a moment, until its exec.
            except Timeout:
                raise StoreError(
                    f"The index at {folder.parent} is open in another process, and an embedded index has "
                    "one process at a time. Close it there, share it with `colpali-rag serve`, or use a "
                    "Qdrant server (a URL in place of the folder)."
                ) from None
            self._identity = os.stat(self._lock.lock_file)
        try:
            if not (folder / "records").exists():
                self._need_room()
            known = set(self.set_aside())
            self.count("records", None)  # Starts the engine, which checks its files first.
            for place in set(self.set_aside()) - known:
                logger.warning(
                    "Damaged files of the index were moved to %s, and what could be read from them was kept. Run "
                    "`colpali-rag verify` to see whether any document is affected.",
                    place,
                )
        except BaseException:
            self._engine.kill()
            self._lock.release()
            raise

    def in_place(self) -> bool:
        """False once the folder has been moved or deleted under us, or in a forked process."""
        try:
            same = os.path.samestat(self._identity, os.stat(self._lock.lock_file))
        except OSError:
            return False
        return same and self._engine.owner == os.getpid()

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

    def set_aside(self) -> list[str]:
        return [str(case) for case in quarantine.cases(self._folder)]

    def mark_format(self) -> None:
        mark(self._folder.parent)

    def close(self) -> None:
        if self._engine.owner != os.getpid():
            self._closed = True
            return
        with self._turn:
            try:
                if not self._closed and self.in_place():
                    self._images.flush()
                    self._call("close")
            finally:
                self._closed = True
                self._engine.kill()
                self._lock.release()

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"The index at {self._folder.parent} is closed. Open it again.")
        if not self.in_place():
            raise StoreError(
                f"The index at {self._folder.parent} was moved or deleted while open, or this process is a "
                "fork of the one that opened it. Open it again."
            )

    def _call(self, method: str, *args: Any) -> Any:
        if self._engine.owner != os.getpid():  # A fork may have inherited `_turn` held.
            self._check_open()
        with self._turn:
            self._check_open()
            try:
                return self._engine.call(method, *args)
            except ChildFailedError as error:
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
