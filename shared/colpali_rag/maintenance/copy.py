"""The work of `reindex`: make one index follow another, which may change meanwhile."""

from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.inputs.stored import Reuse, StoredInput
from colpali_rag.ingest.progress import note
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.store.models import DocumentRecord
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Entry, OnProgress, Report

_PASSES = 4


class Copy:
    """One run, which copies every document and then catches up with what has changed. Use it once.

    Without `reuse`, the pages are embedded again.
    """

    def __init__(self, old: Store, indexer: Indexer, reuse: Reuse | None) -> None:
        self._old = old
        self._old_id = old.id()
        self._indexer = indexer
        self._new = indexer.index.store
        self._reuse = reuse
        self._report = Report()
        # Each source that has been dealt with has the version that it had then.
        self._versions: dict[str, str | None] = {}

    def run(self, progress: bool | OnProgress | None) -> Report:
        listed = self._old.documents.visible()
        for _ in range(_PASSES):
            self._copy(self._changed(listed), progress)
            listed = self._old.documents.visible()
            if not self._changed(listed):
                break

        for record in self._changed(listed):
            note(self._report.warnings, record.source, "It kept changing in the old index. Reindex again to follow it.")
        self._remove_all_but({record.source for record in listed})
        self._copy_late_transcripts()
        self._new.documents.removed.add_hashes(self._old.documents.removed.hashes())
        return self._indexer.finish(self._report)

    def _changed(self, listed: list[DocumentRecord]) -> list[DocumentRecord]:
        return [record for record in listed if self._versions.get(record.source) != record.shown_version]

    def _copy(self, records: list[DocumentRecord], progress: bool | OnProgress | None) -> None:
        report = Report()
        totals = len(records), sum(record.pages for record in records)
        replacer = Replacer(self._new, "copy")
        self._indexer.write(map(self._input, records), report, progress, replacer=replacer, totals=totals)
        self._indexer.embed(self._indexer.finish(report), progress, wait=True)

        self._forget({record.source for record in records})
        for name, entries in vars(report).items():
            getattr(self._report, name).extend(entries)
        for record in records:
            self._versions[record.source] = record.shown_version

        # A document that failed since it was changed and then changed back must be tried again too.
        for entry in report.failed:
            now = self._old.documents.get(entry.source)
            if now not in records:
                del self._versions[entry.source]

    def _input(self, record: DocumentRecord) -> StoredInput:
        self._old.documents.relabelling.wait_for(record)
        return StoredInput(
            record.source,
            record.metadata,
            stamp=record.stamp,
            root=record.root,
            weight=record.pages,
            file_digest=record.file,
            copied_from=self._old_id,
            store=self._old,
            record=record,
            reuse=self._reuse,
            image_size=self._indexer.index.settings.current().image_size,
        )

    def _copy_late_transcripts(self) -> None:
        """OCR gives a document no new version, so one that was copied before it was read looks unchanged."""
        for page in list(self._new.pages.keys(ALL_PAGES.unread_scans())):
            if transcript := self._old.pages.transcript(page.content, page.number):
                with self._new.documents.writers.holding(page.source):
                    self._new.pages.set_transcript(page.key, transcript)

    def _remove_all_but(self, kept: set[str]) -> None:
        """Remove what was copied from the old index and has left it. Whatever else the new one has stays."""
        documents = self._new.documents
        self._forget({entry.source for entry in self._report.failed} - kept)
        for record in [record for record in documents.all() if record.source not in kept]:
            is_a_copy = record.copied_from and record.copied_from == self._old_id
            if is_a_copy and self._has_left(record.source):
                documents.remove(record.source)
                self._forget({record.source})
                self._report.removed.append(Entry(record.source, "It has left the old index.", record.pages))
            elif record.version:
                note(
                    self._report.warnings, record.source, "It is in the new index only. Delete it, if it should not be."
                )

    def _has_left(self, source: str) -> bool:
        """A record that is merely damaged or lost must not cost the new index its good copy."""
        return source in self._old.documents.removed or not self._old.pages.count(ALL_PAGES.of_sources([source]))

    def _forget(self, sources: set[str]) -> None:
        """Take back what an earlier pass said of these."""
        for entries in vars(self._report).values():
            entries[:] = [entry for entry in entries if entry.source not in sources]
