"""One holder for each name, such as a source: among threads, and with a file among all processes of a folder."""

import errno
import hashlib
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks

if sys.platform != "win32":
    import fcntl

_RETRY_SECONDS = 0.05


class WriterLocks:
    """Named locks for writers. Each name is one byte of the empty `file`, which is locked with `fcntl`.

    The system queues those who wait for a byte, and frees a dead holder's. A process must have the file open only
    once, since closing any descriptor of it frees all of that process's locks.
    """

    def __init__(self, file: IO[bytes] | None = None, cover_all_writers: bool = False) -> None:
        self._file = file
        # False on a server, whose other clients take no part in these locks.
        self.cover_all_writers = cover_all_writers
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._held: set[str] = set()
        self._released = threading.Condition()

    def acquire(self, source: str, wait: bool = True) -> bool:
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
                    fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _byte(source))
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
                fcntl.lockf(self._file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, _byte(source))
                break
            except ValueError:
                raise StoreError("This index is closed. Open it again.") from None
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                if error.errno != errno.EDEADLK:
                    raise StoreError(f"Cannot lock {self._file.name}: {error.strerror}. Use a local disk.") from error
                # These locks belong to a process, so the kernel can report a false deadlock between its threads.
                time.sleep(_RETRY_SECONDS)
        return True


def internal_name(name: str) -> str:
    """The name of a lock that guards something other than a source. No source can have it."""
    return f"\0{name}"


def _byte(name: str) -> int:
    """62 bits, so that no two names that are held at once share a byte."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()) >> 2
