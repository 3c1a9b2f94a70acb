"""Remove or relabel single pages of a stored document, without embedding the others again."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from colpali_rag.errors import ReadError
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.inputs.base import DocumentInput, digest
from colpali_rag.ingest.inputs.stored import Reuse, StoredInput
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.maintenance.edit import delete
from colpali_rag.reading.render import Renderer
from colpali_rag.store.store import Store
from colpali_rag.types import Page, Report
from colpali_rag.util.metadata import Metadata

# A page's new metadata, or None to remove it.
Revision = Callable[[Page], Metadata | None]


@dataclass(kw_only=True)
class _Revised(StoredInput):
    """A new version of a stored document. It keeps no original, which would still hold the pages that went."""

    revision: Revision
    trouble = "It is damaged, or was changed meanwhile, so it stays as it is. Try again, or run `colpali-rag repair`."

    def prepare(self, store: Store) -> None:
        held = store.documents.get_held(self.source)
        if held is None or held.shown_version != self.record.shown_version:
            raise ReadError(self.trouble)
        super().prepare(store)

        self.file_digest = self.record.file
        revised = {found.page.number: self.revision(found.page) for found in self._pages}
        self.page_metadata = {number: metadata for number, metadata in revised.items() if metadata is not None}
        everywhere = self.page_metadata.values()
        shared = self.record.metadata.items()
        self.metadata = {key: value for key, value in shared if all(own.get(key) == value for own in everywhere)}

    def open(self, cleanup: ExitStack) -> str:
        return digest([self.record.content, sorted(self.page_metadata)])

    def version(self, content: str, metadata: Metadata) -> str:
        return DocumentInput.version(self, content, metadata)

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        super().inspect(renderer)
        self.original = None
        return sorted(self.page_metadata), []


def revise_pages(indexer: Indexer, source: str, revision: Revision) -> None:
    """A document goes with its last page."""
    store = indexer.index.store
    record = store.documents.resolve(source, exact=True)
    if all(revision(page) is None for page in store.documents.pages_of(source, True, store.pages.select(None))):
        delete(store, source, True)
        return

    image_size = indexer.index.settings.current().image_size
    given = _Revised(source, store=store, record=record, reuse=Reuse(None, 1), image_size=image_size, revision=revision)
    report = Report()
    indexer.write([given], report, replacer=Replacer(store, "copy"))
    indexer.finish(report).raise_for_failures()
