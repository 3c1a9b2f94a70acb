"""Change or remove documents by what is stored of them alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.inputs.base import DocumentInput, digest, version_of
from colpali_rag.ingest.inputs.stored import Reuse, StoredInput
from colpali_rag.ingest.progress import note
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.store.models import DocumentRecord
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.store.store import Store
from colpali_rag.types import Document, Entry, Report, Where
from colpali_rag.util.metadata import Metadata, check_metadata

_DAMAGED = "It is damaged, so nothing was changed. Run `colpali-rag repair`."
# Qdrant moves a page of a compacted segment to change it, and leaves a deleted copy behind.
_PAGES_BETWEEN_COMPACTIONS = 1024


@dataclass(kw_only=True)
class _Rewritten(StoredInput):
    """A stored document under other metadata, as a new version of it that replaces the old in one write."""

    changes: Metadata
    merge: bool
    trouble = _DAMAGED

    def prepare(self, store: Store) -> None:
        self.record = _held(store, self.source)
        self.stamp = self.record.stamp
        self.root = self.record.root
        self.file_digest = self.record.file
        self.copied_from = self.record.copied_from
        super().prepare(store)
        self.metadata, self.page_metadata = _changed(store, self.record, self.changes, self.merge)

    def version(self, content: str, metadata: Metadata) -> str:
        return DocumentInput.version(self, content, metadata)


def update_metadata(
    indexer: Indexer, name: str, metadata: Mapping[str, object], *, merge: bool, exact: bool
) -> Document:
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dictionary, not a {type(metadata).__name__}.")
    store = indexer.index.store
    documents = store.documents
    source = documents.resolve(name, exact=exact).source
    changes = check_metadata(metadata)

    with documents.writers.holding(source):
        record = _held(store, source)
        # Another client of a server may be embedding a pending page, and would write its old metadata back.
        if documents.writers.cover_all_writers or not store.queue.count(ALL_PAGES.of_versions([str(record.version)])):
            record = _relabel(store, record, changes, merge)
            store.flush()
            if store.pages.relabelled_since_compaction >= _PAGES_BETWEEN_COMPACTIONS:
                store.compact()
            return record.to_document()

    image_size = indexer.index.settings.current().image_size
    given = _Rewritten(
        source, store=store, record=record, reuse=Reuse(None, 1), image_size=image_size, changes=changes, merge=merge
    )
    report = Report()
    indexer.write([given], report, replacer=Replacer(store, "copy"))
    if report.failed:
        raise InputError(f"{source}: {report.failed[0].reason}")
    indexer.finish(report)
    return _held(store, source).to_document()


def _relabel(store: Store, record: DocumentRecord, changes: Metadata, merge: bool) -> DocumentRecord:
    metadata, own = _changed(store, record, changes, merge)
    revision = version_of(record.source, str(record.content), metadata, own)
    if revision == record.shown_version:
        return record

    if record.state != "settled":
        store.documents.abandon(record.source)
        record = _held(store, record.source)
    keys = list(changes) if merge else None
    return store.documents.relabelling.run(replace(record, metadata=metadata, changed_keys=keys, revision=revision))


def _held(store: Store, source: str) -> DocumentRecord:
    """The record afresh, now that no other writer can change it."""
    record = store.documents.get_held(source)
    if record is None or record.version is None:
        raise NotFoundError(f"{source} has just been removed from the index.")
    return record


def _changed(
    store: Store, record: DocumentRecord, changes: Metadata, merge: bool
) -> tuple[Metadata, dict[int, Metadata]]:
    """The document's new metadata, and by number what each page then has beyond it."""
    each_page = store.pages.sound_metadata(str(record.version))
    if len(each_page) != record.pages:
        raise InputError(f"{record.source}: {_DAMAGED}")
    metadata = check_metadata({**record.metadata, **changes} if merge else changes)
    store.pages.ranges.check_room([metadata])

    shared = {key: digest(value) for key, value in record.metadata.items()}
    own = {}
    for number, stored in each_page.items() if merge else ():
        kept = {key: value for key, value in stored.items() if key not in changes and digest(value) != shared.get(key)}
        if kept:
            own[number] = kept
    return metadata, own


def delete(store: Store, name: str, exact: bool) -> Document:
    record = store.documents.resolve(name, unfinished=True, exact=exact)
    # The name has meant this unfinished document, and must not fall to another.
    if not record.content:
        store.documents.removed.add(record.source)
    store.documents.remove(record.source)
    store.flush()
    store.compact()
    return record.to_document()


def delete_where(store: Store, where: Where) -> Report:
    if not where:
        raise InputError("An empty filter would delete every document. Give a filter, or `drop` the index.")
    report = Report()
    documents = store.documents
    selection = store.pages.select(where)
    _free_hidden(store, selection, report)

    for listed in documents.visible(selection):
        with documents.writers.holding(listed.source):
            record = documents.get_held(listed.source)
            if record and record.version and passes_whole(store, record, selection, report):
                documents.remove_held(record)
                report.removed.append(Entry(record.source, pages=record.pages))

    if report.removed:
        store.flush(force=True)
        store.compact()
    return report


def passes_whole(store: Store, record: DocumentRecord, selection: Selection, report: Report) -> bool:
    """Whether all of a document's pages pass a filter. One of which only some do is named in `skipped`."""
    pages = [str(record.version)]
    matching = store.pages.count(selection.of_versions(pages))
    stored = store.pages.count(ALL_PAGES.of_versions(pages))
    if 0 < matching < stored:
        note(
            report.skipped,
            record.source,
            f"Only {matching} of its {record.pages} pages pass the filter, so it was left.",
        )
    return matching > 0 and matching >= stored


def _free_hidden(store: Store, selection: Selection, report: Report) -> None:
    """Free the hidden pages that pass, which a killed run has left. No search shows them, but they are on the disk."""
    documents = store.documents
    for record in documents.unsettled():
        if not record.hidden:
            continue
        matching = store.pages.count(selection.of_versions(record.hidden))
        # A removal that was killed late has no pages left to say whose its images are.
        is_leftover = record.state == "cleaning" and not store.pages.count(ALL_PAGES.of_versions(record.hidden))
        if not (matching or is_leftover):
            continue

        with documents.writers.holding_if_free(record.source) as is_free:
            if is_free and (record.state == "cleaning" or documents.writers.cover_all_writers):
                documents.abandon(record.source)
                if matching and documents.get(record.source) is None:
                    report.removed.append(Entry(record.source, "A run that was interrupted had left it.", matching))
            elif matching:
                note(report.skipped, record.source, "It is being written. Delete it by its source, or try again later.")
