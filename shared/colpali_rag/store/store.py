"""One index at rest: its settings, documents, pages and codebooks."""

import threading
import time

from colpali_rag.store.backends.base import Backend
from colpali_rag.store.codebooks import StoredCodebooks
from colpali_rag.store.documents import Documents
from colpali_rag.store.pages import Pages
from colpali_rag.store.records import Settings
from colpali_rag.store.values import Values

_FLUSH_SECONDS = 5


class Store:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._values = Values(backend)
        self._flushed = time.monotonic()
        self.pages = Pages(backend)
        self.documents = Documents(backend, self.pages)
        self.codebooks = StoredCodebooks(self._values)
        self.settings_lock = threading.RLock()
        self.upkeep_lock = threading.Lock()

    @property
    def exclusive(self) -> bool:
        """No other process can be writing."""
        return self._backend.exclusive

    def read_settings(self) -> Settings | None:
        data = self._values.get("settings")
        return Settings.from_json(data, "This index") if data else None

    def write_settings(self, settings: Settings) -> None:
        self._values.put("settings", settings.to_json())

    def flush(self, force: bool = False) -> None:
        """Guard against power loss; the write-ahead log alone survives a killed process."""
        if force or time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._backend.flush()
            self._flushed = time.monotonic()

    def compact(self) -> None:
        """Index what is new, and give back the space of what was deleted."""
        self._backend.optimize()
