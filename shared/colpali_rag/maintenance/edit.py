"""Change or remove documents by what is stored of them alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from colpali_rag.errors import InputError, NotFoundError, ReadError
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.inputs.base import DocumentInput, digest
from colpali_rag.ingest.inputs.stored import Reuse, StoredInput
from colpali_rag.ingest.progress import note
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.store.store import Store
from colpali_rag.types import Document, Entry, Report, Where
from colpali_rag.util.metadata import Metadata, check_metadata


@dataclass(kw_only=True)
class Relabelled(StoredInput):
    """A stored document under other metadata. As a new version of it, it replaces the old in one write."""

    changes: Metadata
    merge: bool
    trouble = "It is damaged, so nothing was changed. Run `colpali-rag repair`."

    def prepare(self, store: Store) -> None:
        # Read it afresh, now that no other writer can change it.
        record = store.documents.get(self.source)
        if record is None or record.version is None:
            raise NotFoundError(f"{self.source} has just been removed from the index.")
        self.record = record
        self.stamp = record.stamp
        self.root = record.root
        self.file_digest = record.file
        self.metadata = check_metadata({**record.metadata, **self.changes} if self.merge else self.changes)
        super().prepare(store)
        each_page = {number: self._own(metadata) for number, metadata in self.page_metadata.items()}
        self.page_metadata = {number: own for number, own in each_page.items() if own}
        try:
            store.pages.ranges.check_room([self.metadata])
        except InputError as error:
            raise ReadError(str(error)) from None

    def version(self, content: str, metadata: Metadata) -> str:
        return DocumentInput.version(self, content, metadata)

    def _own(self, metadata: Metadata) -> Metadata:
        """What a page has that its document does not, as long as the change leaves it."""
        shared = self.record.metadata
        return {
            key: value
            for key, value in metadata.items()
            if self.merge and key not in self.changes and (key not in shared or digest(shared[key]) != digest(value))
        }


def update_metadata(indexer: Indexer, name: str, metadata: Mapping[str, object], merge: bool) -> Document:
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dictionary, not a {type(metadata).__name__}.")
    store = indexer.index.store
    record = store.documents.resolve(name)
    given = Relabelled(
        record.source,
        store=store,
        record=record,
        reuse=Reuse(None, 1),
        image_size=indexer.index.settings.current().image_size,
        changes=check_metadata(metadata),
        merge=merge,
    )

    report = Report()
    indexer.write([given], report, replacer=Replacer(store, "copy"))
    if report.failed:
        raise InputError(f"{record.source}: {report.failed[0].reason}")
    indexer.finish(report)
    return store.documents.resolve(record.source).to_document()


def delete(store: Store, name: str) -> Document:
    record = store.documents.resolve(name, unfinished=True)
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
    for listed in documents.having(selection):
        with documents.writers.holding(listed.source):
            record = documents.get(listed.source)
            if record is None or record.version is None:
                continue
            matching = store.pages.count(selection.of_versions([record.version]))
            if matching >= record.pages:
                documents.remove_held(record)
                report.removed.append(Entry(record.source, pages=record.pages))
            elif matching:
                reason = f"Only {matching} of its {record.pages} pages pass the filter. Delete it by its source."
                note(report.skipped, record.source, reason)

    if report.removed:
        store.flush(force=True)
        store.compact()
    return report
