"""A process's use of one collection: its calls to the engine, its locks, and the checks before each."""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.ipc.rendezvous import HAS_UNIX_SOCKETS
from colpali_rag.ipc.worker import WorkerFailedError
from colpali_rag.store.backends.qdrant_edge import ballast, quarantine
from colpali_rag.store.backends.qdrant_edge.client import PrivateLink, SharedLink
from colpali_rag.store.backends.qdrant_edge.folder import disk_errors, is_at, keeps_holes
from colpali_rag.store.backends.qdrant_edge.liveness import BEAT_SECONDS, Watchdog, log_tail
from colpali_rag.store.backends.qdrant_edge.shards import Shards
from colpali_rag.store.locks import WriterLocks

logger = logging.getLogger(__name__)

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Edge writes through memory maps, where a full disk is a crash and not an error. So stop short of it.
_RESERVE_BYTES = 24 << 20
# Its files are mostly holes, which NTFS and exFAT fill in. A new segment then takes all of its length at once.
_RESERVE_WITHOUT_HOLES = 512 << 20
_LOCKS = "writers.lock"


class Session:
    """An open connection to the engine for one collection, which any thread may use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_closed = False
        self.known_damage = set(quarantine.cases(folder))
        ballast.balance(folder.parent)
        self._link: SharedLink | PrivateLink
        if HAS_UNIX_SOCKETS:
            self._link = SharedLink(folder, self.check_open, self._tell_damage)
        else:
            self._link = PrivateLink(folder, self._tell_damage)
        with disk_errors(folder):
            # The file is kept open, so that no other can take its inode and pass for it.
            self._marker = (folder / _LOCKS).open("ab", buffering=0)
            self._identity = os.fstat(self._marker.fileno())
            self.locks = WriterLocks(folder / _LOCKS if HAS_UNIX_SOCKETS else None, cover_all_writers=True)
            self.reserve = _RESERVE_BYTES if keeps_holes(folder) else _RESERVE_WITHOUT_HOLES
        self.forked()
        watch_forks(self)

        try:
            if not (folder / "records").exists():
                self.need_room()
            # The first call reaches the engine, which checks its files.
            self.call(Shards.count, "records", None)
        except BaseException:
            self._let_go()
            raise

    def forked(self) -> None:
        """The child connects for itself, at its first call."""
        # Without this lock, a call that overlapped `close` would start the engine again.
        self._turn = threading.RLock()
        self._is_used = False

    def call(self, method: Callable[Concatenate[Shards, _P], _T], *args: _P.args, **_: _P.kwargs) -> _T:
        """Run a method of `Shards` in the engine. Its arguments go by position."""
        with self._in_turn(), self._engine_errors():
            self.check_open()
            self._is_used = True
            result: _T = self._link.call(method.__name__, *args)
            return result

    def close(self, before: Callable[[], None], drop: bool = False) -> None:
        """`before` runs if there is still an engine to leave, which then makes its files last."""
        with self._turn:
            try:
                if (self._is_used or drop) and not self.is_closed and self.in_place():
                    before()
                    with self._engine_errors():
                        self._link.close(drop)
            finally:
                self._let_go()

    def in_place(self) -> bool:
        """False once the folder has been moved or deleted under us."""
        return is_at(self._identity, self.folder / _LOCKS)

    def check_open(self) -> None:
        if self.is_closed:
            raise StoreError(f"The index at {self.folder.parent} is closed. Open it again.")
        if not self.in_place():
            raise StoreError(f"The index at {self.folder.parent} was moved or deleted while open. Open it again.")

    def free_bytes(self) -> int:
        with disk_errors(self.folder):
            return shutil.disk_usage(self.folder).free

    def need_room(self, extra: int = 0) -> None:
        free = self.free_bytes()
        if free < self.reserve + extra:
            raise StoreError(
                f"The disk that holds {self.folder.parent} is full ({free >> 20} MB of space left). "
                "Finished work is safe: free some space and run the same command again."
            )

    def need_room_for_a_record(self) -> None:
        """Deleting, which frees space, starts by writing one. So a record may use the reserve, and the ballast."""
        if self.free_bytes() < ballast.LEAST_BYTES:
            ballast.balance(self.folder.parent)
            self.need_room(ballast.LEAST_BYTES - self.reserve)

    def _let_go(self) -> None:
        self.is_closed = True
        self._link.disconnect()
        self.locks.close()
        self._marker.close()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """A thread that waits behind another's call gives up on a stopped engine when that one does."""
        watchdog = Watchdog(self.folder.parent)
        while not self._turn.acquire(timeout=BEAT_SECONDS):
            if HAS_UNIX_SOCKETS:
                watchdog.check()
        try:
            yield
        finally:
            self._turn.release()

    def _tell_damage(self) -> None:
        for place in sorted(set(quarantine.cases(self.folder)) - self.known_damage):
            self.known_damage.add(place)
            logger.warning(
                "Damaged files of the index were moved to %s, and what could be read from them was kept. Run "
                "`colpali-rag verify` to see whether any document is affected.",
                place,
            )

    @contextmanager
    def _engine_errors(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailedError as error:
            raise StoreError(
                f"The storage engine of {self.folder.parent} failed: {error}. Check free disk space "
                f"({self.free_bytes() >> 20} MB now) and memory, then run the same command again. If that does not "
                "help, the index may be damaged: run `colpali-rag verify`, or restore an export."
                f"{log_tail(self.folder.parent)}"
            ) from None
