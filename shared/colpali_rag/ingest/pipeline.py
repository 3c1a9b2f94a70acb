"""Plan, render, encode, compress and write at the same time.

The calling thread plans documents and hands their pages on in batches. Each stage is a pool of threads
that waits on the stage before it; heavy work happens in other processes or outside the GIL. Only a few
batches are under way at once, so memory stays flat.
"""

import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import InputError, ReadError
from colpali_rag.index.model import Binding
from colpali_rag.ingest.feeds import Feed, version_of
from colpali_rag.ingest.progress import note
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.quantization.upkeep import COMPACT_EVERY, Codebooks
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE, Recipe, Rendered, Renderer
from colpali_rag.store.backends.base import Sparse
from colpali_rag.store.catalog import Catalog, StoredPage
from colpali_rag.store.records import DocumentRecord
from colpali_rag.types import Entry, OnProgress, Progress, Report
from colpali_rag.util.processes import usable_cores
from colpali_rag.util.vectors import MAX_FLOATS

_MAX_WORKERS = 16
_MAX_OPEN_DOCUMENTS = 128


@dataclass(eq=False)
class _Document:
    feed: Feed
    cleanup: ExitStack
    record: DocumentRecord
    total: int = 0
    done: int = 0
    left_out: int = 0
    error: str | None = None
    warnings: dict[str, None] = field(default_factory=dict)


_Fetched = Rendered | StoredPage | str | None
_Ready = tuple[_Document, StoredPage, Sparse | None]


