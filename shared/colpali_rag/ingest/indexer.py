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
from colpali_rag.ingest.archive import Archive
from colpali_rag.ingest.folders import FileOptions, departed, file_inputs, in_doubt
from colpali_rag.ingest.inputs import DocumentInput, vectors_input
from colpali_rag.ingest.moves import Moves
from colpali_rag.ingest.page_inputs import spool_pages
from colpali_rag.ingest.pipeline import ModelAndSettings, Pipeline
from colpali_rag.ingest.progress import Tracker, progress_callback, warn_if_idle
from colpali_rag.ingest.succession import Succession
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.quantization.upkeep import Codebooks
from colpali_rag.reading.nodes import Node
from colpali_rag.reading.sources import PathLike, Sources, discover, locate, source_name
from colpali_rag.store.store import Store
from colpali_rag.types import Document, Entry, OnProgress, Page, Report
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.names import given_name

# Set around a run that its caller may cancel.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Indexer:
    def __init__(self, store: Store, model: ModelAndSettings, codebooks: Codebooks) -> None:
        self._store = store
        self._model = model
        self._codebooks = codebooks

    def add(
        self, sources: Sources, name: str | None, options: FileOptions, progress: bool | OnProgress | None
    ) -> Report:
        report = Report()
        found = list(discover(sources, name, options.root))
        self._write(file_inputs(found, options, report), report, progress)
        warn_if_idle(report)
        return self._finish(report)

    def sync(
        self, folder: PathLike, options: FileOptions, allow_empty: bool, progress: bool | OnProgress | None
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
        self._write(inputs, report, progress, Succession(self._store, "sync", leaving))
        self._store.flush(force=bool(leaving))
        is_in_doubt = in_doubt(report)
        for source, here in leaving.items():
            removed = None if is_in_doubt(here) else documents.remove(source)
            if removed and removed.version:
                reason = None if here == source else f"Its folder has moved to {location}."
                report.removed.append(Entry(source, reason, removed.pages))
        warn_if_idle(report)
        return self._finish(report)

    def add_pages(self, pages: Iterable[Page | Node]) -> Report:
        report = Report()
        with ExitStack() as cleanup:
            self._write(spool_pages(pages, cleanup), report, None)
        return self._finish(report)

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
            self._pipeline(report, tracker, Succession(self._store, "import")).run(archive.inputs())
            self._store.documents.removed.add_hashes(archive.removed)
        return self._finish(report)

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
        if self._store.exclusive:  # On a server, an unsettled document may be another process's work in hand.
            for record in documents.unsettled():
                if documents.writers.acquire(record.source, wait=False):
                    try:
                        documents.clean(record.source)
                    finally:
                        documents.writers.release(record.source)
        self._store.pages.ranges.drop_unused()
        self._maintain_codebooks(wait=True)
        self._store.compact()
        self._store.flush(force=True)

    def _write(
        self,
        inputs: Sequence[DocumentInput],
        report: Report,
        progress: bool | OnProgress | None,
        succession: Succession | None = None,
    ) -> None:
        with progress_callback(progress) as callback:
            tracker = Tracker(callback, len(inputs), sum(each.weight for each in inputs))
            self._pipeline(report, tracker, succession or Succession(self._store, "add")).run(inputs)

    def _pipeline(self, report: Report, tracker: Tracker, succession: Succession) -> Pipeline:
        stop = cancellation.get() or threading.Event()
        return Pipeline(self._store, self._model, self._codebooks, report, tracker, stop, succession)

    def _finish(self, report: Report) -> Report:
        self._maintain_codebooks(wait=False)
        if report.added or report.removed:
            self._store.compact()
        return report

    def _maintain_codebooks(self, wait: bool) -> None:
        self._codebooks.maintain(COMPRESSIONS[self._model.settings().compression], wait, cancellation.get())
