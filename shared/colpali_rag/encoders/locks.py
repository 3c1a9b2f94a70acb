"""A lock that a forked process does not inherit taken."""

import threading

from colpali_rag.ipc.forks import watch_forks


class ForkSafeLock:
    """It is reentrant. In a child, the thread that held it does not exist, and so would never let go."""

    def __init__(self) -> None:
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
