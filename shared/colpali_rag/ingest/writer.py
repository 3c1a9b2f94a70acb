"""What every writer of pages needs: the index's model, the finishing of vectors, and upkeep between batches."""

import threading
from dataclasses import replace
from typing import Protocol

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import ReadError
from colpali_rag.ipc.worker import usable_cores
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.quantization.training import CHECK_EVERY, Codebooks
from colpali_rag.store.models import Settings, StoredPage
from colpali_rag.store.store import Store

_MAX_WORKERS = 16


class ModelAndSettings(Protocol):
    """What writing needs of the tie between an index and its model."""

    def settings(self) -> Settings: ...
    def page_encoder(self) -> BaseEncoder: ...
    def page_edge(self) -> int: ...
    def record(self, dim: int | None, assumed: Settings) -> None: ...
    def restore(self, theirs: Settings) -> None: ...


def render_workers() -> int:
    return min(max(usable_cores() - 2, 2), _MAX_WORKERS)


class Writer:
    """One run's."""

    def __init__(self, store: Store, model: ModelAndSettings, codebooks: Codebooks, stop: threading.Event) -> None:
        self._store = store
        self._model = model
        self._codebooks = codebooks
        self._stop = stop
        self.settings = model.settings()
        self._compression = COMPRESSIONS[self.settings.compression]
        self._uncompacted = 0

    def finish(self, page: StoredPage, fresh: bool) -> StoredPage:
        """Pool vectors that are `fresh` from the model, and give the page its codes."""
        if page.is_pending:
            return page
        vectors = pool(page.vectors, self._compression.pooling) if fresh else page.vectors
        self._model.settings().check_dim(vectors.shape[1], "These vectors have")
        most = self._store.limits.max_page_floats
        if vectors.size > most:
            raise ReadError(
                f"Page {page.number} has {vectors.size:,} numbers; the store takes {most:,}. Build the index "
                f"with dim={most // len(vectors)} or less, a lower resolution, or compression."
            )
        books = self._codebooks.live
        if not books:
            return replace(page, vectors=vectors)
        codes = books[0].page_codes(vectors, self._compression.codes)
        return replace(page, vectors=vectors, codes=codes, generation=books[0].generation)

    def before(self, pages: list[StoredPage]) -> None:
        dim = next((page.vectors.shape[1] for page in pages if not page.is_pending), None)
        self._model.record(dim, self.settings)

    def after(self, keys: list[str], pages: list[StoredPage]) -> None:
        written = zip(keys, pages, strict=True)
        self._codebooks.note_written((key, page.vectors) for key, page in written if not page.is_pending)
        self._uncompacted += sum(len(page.vectors) for page in pages)

    def keep_up(self) -> None:
        if self._store.pages.written_since_check >= CHECK_EVERY and not self._stop.is_set():
            self._codebooks.maintain(self._compression, wait=False, stop=self._stop)
        if self._uncompacted >= self._store.limits.compact_every:
            self._uncompacted = 0
            self._store.compact()
        self._store.flush()
