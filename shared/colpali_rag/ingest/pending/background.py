"""All that one handle does to its pages after they are stored: embedding them, and with `ocr`, reading the scans."""

import threading
import time
from typing import Literal

from colpali_rag.ingest.context import IndexContext
from colpali_rag.ingest.pending.scans import OcrWorker, check_ocr
from colpali_rag.ingest.pending.worker import EmbeddingWorker, QueueWorker
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.types import Ocr, OnProgress, Progress

# For each worker that left pages undone, the reason by source.
Reasons = dict[QueueWorker, dict[str, str]]


class Background:
    """The workers of one handle. They run side by side, so that a scan's text does not wait for the model."""

    def __init__(self, index: IndexContext, ocr: Ocr | Literal[True] | None) -> None:
        self.embedding = EmbeddingWorker(index, index.store.queue)
        self._workers: list[QueueWorker] = [self.embedding]
        if ocr is not None:
            check_ocr(ocr, has_images=bool(index.settings.current().image_size))
            self._workers.insert(0, OcrWorker(index, ocr))

    def count(self, selection: Selection = ALL_PAGES) -> int:
        """The pages that wait for any of the workers."""
        waiting = self.embedding.queue.count(selection)
        return waiting + sum(worker.queue.count(selection.embedded()) for worker in self._workers[:-1])

    def failure(self) -> str | None:
        failures = (worker.queue.failure() for worker in self._workers if worker.queue.count())
        return " ".join(filter(None, failures)) or None

    def start(self) -> None:
        for worker in self._workers:
            if worker.queue.count():
                worker.start()

    def wait(
        self,
        selection: Selection = ALL_PAGES,
        timeout: float | None = None,
        callback: OnProgress | None = None,
        cancel: threading.Event | None = None,
    ) -> Reasons | None:
        """Returns None if the time ran out."""
        began = time.monotonic()
        if len(self._workers) > 1:
            self.embedding.start()
            callback = callback and self._as_one(selection, callback)

        outcomes = {}
        for worker in self._workers:
            left = None if timeout is None else max(timeout - (time.monotonic() - began), 0)
            outcomes[worker] = worker.wait(selection, left, callback, cancel)
        reasons = {worker: outcome for worker, outcome in outcomes.items() if outcome}
        return None if None in outcomes.values() and not reasons else reasons

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _as_one(self, selection: Selection, callback: OnProgress) -> OnProgress:
        """One bar for all the workers, on which each job that a page waits for is a step."""

        def steps_left() -> int:
            return sum(worker.queue.count(selection) for worker in self._workers)

        steps = max(steps_left(), 1)
        pages = self.count(selection)

        def report(_: Progress) -> None:
            callback(Progress("", 0, 0, max(pages - self.count(selection), 0), max(1 - steps_left() / steps, 0)))

        return report
