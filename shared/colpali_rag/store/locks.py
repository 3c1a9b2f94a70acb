"""One holder for each name, such as a source: among threads, and with a file among all processes of a folder."""

import errno
import hashlib
import logging
import os
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.util.urls import without_secrets

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger(__name__)

WARN_SECONDS: float = 10
_STILL_WAITING = "Waiting for another writer, which holds %s. If its process is stopped, resume or end it."
_RETRY_SECONDS = 0.05


class WriterLocks:
    """Named locks for writers. Each name is one byte of the empty file at `path`, which is locked with `fcntl`.

    The system queues those who wait for a byte, and frees a dead holder's. Except on Linux, a process must have the
    file open only once, since closing any descriptor of it frees all of that process's locks.
    """

    def __init__(self, path: Path | None = None, cover_all_writers: bool = False) -> None:
        self._path = path
        self._file = path.open("ab", buffering=0) if path else None
        # This is False on a server, whose other clients take no part in these locks.
        self.cover_all_writers = cover_all_writers
        self._held: set[str] = set()
        self._released = threading.Condition()
        watch_forks(self)

    def forked(self) -> None:
        """The child opens the file for itself. With its parent's, it would hold its parent's locks."""
        self._held = set()
        self._released = threading.Condition()
        if self._path and self._file and not self._file.closed:
            self._file.close()
            with suppress(OSError):
                self._file = self._path.open("r+b", buffering=0)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def acquire(self, source: str, wait: bool = True) -> bool:
        is_ours = self._acquire(source, wait=False)
        if is_ours or not wait:
            return is_ours

        warning = threading.Timer(WARN_SECONDS, logger.warning, [_STILL_WAITING, without_secrets(source).lstrip("\0")])
        warning.daemon = True
        warning.start()
        try:
            return self._acquire(source, wait=True)
        finally:
            warning.cancel()

    def _acquire(self, source: str, wait: bool) -> bool:
        with self._released:
            if not self._released.wait_for(lambda: source not in self._held, None if wait else 0):
                return False
            self._held.add(source)
        is_ours = False
        try:
            is_ours = self._lock_byte(source, wait)
        finally:
            if not is_ours:
                self.release(source)
        return is_ours

    def release(self, source: str) -> None:
        with self._released:
            try:
                if self._file and not self._file.closed:
                    _set_lock(self._file, source, take=False, wait=False)
            finally:
                self._held.discard(source)
                self._released.notify_all()

    @contextmanager
    def holding(self, source: str) -> Iterator[bool]:
        self.acquire(source)
        try:
            yield True
        finally:
            self.release(source)

    @contextmanager
    def holding_if_free(self, source: str) -> Iterator[bool]:
        """Yield whether the name was free, and hold it if so."""
        is_ours = self.acquire(source, wait=False)
        try:
            yield is_ours
        finally:
            if is_ours:
                self.release(source)

    def holding_if_idle(self, source: str) -> AbstractContextManager[bool]:
        """Yield whether it is certain that nobody, in any process, is writing the source, and hold it if so."""
        return self.holding_if_free(source) if self.cover_all_writers else nullcontext(False)

    def _lock_byte(self, source: str, wait: bool) -> bool:
        while self._file:
            try:
                _set_lock(self._file, source, take=True, wait=wait)
                break
            except ValueError:
                raise StoreError("This index is closed. Open it again.") from None
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                if error.errno != errno.EDEADLK:
                    raise StoreError(f"Cannot lock {self._file.name}: {error.strerror}. Use a local disk.") from error
                # Where locks belong to a process, the kernel can report a false deadlock between its threads.
                time.sleep(_RETRY_SECONDS)
        return True


def internal_name(name: str) -> str:
    """The name of a lock that guards something other than a source. No source can have it."""
    return f"\0{name}"


def _set_lock(file: IO[bytes], name: str, *, take: bool, wait: bool) -> None:
    if sys.platform == "linux":
        # These locks belong to the open file, so they outlast the closing of another descriptor of it.
        request = struct.pack("hhqqi4x", fcntl.F_WRLCK if take else fcntl.F_UNLCK, os.SEEK_SET, _byte(name), 1, 0)
        try:
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
            return
        except OSError as error:
            # Some sandboxes have only the older kind.
            if error.errno != errno.EINVAL:
                raise
    operation = (fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)) if take else fcntl.LOCK_UN
    fcntl.lockf(file, operation, 1, _byte(name))


def _byte(name: str) -> int:
    """62 bits, so that no two names that are held at once share a byte."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()) >> 2
