"""One index at rest: its settings, documents, pages and codebooks."""

import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import replace

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import Backend
from colpali_rag.store.catalog.codebooks import StoredCodebooks
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.catalog.key_values import KeyValues
from colpali_rag.store.catalog.lease import Lease
from colpali_rag.store.catalog.queue import Queue
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.integrity.audit import Audit
from colpali_rag.store.locks import WriterLocks, internal_name
from colpali_rag.store.migration import migrate
from colpali_rag.store.models import Settings
from colpali_rag.store.originals import FILE, Originals
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import Selection
from colpali_rag.util.urls import without_secrets

_FLUSH_SECONDS = 5
_SETTINGS = "settings"
_ID = "id"


class Store:
    """One handle's way into an index at rest, over whichever back end holds it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._values = KeyValues(backend)
        self._flushed = time.monotonic()
        self._locks = backend.locks or WriterLocks()
        self.folder = backend.folder
        self.limits = backend.limits
        self.originals = Originals(backend, self._locks)
        self.pages = Pages(backend, self.originals)
        self.documents = Documents(backend.catalog, self.pages, self._locks)
        self.queue = Queue("embedding", Selection.pending, self.pages, self.documents, self._values)
        self.ocr_queue = Queue("ocr", Selection.unread_scans, self.pages, self.documents, self._values)
        self.codebooks = StoredCodebooks(self._values)
        self.training_lease = Lease(self._values, self._locks, "upkeep")
        self.audit = Audit(backend, self.pages, self.documents, self.originals)

    def settings_lock(self) -> AbstractContextManager[bool]:
        return self._locks.holding(internal_name(_SETTINGS))

    def read_settings(self) -> Settings | None:
        data = self._values.get(_SETTINGS) or self._values.restore_spare(_SETTINGS)
        if data is None and self.pages.count():
            # Another writer may just have begun.
            data = self._values.get(_SETTINGS)
            if data is None:
                raise StoreError(
                    "This index is damaged: it has pages, but has lost the record of its model and settings. "
                    "Restore a backup or an export."
                )
        return Settings.from_json(data, "This index") if data else None

    def swap_settings(self, old: Settings | None, new: Settings) -> Settings | None:
        """Replace `old`, unless another writer has been quicker. Returns what is then stored."""
        self._give_id()
        self._values.swap(_SETTINGS, old.to_json() if old else None, new.to_json())
        self._values.keep_spare(_SETTINGS)
        return self.read_settings()

    def id(self) -> str | None:
        """What tells this index from others, wherever it is moved. It is None until the first write."""
        return (self._values.get(_ID) or {}).get("id")

    def _give_id(self) -> None:
        if self.id() is None:
            self._values.swap(_ID, None, {"id": uuid.uuid4().hex})

    def upgrade(self) -> None:
        """Bring an index of an older format to today's. Each step can be repeated after a kill."""
        self._backend.mark_format()
        if self._outdated():
            with self.settings_lock():
                # Another process may have done it while this one waited for the lock.
                if settings := self._outdated():
                    migrate(settings.format, self._backend, self.pages, self.documents)
                    self._give_id()
                    self.flush(force=True)
                    self._values.put(_SETTINGS, replace(settings, format=FORMAT_VERSION).to_json())
                    self._values.keep_spare(_SETTINGS)

    def _outdated(self) -> Settings | None:
        settings = self.read_settings()
        return settings if settings and settings.format < FORMAT_VERSION else None

    def original(self, name: str, exact: bool) -> bytes:
        record = self.documents.resolve(name, exact=exact)
        source = without_secrets(record.source)
        drawn = self.pages.drawn(str(record.version))
        if drawn is None:
            raise NotFoundError(
                f"The index has no original of {source}. It keeps none of locked PDFs or of pages given as images or "
                "vectors, and none at all if it was made by version 0.1 or with originals=False."
            )
        with self.originals.open(drawn.content, FILE, source, afresh=True) as file:
            return file.read()

    def siblings(self) -> list[str]:
        return self._backend.siblings()

    def drop(self) -> None:
        self._backend.drop()

    def close(self) -> None:
        self._backend.close()

    def flush(self, force: bool = False) -> None:
        """Guard against power loss; the write-ahead log alone survives a killed process."""
        if force or time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._backend.flush()
            self._flushed = time.monotonic()

    def sweep(self) -> None:
        """Remove what nothing refers to."""
        self.originals.sweep(self.documents.hidden_versions)
        self._backend.sweep()

    def compact(self) -> None:
        """Index what is new, and give back the space of what was deleted."""
        self.pages.relabelled_since_compaction = 0
        self._backend.optimize()
