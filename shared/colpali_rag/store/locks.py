"""One writer for each source, within a process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class WriterLocks:
    def __init__(self) -> None:
        self._held: set[str] = set()
        self._released = threading.Condition()

    def acquire(self, source: str, wait: bool = True) -> bool:
        with self._released:
            if not self._released.wait_for(lambda: source not in self._held, None if wait else 0):
                return False
            self._held.add(source)
            return True

    def release(self, source: str) -> None:
        with self._released:
            self._held.discard(source)
            self._released.notify_all()

    @contextmanager
    def holding(self, source: str) -> Iterator[None]:
        self.acquire(source)
        try:
            yield
        finally:
            self.release(source)
