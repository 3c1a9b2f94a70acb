"""Read unread scans by OCR, in the background. Each page is stored as soon as it is read."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from typing import Literal

from colpali_rag.errors import InputError, NotFoundError, StoreError, needs_extra
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.pending.embedder import Failures
from colpali_rag.ingest.pending.worker import Pass, QueueWorker
from colpali_rag.store.models import PageKey
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.types import Ocr, Transcript

# Each page that is amended is written anew, and the old one takes room until a compaction.
_COMPACT_EVERY = 200


def check_ocr(ocr: object, has_images: bool) -> None:
    if not (ocr is True or (isinstance(ocr, Ocr) and not isinstance(ocr, type))):
        raise InputError(f"ocr must be True, or an object with read(image) -> list[Word], not a {type(ocr).__name__}.")
    if not has_images:
        raise InputError(
            "OCR reads the pages' images, and with image_size=None the index keeps none. Omit one of them."
        )
    if ocr is True:
        with needs_extra("ocr"):
            for name in ("rapidocr", "onnxruntime"):
                # They take a second to import, which opening an index should not.
                if importlib.util.find_spec(name) is None:
                    raise ModuleNotFoundError(name=name)


class OcrWorker(QueueWorker):
    """The worker that gives scans their text."""

    job = "OCR"
    verb = "read by OCR"
    consequence = "OCR has stopped, and the scans that are left cannot be found by their text."
    thread_name = "colpali-rag-ocr"

    def __init__(self, index: IndexContext, ocr: Literal[True] | Ocr) -> None:
        super().__init__(index, index.store.ocr_queue)
        self._engine: Callable[[], Ocr] = functools.cache(_built_in) if ocr is True else lambda: ocr

    def _new_pass(self, failures: Failures) -> Pass:
        return _ScanReader(self._store, self._engine, self._stop, failures)


def _built_in() -> Ocr:
    from colpali_rag.reading.ocr.rapid import RapidOcr

    return RapidOcr()


class _ScanReader:
    """One pass over the queue of unread scans."""

    def __init__(self, store: Store, engine: Callable[[], Ocr], stop: threading.Event, failures: Failures) -> None:
        self._store = store
        self._engine = engine
        self._stop = stop
        self._failures = failures
        self.has_model = False
        self.written = 0

    def run(self) -> None:
        store = self._store
        engine = self._engine()
        self.has_model = True
        version = None
        while not self._stop.is_set() and (pages := store.ocr_queue.next(self._failures.rest(ALL_PAGES), 1, version)):
            (page,) = pages
            version = page.version
            transcript = store.pages.transcript(page.content, page.number) or self._read(page, engine)
            if transcript and not self._stop.is_set():
                self._write(page, transcript)

    def abort(self) -> None:
        """An engine cannot be interrupted."""

    def _read(self, page: PageKey, engine: Ocr) -> Transcript | None:
        from colpali_rag.reading.ocr.transcribe import transcribe

        try:
            found = self._store.pages.get([page.key])
            return transcribe(found[0].page, engine) if found else None
        except Exception as error:
            # A user's engine may raise anything, and one page must not hold up the rest.
            record = self._store.documents.get(page.source)
            if record and record.version == page.version:
                kind = "" if isinstance(error, NotFoundError | StoreError) else f"{type(error).__name__}: "
                self._failures.note(page, f"Page {page.number}: {kind}{error}")
            return None

    def _write(self, page: PageKey, transcript: Transcript) -> None:
        store = self._store
        with store.documents.writers.holding(page.source):
            store.pages.set_transcript(page.key, transcript)
        if not self.written:
            store.ocr_queue.note_failure(None)

        self.written += 1
        store.flush()
        if self.written % _COMPACT_EVERY == 0:
            store.compact()
