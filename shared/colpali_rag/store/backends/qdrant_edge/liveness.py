"""Tell an engine that is busy from one that has stopped. Either is silent, since Edge holds the GIL in a long call."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from colpali_rag.errors import StoreError

logger = logging.getLogger(__name__)

LOCK = "engine.lock"
LOG = "engine.log"
BEAT_SECONDS = 1
WARN_SECONDS: float = 5
GIVE_UP_SECONDS: float = 30
_BUSY_SECONDS = 120
_QUOTED_BYTES = 600


class Heartbeat:
    """The engine's sign of life: a byte on its lock file each second that a call lasts. Make it on the main thread.

    Python's handler of a signal writes that byte from C, and so needs no GIL.
    """

    def __init__(self, lock: int) -> None:
        self._calls = 0
        self._guard = threading.Lock()
        os.ftruncate(lock, 0)
        os.set_blocking(lock, False)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.set_wakeup_fd(lock, warn_on_full_buffer=False)

    @contextmanager
    def beating(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._guard:
            self._calls += change
            if self._calls == max(change, 0):
                signal.setitimer(signal.ITIMER_REAL, BEAT_SECONDS if self._calls else 0, BEAT_SECONDS)


class Watchdog:
    """A client's watch over one wait for the engine of a folder. It warns of silence, and then gives up."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._started = self._checked = time.monotonic()
        self._silent = 0.0
        self._beats: int | None = None
        self._has_warned = False

    def check(self) -> None:
        """Call it about each second, or more often."""
        now = time.monotonic()
        # A longer gap means that this process was itself stopped.
        self._silent += min(now - self._checked, 2 * BEAT_SECONDS)
        self._checked = now
        with suppress(OSError):
            beats = (self._root / LOCK).stat().st_size
            if self._beats not in (None, beats):
                self._silent = 0
            self._beats = beats

        if self._silent >= GIVE_UP_SECONDS:
            raise StoreError(
                f"The storage engine of {self._root} has shown no sign of life for {GIVE_UP_SECONDS:g} seconds. The "
                f"process that holds {self._root / LOCK} may be stopped or frozen: resume it (kill -CONT) or end it "
                "(kill -9, which loses nothing), and try again."
            )
        if not self._has_warned and (self._silent >= WARN_SECONDS or now - self._started >= _BUSY_SECONDS):
            self._has_warned = True
            state = "does not answer" if self._silent >= WARN_SECONDS else "is still busy"
            logger.warning("Waiting for the storage engine, which holds %s and %s.", self._root / LOCK, state)


def log_tail(root: Path) -> str:
    """A sentence for an error, with the last that the engine wrote to its stderr."""
    with suppress(OSError):
        if tail := (root / LOG).read_bytes()[-_QUOTED_BYTES:].decode(errors="replace").strip():
            return f"\n{root / LOG} ends:\n{tail}"
    return ""
