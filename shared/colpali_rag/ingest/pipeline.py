"""Plan, read, encode, compress and write at the same time.

The calling thread plans documents and hands their pages on in batches. Each stage is a pool of threads
that waits on the stage before it; heavy work happens in other processes or outside the GIL. Only a few
batches are under way at once, so memory stays flat.

A page is `Rendered` until it has vectors, and a `StoredPage` from then on. A run that takes the text first
loads no model, and writes pending pages for the `pending` package to finish.
"""

import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import InputError, ReadError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.image_policy import ImagePolicy
from colpali_rag.ingest.inputs.base import DocumentInput, digest
from colpali_rag.ingest.progress import Tracker, note
from colpali_rag.ingest.replacement import Replacement, Replacer
from colpali_rag.ingest.writer import Writer, render_workers
from colpali_rag.reading.render import Rendered, Renderer
from colpali_rag.store.models import DocumentRecord, PageKey, StoredPage
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.types import Entry, Report
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import given_name
from colpali_rag.util.vectors import NO_VECTORS

_MAX_OPEN_DOCUMENTS = 128
_BATCH_WITHOUT_MODEL = 8
_BATCH_OF_TEXT = 32


@dataclass(eq=False)
class _Document:
    """A document that the run has locked and not yet committed, with its progress."""

    input: DocumentInput
    cleanup: ExitStack
    record: DocumentRecord
    replacement: Replacement
    # This is set when the document is scheduled.
    image_policy: ImagePolicy = field(init=False)
    total: int = 0
    done: int = 0
    left_out: int = 0
    error: str | None = None
    # The dictionary serves as an ordered set.
    warnings: dict[str, None] = field(default_factory=dict)


@dataclass
class _Task:
    """One page to write. Each stage fills in more of it."""

    document: _Document
    number: int
    # This is the key of a stored page with the same content.
    copy_of: str | None
    rendered: Rendered | None = None
    page: StoredPage | None = None
    why_left_out: str | None = None