class Pipeline:
    """One run. Use it once."""

    def __init__(
        self,
        catalog: Catalog,
        binding: Binding,
        codebooks: Codebooks,
        report: Report,
        progress: OnProgress | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self._catalog, self._binding, self._codebooks = catalog, binding, codebooks
        self._report, self._on_progress, self._stop = report, progress, stop or threading.Event()
        self._settings = {
            "compression": binding.setting("compression", "none"),
            "image_size": binding.setting("image_size", DEFAULT_IMAGE_SIZE),
            "resolution": None,
        }
        self._compression = COMPRESSIONS[self._settings["compression"]]
        self._workers = min(max(usable_cores() - 2, 2), _MAX_WORKERS)
        self._renderer = Renderer()
        self._fetchers = ThreadPoolExecutor(self._workers, "colpali-rag-render")
        self._encoders = ThreadPoolExecutor(1, "colpali-rag-encode")
        self._compressors = ThreadPoolExecutor(max(self._workers // 3, 1), "colpali-rag-compress")
        self._writer = ThreadPoolExecutor(1, "colpali-rag-write")
        self._encoder: BaseEncoder | None = None
        self._recipe = Recipe(0)
        self._batch: list[tuple[_Document, int, Future[_Fetched]]] = []
        self._ending: list[_Document] = []  # Committed once `_batch` is written.
        self._writes: deque[Future[None]] = deque()
        self._open: set[_Document] = set()
        self._to_clean: list[str] = []
        self._progress = Progress("", 0, 0, 0, 0.0)
        self._progress_lock = threading.Lock()
        self._weight, self._uncompacted = 1, 0
        self._broken = False

    def run(self, feeds: Iterable[Feed], files: int = 1, weight: int = 1) -> None:
        self._progress, self._weight = replace(self._progress, files_total=files), max(weight, 1)
        try:
            books = self._codebooks.refresh()
            self._book = books[0] if books else None
            for feed in feeds:
                self._check_stop()
                self._plan(feed)
            self._drain()
        except BaseException:
            self._stop.set()  # Pages already encoded are still written.
            self._renderer.abort()
            raise
        finally:
            for stage in (self._fetchers, self._encoders, self._compressors, self._writer):
                stage.shutdown()
            self._renderer.close()
            for document in list(self._open):
                self._close(document)
        # Old versions go last: a file met later in the run may be a copy of one.
        self._catalog.flush(force=bool(self._to_clean))
        for source in self._to_clean:
            with self._catalog.writing(source):
                self._catalog.clean(source)

    # Planning, on the calling thread

    def _plan(self, feed: Feed) -> None:
        if not self._catalog.acquire(feed.source, wait=False):
            self._drain()  # Wait with no other source held, so that two runs cannot deadlock.
            self._catalog.acquire(feed.source)
        document = _Document(feed, ExitStack(), DocumentRecord(feed.source))
        document.cleanup.callback(self._catalog.release, feed.source)
        self._open.add(document)
        try:
            if self._schedule(document):
                self._ending.append(document)
                if not self._batch or len(self._open) > _MAX_OPEN_DOCUMENTS:
                    self._submit()
                return
        except ReadError as error:
            note(self._report.failed, feed.source, str(error))
        self._close(document)
        self._advance(document, 1.0, files=1)

    def _schedule(self, document: _Document) -> bool:
        """Queue the pages that are not stored yet. False if the document is unchanged."""
        feed, catalog = document.feed, self._catalog
        old = catalog.records.document(feed.source) or DocumentRecord(feed.source)
        metadata = old.metadata if feed.metadata is None else feed.metadata
        whole = bool(old.version) and catalog.is_whole(old)
        same_file = whole and feed.stamp and feed.stamp == old.stamp
        known = same_file and version_of(feed, str(old.content), metadata) == old.version
        content = str(old.content) if known else feed.open(document.cleanup)
        version = version_of(feed, content, metadata)
        if whole and version == old.version:
            current = replace(old, stamp=feed.stamp, root=feed.root, state="cleaning" if old.hidden else "settled")
            if current != old:
                catalog.records.put_document(current)
            if old.hidden:
                self._to_clean.append(feed.source)
            self._report.unchanged.append(Entry(feed.source, pages=old.pages))
            return False
        numbers, warnings = feed.inspect(self._renderer)
        if any(other.record.content == content for other in list(self._open)):
            self._drain()  # A copy of a file still under way, whose pages can then be reused.
        stored = {
            (point.payload["number"], point.payload["version"] == version): point.id
            for point in catalog.pages_with("content", content)
        }
        if feed.needs_model and any((n, True) not in stored and (n, False) not in stored for n in numbers):
            self._load_model()
        document.record = DocumentRecord(
            feed.source, version, content=content, metadata=metadata, stamp=feed.stamp, root=feed.root
        )
        document.total, document.warnings = len(numbers), dict.fromkeys(warnings)
        catalog.begin(document.record)
        for number in numbers:
            if (number, True) in stored or document.error:
                continue
            fetched = self._fetchers.submit(self._fetch, document, number, stored.get((number, False)))
            self._batch.append((document, number, fetched))
            if len(self._batch) >= (self._encoder.batch_size if self._encoder else 8):
                self._submit()
        return True

    def _load_model(self) -> BaseEncoder:
        if self._encoder is None:
            encoder, size = self._binding.encoder(), self._settings["image_size"]
            self._recipe = Recipe(max(size or 0, encoder.page_edge), size, encoder.prepare)
            self._encoder = encoder
        return self._encoder

    def _submit(self) -> None:
        self._check_stop()
        batch, ending, self._batch, self._ending = self._batch, self._ending, [], []
        encoded = self._encoders.submit(self._encode, batch)
        compressed = self._compressors.submit(self._compress, encoded)
        self._writes.append(self._writer.submit(self._write, compressed, ending))
        # Enough batches ahead to keep every render worker busy.
        ahead = 3 + self._workers // max(len(batch), 1)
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

    def _fetch(self, document: _Document, number: int, copy_of: str | None) -> _Fetched:
        if document.error or self._stop.is_set():
            return None
        if copy_of and (page := self._catalog.load(copy_of)):
            return page
        if document.feed.needs_model:
            self._load_model()
        try:
            return document.feed.fetch(number, self._renderer, self._recipe)
        except ReadError as error:
            document.error = document.error or str(error)
            return None

    def _encode(self, batch: list[tuple[_Document, int, Future[_Fetched]]]) -> list[tuple[_Document, StoredPage, bool]]:
        """Returns each page, and whether its vectors are new from the model."""
        pages, rendered = [], []
        for document, number, future in batch:
            fetched = future.result()
            if isinstance(fetched, Rendered):
                rendered.append((document, number, fetched))
                document.warnings.update(dict.fromkeys(fetched.warnings))
            elif isinstance(fetched, StoredPage):
                pages.append((document, fetched, False))
            elif fetched:
                document.warnings[fetched] = None
                document.left_out += 1
        if rendered and not self._stop.is_set():
            results = self._load_model().encode_prepared([page.picture for *_, page in rendered])
            for (document, number, page), vectors in zip(rendered, results, strict=True):
                pages.append((document, StoredPage(number, vectors, page.label, page.text, page.jpeg, page.size), True))
        return pages

    def _compress(self, encoded: Future[list[tuple[_Document, StoredPage, bool]]]) -> list[_Ready]:
        ready = []
        for document, page, new in encoded.result():
            vectors = pool(page.vectors, self._compression.pooling) if new else page.vectors
            self._binding.check_dim(vectors.shape[1], "These vectors have")
            if vectors.size > MAX_FLOATS:
                raise InputError(
                    f"Page {page.number} of {document.feed.source} has {vectors.size:,} numbers; Qdrant takes "
                    f"{MAX_FLOATS:,}. Lower the resolution, or use compression."
                )
            page = replace(page, vectors=vectors, metadata=document.feed.page_metadata.get(page.number, {}))
            ready.append(
                (
                    document,
                    page,
                    self._book.page_codes(vectors, self._compression.codes) if self._book else None,
                )
            )
        return ready

    def _write(self, compressed: Future[list[_Ready]], ending: list[_Document]) -> None:
        if self._broken:  # A document with a lost batch must not be committed.
            return
        self._broken = True
        if ready := compressed.result():
            self._binding.record(ready[0][1].vectors.shape[1], self._compression.eight_bit, self._settings)
            pages = [(document.record, page, codes) for document, page, codes in ready]
            self._catalog.write(pages, self._book.generation if self._book else 0)
            for document, *_ in ready:
                document.done += 1
                self._advance(document, 1 / document.total, pages=1)
            self._uncompacted += sum(len(page.vectors) for _, page, _ in ready)
        for document in ending:
            if not self._stop.is_set():
                self._commit(document)
        if self._uncompacted >= COMPACT_EVERY:
            self._uncompacted = 0
            self._catalog.backend.optimize()
        self._catalog.flush()
        self._broken = False

    def _commit(self, document: _Document) -> None:
        source, pages = document.feed.source, document.total - document.left_out
        if document.error or not pages:
            note(
                self._report.failed,
                source,
                document.error or "The PDF is damaged: none of its pages can be read.",
            )
        else:
            if self._catalog.commit(replace(document.record, pages=pages)):
                self._to_clean.append(source)
            self._report.added.append(Entry(source, pages=pages))
            for warning in document.warnings:
                note(self._report.warnings, source, warning)
        self._close(document)
        self._advance(document, 1 - document.done / max(document.total, 1), files=1)

    def _close(self, document: _Document) -> None:
        self._open.discard(document)
        document.cleanup.close()

    def _advance(self, document: _Document, share: float, files: int = 0, pages: int = 0) -> None:
        if self._on_progress:
            with self._progress_lock:
                now = self._progress
                self._progress = Progress(
                    document.feed.source,
                    now.files_done + files,
                    now.files_total,
                    now.pages_done + pages,
                    min(now.fraction + share * document.feed.weight / self._weight, 1.0),
                )
                self._on_progress(self._progress)
