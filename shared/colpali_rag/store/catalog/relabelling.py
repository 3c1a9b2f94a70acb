"""Change a document's metadata in place, with its record as the write-ahead log.

The record takes the new metadata first, and says that its pages are being relabelled. A reader who meets such a record
waits for it, and after a kill finishes the work. Each page changes in one write, so it never has a part of both.
"""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from colpali_rag.errors import StoreError
from colpali_rag.store.models import DocumentRecord
from colpali_rag.store.pages import Pages

if TYPE_CHECKING:
    from colpali_rag.store.catalog.documents import Documents

PATIENCE_SECONDS: float = 15
_POLL_SECONDS = 0.005


class Relabelling:
    """The roll-forward of changes of metadata."""

    def __init__(self, documents: "Documents", pages: Pages) -> None:
        self._documents = documents
        self._pages = pages

    def run(self, changed: DocumentRecord) -> DocumentRecord:
        """Write a record with new `metadata`, `changed_keys` and `revision`, then its pages. The caller holds it."""
        logged = replace(changed, state="relabelling")
        self._documents.put(logged)
        return self.finish(logged)

    def finish(self, record: DocumentRecord) -> DocumentRecord:
        self._pages.relabel(record)
        done = replace(record, state="settled", changed_keys=None, relabelled_at=time.time())
        self._documents.put(done)
        return done

    def wait_for(self, record: DocumentRecord) -> None:
        """Return once this change is on all of its pages."""
        writers = self._documents.writers
        deadline = time.monotonic() + PATIENCE_SECONDS
        while record.state == "relabelling":
            is_late = time.monotonic() > deadline
            with writers.holding_if_free(record.source) as is_free:
                if self._documents.get(record.source) != record:
                    return

                # A server's locks do not show whether the writer is alive, so there it is given time.
                if is_free and (writers.cover_all_writers or is_late):
                    self.finish(record)
                    return
            if is_late and not is_free:
                raise StoreError(
                    f"A change of metadata has been under way for over {PATIENCE_SECONDS:g} seconds. If the process "
                    "that makes it is stopped, resume or end it. Then try again."
                )
            time.sleep(_POLL_SECONDS)

    def overlapped(self, records: list[DocumentRecord], since: float) -> bool:
        """Whether any of these was relabelled after that time. Those that are under way are waited for."""
        for record in records:
            self.wait_for(record)
        return any(record.state == "relabelling" or record.relabelled_at >= since for record in records)
