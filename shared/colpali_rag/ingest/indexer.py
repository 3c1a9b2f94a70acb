"""Every way of changing an index, from the user's arguments to the report."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.ingest.inputs.pages import spool_pages
from colpali_rag.ingest.inputs.stored import Reuse, stored_input
from colpali_rag.ingest.inputs.vectors import vectors_input
from colpali_rag.ingest.page_renderer import PageRenderer
from colpali_rag.ingest.pending.worker import EmbeddingWorker
from colpali_rag.ingest.pipeline import Pipeline
from colpali_rag.ingest.progress import Tracker, note, progress_callback, warn_if_idle
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.ingest.sync.moves import Moves
from colpali_rag.ingest.sync.plan import FileOptions, Hold, departed, file_inputs, in_doubt
from colpali_rag.ingest.writer import ModelAndSettings
from colpali_rag.maintenance.edit import Relabelled
from colpali_rag.maintenance.import_archive import Archive
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.quantization.training import Codebooks
from colpali_rag.reading.nodes import Node
from colpali_rag.reading.sources import PathLike, Sources, discover, locate, source_name
from colpali_rag.store.models import Settings
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Document, Entry, OnProgress, Page, Report
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.names import given_name

# Set around a run that its caller may cancel.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Indexer:
    def __init__(
        self,
        store: Store,
        model: ModelAndSettings,
        codebooks: Codebooks,
        page_renderer: PageRenderer,
        background: EmbeddingWorker,
    ) -> None:
        self._page_renderer = page_renderer
        self._background = background
        self._store = store
        self._model = model
        self._codebooks = codebooks

    def add(
        self, sources: Sources, name: str | None, options: FileOptions, progress: bool | OnProgress | None, wait: bool
    ) -> Report:
        report = Report()
        found = list(discover(sources, name, options.root))
        self._write(file_inputs(found, options, report), report, progress, text_first=not wait)
        warn_if_idle(report)
        return self._embed(self._finish(report), progress, wait)

    def sync(
        self,
        folder: PathLike,
        options: FileOptions,
        allow_empty: bool,
        progress: bool | OnProgress | None,
        wait: bool,
        hold: Hold | None = None,
    ) -> Report:
        report = Report()
        documents = self._store.documents
        location = locate(folder)
        top = source_name(location, options.root)
        records = {record.source: record for record in documents.in_folder(options.root or "", top)}
        found = list(discover(folder, None, options.root))
        inputs = file_inputs(found, options, report)
        moves = Moves(documents, top, options.root, inputs, records)
        for record in moves.from_other_roots():
            documents.set_root(record.source, options.root)
            records[record.source] = replace(record, root=options.root)
        gone = departed(location, options.root, found, list(records.values()), allow_empty)
        # Each source that is to go, with the source that its file would have in this folder.
        leaving = {record.source: record.source for record in gone}
        leaving |= {record.source: here for record, here in moves.from_other_paths()}
        held = hold(found, [record.source for record in gone]) if hold else ()
        inputs = [each for each in inputs if each.source not in held]
        self._write(inputs, report, progress, Replacer(self._store, "sync", leaving), text_first=not wait)
        self._store.flush(force=bool(leaving))
        is_in_doubt = in_doubt(report)
        for source, here in leaving.items():
            removed = None if is_in_doubt(here) or here in held else documents.remove(source)
            if removed and removed.version:
                reason = None if here == source else f"Its folder has moved to {location}."
                report.removed.append(Entry(source, reason, removed.pages))
        if not hold:  # A watch may begin on an empty folder.
            warn_if_idle(report)
        return self._embed(self._finish(report), progress, wait)

    def add_pages(self, pages: Iterable[Page | Node]) -> Report:
        report = Report()
        with ExitStack() as cleanup:
            self._write(spool_pages(pages, cleanup), report, None)
        return self._embed(self._finish(report), None, wait=True)

    def add_vectors(
        self,
        source: str,
        vectors: Iterable[ArrayLike],
        texts: Sequence[str | None] | None,
        images: Sequence[Image.Image | bytes | None] | None,
        metadata: Mapping[str, object] | None,
    ) -> Report:
        report = Report()
        source = given_name(source) if isinstance(source, str) else source
        given = vectors_input(source, vectors, texts, images, self._model.settings())
        given.metadata = None if metadata is None else check_metadata(metadata)
        self._write([given], report, None)
        if report.failed:
            raise InputError(f"{given.source}: {report.failed[0].reason}")
        return self._finish(report)

    def import_archive(self, path: Path, progress: bool | OnProgress | None) -> Report:
        report = Report()
        with closing(Archive(path)) as archive, progress_callback(progress) as callback:
            if archive.settings:
                self._model.restore(archive.settings)
            tracker = Tracker(callback, archive.documents, archive.documents)
            self._pipeline(report, tracker, Replacer(self._store, "import"), False).run(archive.inputs())
            self._store.documents.removed.add_hashes(archive.removed)
        return self._finish(report)

    def copy(self, old: Store, settings: Settings, reuse: Reuse | None, progress: bool | OnProgress | None) -> Report:
        """Take in every document of another index. Without `reuse`, its pages are embedded again."""
        report = Report()
        self._model.restore(settings)
        records = [record for record in old.documents.all() if record.version]
        records.sort(key=lambda record: record.source)
        image_size = self._model.settings().image_size
        with progress_callback(progress) as callback:
            tracker = Tracker(callback, len(records), sum(record.pages for record in records))
            inputs = (stored_input(old, record, reuse, image_size) for record in records)
            self._pipeline(report, tracker, Replacer(self._store, "import"), False).run(inputs)
        self._store.documents.removed.add_hashes(old.documents.removed.hashes())
        copied = {record.source for record in records}
        for document in self._store.documents.visible():
            if document.source not in copied:
                note(report.warnings, document.source, "It is in the new index only. Delete it, if it should not be.")
        return self._embed(self._finish(report), progress, wait=True)

    def update_metadata(self, name: str, metadata: Mapping[str, object], merge: bool) -> Document:
        if not isinstance(metadata, Mapping):
            raise InputError(f"metadata must be a dictionary, not a {type(metadata).__name__}.")
        documents = self._store.documents
        record = documents.resolve(name)
        given = Relabelled(
            record.source,
            store=self._store,
            record=record,
            reuse=Reuse(None, 1),
            image_size=self._model.settings().image_size,
            changes=check_metadata(metadata),
            merge=merge,
        )
        report = Report()
        self._write([given], report, None, Replacer(self._store, "import"))
        if report.failed:
            raise InputError(f"{record.source}: {report.failed[0].reason}")
        self._finish(report)
        return documents.resolve(record.source).to_document()

    def delete(self, name: str) -> Document:
        record = self._store.documents.resolve(name, unfinished=True)
        if not record.content:  # The name has meant this unfinished document, and must not fall to another.
            self._store.documents.removed.add(record.source)
        self._store.documents.remove(record.source)
        self._store.flush()
        self._store.compact()
        return record.to_document()

    def optimize(self) -> None:
        documents = self._store.documents
        documents.clean_idle()
        self._store.originals.sweep(documents.hidden_versions)
        self._store.pages.ranges.drop_unused()
        self._maintain_codebooks(wait=True)
        self._store.compact()
        self._store.flush(force=True)

    def _write(
        self,
        inputs: Sequence[DocumentInput],
        report: Report,
        progress: bool | OnProgress | None,
        replacer: Replacer | None = None,
        text_first: bool = False,
    ) -> None:
        with progress_callback(progress) as callback:
            tracker = Tracker(callback, len(inputs), sum(each.weight for each in inputs))
            self._pipeline(report, tracker, replacer or Replacer(self._store, "add"), text_first).run(inputs)

    def _pipeline(self, report: Report, tracker: Tracker, replacer: Replacer, text_first: bool) -> Pipeline:
        stop = cancellation.get() or threading.Event()
        return Pipeline(
            self._store, self._model, self._codebooks, self._page_renderer, report, tracker, stop, replacer, text_first
        )

    def _embed(self, report: Report, progress: bool | OnProgress | None, wait: bool) -> Report:
        """Have the run's pending pages embedded. An earlier run may have left them, or had the same content."""
        queue = self._store.queue
        if not queue.count():
            return report
        if not wait:
            self._background.start()
            return report
        records = self._store.documents.get_many(entry.source for entry in report.added + report.unchanged)
        versions = [record.version for record in records.values() if record.version]
        ours = ALL_PAGES.of_versions(versions)
        if not versions or not queue.count(ours):
            return report
        queue.want(versions=versions)
        with progress_callback(progress) as callback:
            reasons = self._background.wait(ours, None, callback, cancellation.get()) or {}
        for source in sorted(reasons.keys() & records.keys()):
            note(report.failed, source, f"It can be found only by its text. {reasons[source]}")
        report.added = [entry for entry in report.added if entry.source not in reasons]
        report.unchanged = [entry for entry in report.unchanged if entry.source not in reasons]
        return report

    def _finish(self, report: Report) -> Report:
        self._maintain_codebooks(wait=False)
        if report.added or report.removed:
            self._store.compact()
        return report

    def _maintain_codebooks(self, wait: bool) -> None:
        self._codebooks.maintain(COMPRESSIONS[self._model.settings().compression], wait, cancellation.get())
