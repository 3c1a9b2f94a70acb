"""What every writer of pages needs: the index's model, the finishing of vectors, and upkeep between batches."""

import threading
from dataclasses import replace

from colpali_rag.errors import ReadError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ipc.worker import usable_cores
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.quantization.training import CHECK_EVERY
from colpali_rag.store.models import StoredPage

_MAX_WORKERS = 16


def render_workers() -> int:
    return min(max(usable_cores() - 2, 2), _MAX_WORKERS)


class Writer:
    """The last steps of one run's pages: pooling and codes before each write, and compaction and training between."""

    def __init__(self, index: IndexContext, stop: threading.Event) -> None:
        self._store = index.store
        self._index = index
        self._stop = stop
        self.settings = index.settings.current()
        self._compression = COMPRESSIONS[self.settings.compression]
        self._uncompacted = 0

    def finish(self, page: StoredPage, fresh: bool) -> StoredPage:
        """Pool vectors that are `fresh` from the model, and give the page its codes."""
        if page.is_pending:
            return page
        vectors = pool(page.vectors, self._compression.pooling) if fresh else page.vectors
        self._index.settings.current().check_dim(vectors.shape[1], "These vectors have")
        most = self._store.limits.max_page_floats
        if vectors.size > most:
            raise ReadError(
                f"Page {page.number} has {vectors.size:,} numbers; the store takes {most:,}. Build the index "
                f"with dim={most // len(vectors)} or less, a lower resolution, or compression."
            )

        books = self._index.codebooks.live
        if not books:
            return replace(page, vectors=vectors)
        codes = books[0].page_codes(vectors, self._compression.codes)
        return replace(page, vectors=vectors, codes=codes, generation=books[0].generation)

    def before(self, pages: list[StoredPage]) -> None:
        dim = next((page.vectors.shape[1] for page in pages if not page.is_pending), None)
        self._index.settings.record(dim, self.settings)

    def after(self, keys: list[str], pages: list[StoredPage]) -> None:
        written = zip(keys, pages, strict=True)
        self._index.codebooks.note_written((key, page.vectors) for key, page in written if not page.is_pending)
        self._uncompacted += sum(len(page.vectors) for page in pages)

    def keep_up(self) -> None:
        if self._store.pages.written_since_check >= CHECK_EVERY and not self._stop.is_set():
            self._index.codebooks.maintain(self._compression, wait=False, stop=self._stop)
        if self._uncompacted >= self._store.limits.compact_every:
            self._uncompacted = 0
            self._store.compact()
        self._store.flush()
