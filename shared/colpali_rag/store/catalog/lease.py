"""A lease: one worker at a time among all who have the index open."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from colpali_rag.errors import StoreError
from colpali_rag.store.catalog.key_values import KeyValues
from colpali_rag.store.locks import WriterLocks, internal_name
from colpali_rag.store.payloads import Payload

_BEAT_SECONDS = 3
SILENT_SECONDS: float = 15
_DEAD_SECONDS = 600


class Lease:
    """A lease on one job, such as embedding. In a folder a lock is enough; a server has none, so it gets a record.

    The holder keeps changing that record, as a heartbeat. One that is seen to stay the same is free, so two
    clients' clocks need not agree.
    """

    def __init__(self, values: KeyValues, locks: WriterLocks, name: str) -> None:
        self._values = values
        self._locks = locks
        self._lock_name = internal_name(name)
        self._name = f"lease on {name}"
        self._seen: Payload | None = None
        self._seen_at = 0.0

    def locked(self, wait: bool) -> AbstractContextManager[bool]:
        """Yield whether the caller has the lock, which keeps out all whom the store's locks cover."""
        return self._locks.holding(self._lock_name) if wait else self._locks.holding_if_free(self._lock_name)

    def leased(self) -> AbstractContextManager[bool]:
        """With the lock held, yield whether a server's other clients are kept out too. Ask again later if not."""
        return nullcontext(True) if self._locks.cover_all_writers else self._holding_record()

    @contextmanager
    def _holding_record(self) -> Iterator[bool]:
        holder = uuid.uuid4().hex
        if not self._take(holder):
            yield False
            return

        done = threading.Event()
        heart = threading.Thread(target=self._beat, args=(holder, done), name="colpali-rag-lease", daemon=True)
        heart.start()
        try:
            yield True
        finally:
            done.set()
            heart.join()
            # A lease that cannot be given back runs out.
            with suppress(StoreError):
                if self._held_by(holder):
                    self._values.drop([self._name])

    def _take(self, holder: str) -> bool:
        held = self._values.get(self._name)
        if held != self._seen:
            self._seen = held
            self._seen_at = time.monotonic()
        if held and time.monotonic() - self._seen_at < SILENT_SECONDS and not _is_long_dead(held):
            return False
        self._values.swap(self._name, held, {"holder": holder, "beat": 0, "at": int(time.time())})
        return self._held_by(holder) is not None

    def _beat(self, holder: str, done: threading.Event) -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(StoreError):
                held = self._held_by(holder)
                if held:
                    self._values.swap(self._name, held, {**held, "beat": held["beat"] + 1, "at": int(time.time())})

    def _held_by(self, holder: str) -> Payload | None:
        held = self._values.get(self._name)
        return held if held and held["holder"] == holder else None


def _is_long_dead(held: Payload) -> bool:
    """Short commands never watch for long enough, so a heartbeat that is very old by the clock counts too."""
    return bool(time.time() - held.get("at", time.time()) > _DEAD_SECONDS)
