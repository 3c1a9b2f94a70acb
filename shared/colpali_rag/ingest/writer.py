"""What every writer of pages needs: the index's model, the finishing of vectors, and upkeep between batches."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from colpali_rag.encoders.base import BaseEncoder, ReducingEncoder
from colpali_rag.errors import ReadError
from colpali_rag.ingest.context import IndexContext
from colpali_rag.ipc.worker import usable_cores
from colpali_rag.quantization.pooling import COMPRESSIONS, pool, pool_batch
from colpali_rag.quantization.training import CHECK_EVERY
from colpali_rag.store.models import StoredPage
from colpali_rag.util.vectors import Vectors

_MAX_WORKERS = 16


def render_workers() -> int:
    return min(max(usable_cores() - 2, 2), _MAX_WORKERS)


class Writer:
    """The last steps of one run's pages: pooling and codes before each write, and compaction and training between."""

    def __init__(self, index: IndexContext, stop: threading.Event) -> None:
        self._store = index.store
        self._index = index
        self._stop = stop
        self.settings = index.settings.for_writing()
        self._compression = COMPRESSIONS[self.settings.compression]
        self._uncompacted = 0
        self._is_pooled_by_encoder = False

    def encode(self, encoder: BaseEncoder, pictures: Sequence[Any]) -> list[Vectors]:
        """Vectors for `finish`. A GPU pools them too; on a CPU, that is left to overlap with the next batch."""
        factor = self._compression.pooling
        if factor > 1 and isinstance(encoder, ReducingEncoder) and encoder.is_on_gpu:
            self._is_pooled_by_encoder = True
            return encoder.encode_reduced(pictures, partial(pool_batch, factor=factor))
        return encoder.encode_prepared(pictures)

    def finish(self, page: StoredPage, fresh: bool) -> StoredPage:
        """Pool vectors that are `fresh` from the model, and give the page its codes."""
        if page.is_pending:
            return page
        vectors = page.vectors
        if fresh and not self._is_pooled_by_encoder:
            vectors = pool(vectors, self._compression.pooling)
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
        codes = books[0].page_codes(vectors, self._compression.codes_for(len(vectors)))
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
