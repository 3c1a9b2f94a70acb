"""Every way of changing an index, from the user's arguments to the report."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.ingest.inputs.pages import spool_pages
from colpali_rag.ingest.inputs.vectors import vectors_input
from colpali_rag.ingest.pending.background import Background
from colpali_rag.ingest.pipeline import Pipeline
from colpali_rag.ingest.progress import Tracker, note, progress_callback, warn_if_idle
from colpali_rag.ingest.replacement import Replacer
from colpali_rag.ingest.sync.moves import Moves
from colpali_rag.ingest.sync.plan import FileOptions, Hold, departed, file_inputs, in_doubt
from colpali_rag.reading.nodes import Node
from colpali_rag.reading.sources import PathLike, Sources, discover, locate, source_name
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.types import Entry, OnProgress, Page, Report
from colpali_rag.util.metadata import check_metadata
from colpali_rag.util.names import given_name
from colpali_rag.util.parallel import single_threaded_blas
from colpali_rag.util.spans import span

# Set around a run that its caller may cancel.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


class Indexer:
    """The entry point of each way of adding to an index. It runs the pipeline, and the upkeep after it."""

    def __init__(self, index: IndexContext, background: Background) -> None:
        self._background = background
        self._store = index.store
        self.index = index

    def add(
        self, sources: Sources, name: str | None, options: FileOptions, progress: bool | OnProgress | None, wait: bool
    ) -> Report:
        report = Report()
        found = list(discover(sources, name, options.root))
        self.write(file_inputs(found, options, report), report, progress, text_first=not wait)
        warn_if_idle(report)
        return self.embed(self.finish(report), progress, wait)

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
        moved = moves.from_other_paths()
        leaving |= {record.source: here for record, here in moved}
        held = hold(found, [record.source for record in gone]) if hold else ()
        inputs = [each for each in inputs if each.source not in held]
        replacer = Replacer(self._store, "sync", [*gone, *(record for record, _ in moved)])
        self.write(inputs, report, progress, replacer=replacer, text_first=not wait)
        self._store.flush(force=bool(leaving))

        is_in_doubt = in_doubt(report)
        for source, here in leaving.items():
            stays = is_in_doubt(here) or (here in held and source not in replacer.renamed)
            removed = None if stays else documents.remove(source)
            if removed and removed.version:
                reason = None if here == source else f"Its folder has moved to {location}."
                report.removed.append(Entry(source, reason, removed.pages))

        # A watch may begin on an empty folder.
        if not hold:
            warn_if_idle(report)
        return self.embed(self.finish(report), progress, wait)

    def add_pages(self, pages: Iterable[Page | Node], progress: bool | OnProgress | None) -> Report:
        report = Report()
        with ExitStack() as cleanup:
            self.write(spool_pages(pages, cleanup), report, progress)
        return self.embed(self.finish(report), None, wait=True)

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
        given = vectors_input(source, vectors, texts, images, self.index.settings.for_writing(are_vectors_given=True))
        given.metadata = None if metadata is None else check_metadata(metadata)
        with single_threaded_blas():
            self.write([given], report)
        if report.failed:
            raise InputError(f"{given.source}: {report.failed[0].reason}")
        return self.embed(self.finish(report), None, wait=True)

    def optimize(self) -> None:
        self._store.documents.clean_idle()
        self._store.sweep()
        self._store.pages.ranges.drop_unused()
        self.index.codebooks.maintain(self.index.compression(), wait=True, stop=cancellation.get())
        self._store.compact()
        self._store.flush(force=True)

    def write(
        self,
        inputs: Iterable[DocumentInput],
        report: Report,
        progress: bool | OnProgress | None = None,
        *,
        replacer: Replacer | None = None,
        text_first: bool = False,
        totals: tuple[int, int] | None = None,
    ) -> None:
        """Run the pipeline. With `totals`, their number and their weight, the inputs are made one at a time."""
        if totals is None:
            inputs = list(inputs)
            totals = len(inputs), sum(each.weight for each in inputs)
        attributes = {"colpali_rag.documents": totals[0]}
        with span("index", None, attributes) as current, progress_callback(progress) as callback:
            Pipeline(
                self.index,
                report=report,
                tracker=Tracker(callback, *totals),
                stop=cancellation.get() or threading.Event(),
                replacer=replacer or Replacer(self._store, "add"),
                text_first=text_first,
            ).run(inputs)
            current.set_attribute("colpali_rag.pages_added", sum(entry.pages or 0 for entry in report.added))
            current.set_attribute("colpali_rag.documents_failed", len(report.failed))

    def embed(self, report: Report, progress: bool | OnProgress | None, wait: bool) -> Report:
        """Have the run's pending pages embedded, and its scans read. An earlier run may have left them."""
        background = self._background
        if not background.count():
            return report
        if not wait:
            background.start()
            return report

        records = self._store.documents.get_many(entry.source for entry in report.added + report.unchanged)
        versions = [record.version for record in records.values() if record.version]
        ours = ALL_PAGES.of_versions(versions)
        if not versions or not background.count(ours):
            return report

        self._store.queue.want(versions=versions)
        with progress_callback(progress) as callback:
            undone = background.wait(ours, None, callback, cancellation.get()) or {}
        reasons = undone.pop(background.embedding, {})
        for unread in undone.values():
            for source in sorted(unread.keys() & records.keys()):
                note(report.warnings, source, f"OCR failed, so it cannot be found by its text. {unread[source]}")
        for source in sorted(reasons.keys() & records.keys()):
            note(report.failed, source, f"It can be found only by its text. {reasons[source]}")

        report.added = [entry for entry in report.added if entry.source not in reasons]
        report.unchanged = [entry for entry in report.unchanged if entry.source not in reasons]
        return report

    def finish(self, report: Report) -> Report:
        self.index.codebooks.maintain(self.index.compression(), wait=False, stop=cancellation.get())
        if report.added or report.removed:
            self._store.compact()
        return report
