"""One holder at a time among the clients of a server, which has no locks."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from colpali_rag.errors import StoreError
from colpali_rag.store.catalog.key_values import KeyValues
from colpali_rag.store.payloads import Payload

_BEAT_SECONDS = 3
SILENT_SECONDS: float = 15


class Lease:
    """Its holder keeps changing it. One that is seen to stay the same is free, so no two clocks need agree."""

    def __init__(self, values: KeyValues, name: str) -> None:
        self._values = values
        self._name = f"lease on {name}"
        self._seen: Payload | None = None
        self._seen_at = 0.0

    @contextmanager
    def holding(self) -> Iterator[bool]:
        """Whether it was free. Ask again later if not."""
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
            with suppress(StoreError):  # It then runs out.
                if self._held_by(holder):
                    self._values.drop([self._name])

    def _take(self, holder: str) -> bool:
        held = self._values.get(self._name)
        if held != self._seen:
            self._seen = held
            self._seen_at = time.monotonic()
        if held and time.monotonic() - self._seen_at < SILENT_SECONDS:
            return False
        self._values.swap(self._name, held, {"holder": holder, "beat": 0})
        return self._held_by(holder) is not None

    def _beat(self, holder: str, done: threading.Event) -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(StoreError):
                held = self._held_by(holder)
                if held:
                    self._values.swap(self._name, held, {**held, "beat": held["beat"] + 1})

    def _held_by(self, holder: str) -> Payload | None:
        held = self._values.get(self._name)
        return held if held and held["holder"] == holder else None
