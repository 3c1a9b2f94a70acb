"""One holder for each name, such as a source: among threads, and with a file among all processes of a folder."""

import errno
import hashlib
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from colpali_rag.errors import StoreError
from colpali_rag.ipc.forks import watch_forks

if sys.platform != "win32":
    import fcntl

_RETRY_SECONDS = 0.05


class WriterLocks:
    """A name is one byte of the empty `file`. The system queues those who wait for it, and frees a dead holder's.

    A process must have the file open only once, since closing any descriptor of it frees all of its locks.
    """

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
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
    def holding(self, source: str) -> Iterator[None]:
        self.acquire(source)
        try:
            yield
        finally:
            self.release(source)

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
                time.sleep(_RETRY_SECONDS)  # The system takes a process for one thread, and sees a cycle that is none.
        return True


class NamedLock:
    """One of the names, with the manners of `threading.Lock`."""

    def __init__(self, locks: WriterLocks, name: str) -> None:
        self._locks = locks
        self._name = f"\0{name}"  # No source can have this name.

    def acquire(self, blocking: bool = True) -> bool:
        return self._locks.acquire(self._name, blocking)

    def release(self) -> None:
        self._locks.release(self._name)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: Any) -> None:
        self.release()


def _byte(name: str) -> int:
    """62 bits, so that no two names that are held at once share a byte."""
    return int.from_bytes(hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()) >> 2