class Pipeline:
    """The bounded pipeline of one run, from inputs to committed documents. Use it once."""

    def __init__(
        self,
        index: IndexContext,
        *,
        report: Report,
        tracker: Tracker,
        stop: threading.Event,
        replacer: Replacer,
        text_first: bool,
    ) -> None:
        self._store = index.store
        self._documents = index.store.documents
        self._index = index
        self._report = report
        self._tracker = tracker
        self._stop = stop
        self._replacer = replacer
        self._text_first = text_first
        self._writing = Writer(index, stop)
        self._workers = render_workers()
        self._renderer = Renderer()
        self._readers = ThreadPoolExecutor(self._workers, "colpali-rag-render")
        self._encoders = ThreadPoolExecutor(1, "colpali-rag-encode")
        self._compressors = ThreadPoolExecutor(max(self._workers // 3, 1), "colpali-rag-compress")
        self._writer = ThreadPoolExecutor(1, "colpali-rag-write")
        self._encoder: BaseEncoder | None = None
        self._batch: list[Future[_Task]] = []
        # These are committed once `_batch` is written.
        self._ending: list[_Document] = []
        self._writes: deque[Future[None]] = deque()
        self._open: set[_Document] = set()
        self._to_clean: list[str] = []
        self._broken = False

    def run(self, inputs: Iterable[DocumentInput]) -> None:
        try:
            self._index.codebooks.refresh()
            for each in inputs:
                self._check_stop()
                self._plan(each)
            self._drain()
        except BaseException:
            # Pages already encoded are still written.
            self._stop.set()
            self._renderer.abort()
            raise
        finally:
            for stage in (self._readers, self._encoders, self._compressors, self._writer):
                stage.shutdown()
            self._renderer.close()
            for document in list(self._open):
                self._close(document)

        # Old versions go last: a file met later in the run may be a copy of one.
        self._store.flush(force=bool(self._to_clean))
        for source in self._to_clean:
            with self._documents.writers.holding(source):
                self._documents.clean(source)
        self._replacer.remove_aliases(self._report)

    # Planning, on the calling thread

    def _plan(self, given: DocumentInput) -> None:
        if self._replacer.mode != "copy":
            given.source = given_name(given.source)
        writers = self._documents.writers
        if not writers.acquire(given.source, wait=False):
            # Wait with no other source held, so that two runs cannot deadlock.
            self._drain()
            writers.acquire(given.source)

        blank = DocumentRecord(given.source)
        document = _Document(given, ExitStack(), blank, Replacement(blank, given.root))
        document.cleanup.callback(writers.release, given.source)
        self._open.add(document)
        try:
            record = self._new_record(document)
            if record:
                self._schedule(document, record)
                return
        except ReadError as error:
            note(self._report.failed, given.source, str(error))
            # On a server, what is unfinished may be another process's work in hand.
            if writers.cover_all_writers:
                self._documents.abandon(given.source)
        self._close(document)
        self._tracker.advance(given.source, given.weight, files=1)

    def _new_record(self, document: _Document) -> DocumentRecord | None:
        """What the document is to become, or None if it is that already."""
        given = document.input
        old = self._documents.get_held(given.source) or DocumentRecord(given.source)
        given.prepare(self._store)
        metadata = old.metadata if given.metadata is None else given.metadata
        whole = bool(old.version) and self._documents.is_whole(old)
        same_file = whole and given.stamp and given.stamp == old.stamp
        if same_file and given.version(str(old.content), metadata) == old.shown_version:
            content = str(old.content)
        else:
            content = given.open(document.cleanup)

        document.replacement = self._replacer.plan(given, old, content)
        metadata = document.replacement.previous.metadata if given.metadata is None else given.metadata
        version = given.version(content, metadata)
        current = replace(old, stamp=given.stamp, root=document.replacement.root, file=given.file_digest)
        if version != old.shown_version:
            current = replace(current, version=version, revision=None, copied_from=given.copied_from)
            if version == old.version:
                # The pages under that version have been relabelled since, so the new ones need other ids.
                current = replace(current, version=digest([version, old.revision])[:32], revision=version)
        if not whole or version != old.shown_version:
            return replace(current, content=content, metadata=metadata, hidden=[])

        current = replace(current, state="cleaning" if old.hidden else "settled")
        if current != old:
            self._documents.put(current)
        if old.hidden:
            self._to_clean.append(given.source)

        self._replacer.committed(given.source, document.replacement)
        self._report.unchanged.append(Entry(given.source, pages=old.pages))
        return None

    def _schedule(self, document: _Document, record: DocumentRecord) -> None:
        """Queue the pages that are not stored yet."""
        self._check_room(document, record)
        numbers, warnings = document.input.inspect(self._renderer)
        if any(other.record.content == record.content for other in list(self._open)):
            # This is a copy of a file that is still under way. Once that is written, its pages can be reused.
            self._drain()

        stored = list(self._store.pages.keys(ALL_PAGES.with_content(str(record.content))))
        written = {page.number for page in stored if (page.version, page.revision) == (record.version, record.revision)}
        copies = self._copies(document.input, stored)
        if self._embeds(document) and not copies.keys() >= set(numbers):
            self._load_model()

        document.image_policy = ImagePolicy(self._index, document.input, str(record.content), self._writing.settings)
        document.record = replace(record, pages=len(numbers))
        document.total = len(numbers)
        if document.replacement.reason and self._replacer.only_adds(document.input, document.replacement, numbers):
            document.replacement.reason = None

        moved = self._replacer.left_behind(document.input, document.replacement, stored)
        document.warnings = dict.fromkeys([*warnings, *document.replacement.warnings, *moved])
        self._documents.begin(record)
        batch_size = self._batch_size(document)
        for number in numbers:
            if number not in written and not document.error:
                self._batch.append(self._readers.submit(self._read, _Task(document, number, copies.get(number))))
                if len(self._batch) >= batch_size:
                    self._submit()

        self._ending.append(document)
        if not self._batch or len(self._open) > _MAX_OPEN_DOCUMENTS:
            self._submit()

    def _copies(self, given: DocumentInput, stored: list[PageKey]) -> dict[int, str]:
        """For each number, a page with the same content. An input that brings vectors beats one that has none."""
        pending = {page.number: page.key for page in stored if page.is_pending and given.needs_model}
        return pending | {page.number: page.key for page in stored if not page.is_pending}

    def _embeds(self, document: _Document) -> bool:
        return document.input.needs_model and not self._text_first

    def _batch_size(self, document: _Document) -> int:
        if self._encoder:
            return self._encoder.batch_size
        is_light = self._text_first and document.image_policy.for_text().edge is None
        return _BATCH_OF_TEXT if is_light else _BATCH_WITHOUT_MODEL

    def _check_room(self, document: _Document, record: DocumentRecord) -> None:
        own = [record.metadata, *document.input.page_metadata.values()]
        if self._replacer.mode == "copy" or not any(own):
            # An export from before the limit must import whole.
            return

        # The index learns of their keys only when their pages are written.
        under_way: list[Metadata] = []
        for other in list(self._open):
            if other.total:
                under_way += [other.record.metadata, *other.input.page_metadata.values()]

        try:
            self._store.pages.ranges.check_room(own + under_way)
        except InputError as error:
            raise ReadError(str(error)) from None

    def _load_model(self) -> BaseEncoder:
        if self._encoder is None:
            self._encoder = self._index.model.page_encoder()
        return self._encoder

    def _submit(self) -> None:
        self._check_stop()
        encoded = self._encoders.submit(self._encode, self._batch)
        compressed = self._compressors.submit(self._compress, encoded)
        self._writes.append(self._writer.submit(self._write, compressed, self._ending))
        # Enough batches ahead to keep every render worker busy.
        ahead = 3 + self._workers // max(len(self._batch), 1)
        self._batch = []
        self._ending = []
        while self._writes and (len(self._writes) > ahead or self._writes[0].done()):
            self._writes.popleft().result()

    def _drain(self) -> None:
        self._submit()
        while self._writes:
            self._writes.popleft().result()
        self._check_stop()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise InterruptedError("Indexing was cancelled.")

    # The stages

    def _read(self, task: _Task) -> _Task:
        document = task.document
        if document.error or self._stop.is_set():
            return task
        try:
            result: Rendered | StoredPage | str | None = self._store.pages.load(task.copy_of) if task.copy_of else None
            if result is None:
                image_policy = document.image_policy
                recipe = (
                    image_policy.for_model(self._load_model()) if self._embeds(document) else image_policy.for_text()
                )
                result = document.input.read(task.number, self._renderer, recipe)
            if isinstance(result, StoredPage):
                task.page = document.image_policy.adopt(result, self._renderer)
            elif isinstance(result, Rendered):
                task.rendered = result
            else:
                task.why_left_out = result
        except ReadError as error:
            document.error = document.error or str(error)
        return task

    def _encode(self, batch: list[Future[_Task]]) -> list[_Task]:
        tasks = [future.result() for future in batch]
        waiting = []
        for task in tasks:
            if task.rendered:
                waiting.append((task, task.rendered))
                task.document.warnings.update(dict.fromkeys(task.rendered.warnings))
            elif task.why_left_out:
                task.document.warnings[task.why_left_out] = None
                task.document.left_out += 1

        if waiting and not self._stop.is_set():
            pictures = [rendered.picture for _, rendered in waiting]
            results = [NO_VECTORS] * len(waiting)
            if not self._text_first:
                results = self._writing.encode(self._load_model(), pictures)
            for (task, rendered), vectors in zip(waiting, results, strict=True):
                task.page = task.document.image_policy.page(task.number, rendered, vectors)
        return tasks

    def _compress(self, encoded: Future[list[_Task]]) -> list[tuple[_Document, StoredPage]]:
        pages = []
        for task in encoded.result():
            if task.page is None or task.document.error:
                continue
            given = task.document.input
            try:
                page = self._writing.finish(task.page, fresh=task.rendered is not None)
            except ReadError as error:
                task.document.error = str(error)
                continue
            page = replace(
                page,
                metadata=given.page_metadata.get(task.number, {}),
                pixels=given.pixels_of(task.number) or page.pixels,
                ocr=page.ocr or given.transcript_of(task.number),
            )
            pages.append((task.document, page))
        return pages

    def _write(self, compressed: Future[list[tuple[_Document, StoredPage]]], ending: list[_Document]) -> None:
        if self._broken:
            # A document with a lost batch must not be committed.
            return
        self._broken = True
        pages = compressed.result()
        if pages:
            stored = [page for _, page in pages]
            self._writing.before(stored)
            self._writing.after(self._store.pages.write([(document.record, page) for document, page in pages]), stored)

        for document, _ in pages:
            document.done += 1
            self._tracker.advance(document.input.source, document.input.weight / document.total, pages=1)
        for document in ending:
            if not self._stop.is_set():
                self._commit(document)
        self._writing.keep_up()
        self._broken = False

    def _commit(self, document: _Document) -> None:
        source = document.input.source
        pages = document.total - document.left_out
        if pages and not document.error:
            try:
                document.image_policy.keep(self._store.originals)
            except ReadError as error:
                document.error = str(error)

        if document.error or not pages:
            note(self._report.failed, source, document.error or "The PDF is damaged: none of its pages can be read.")
            self._documents.abandon(source)
        else:
            if self._documents.commit(replace(document.record, pages=pages)):
                self._to_clean.append(source)
            self._replacer.committed(source, document.replacement)
            self._report.added.append(Entry(source, document.replacement.reason, pages))
            for warning in document.warnings:
                note(self._report.warnings, source, warning)

        self._close(document)
        unwritten = 1 - document.done / max(document.total, 1)
        self._tracker.advance(source, unwritten * document.input.weight, files=1)

    def _close(self, document: _Document) -> None:
        self._open.discard(document)
        document.cleanup.close()
