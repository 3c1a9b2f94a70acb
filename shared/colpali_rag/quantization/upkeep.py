"""Keep the codebook fit for the corpus, from stored vectors alone.

The store lists the live codebooks, newest first. A search asks each of them, and scores exactly any page
whose codes belong to none. So it is right at every step here, after a kill and with racing writers.
"""

import itertools
import logging
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from colpali_rag.quantization.codebook import Codebook
from colpali_rag.store.pages import COMPACT_EVERY
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store

logger = logging.getLogger(__name__)

TRAIN_AT = 256  # Exact search is quick below this many pages.
GROWTH = 4
_SAMPLE_PAGES = 1024
_TYPICAL_PAGES = 256
_BATCH = 16

T = TypeVar("T")


class Codebooks:
    """One handle's view of the live codebooks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.live: list[Codebook] = []

    def refresh(self) -> list[Codebook]:
        known = {book.generation: book for book in self.live}
        live = []
        for record in self._store.codebooks.state().live:
            if record.generation in known:
                live.append(known[record.generation])
                continue
            table = self._store.codebooks.load(record)
            if table is not None:
                live.append(Codebook.from_table(record.generation, table))
        self.live = live
        return live

    def maintain(self, codes_per_page: int, wait: bool, stop: threading.Event | None = None) -> None:
        """Train if that is due, and give every page the newest codes. After `stop`, the next call goes on."""
        store = self._store
        if not store.upkeep_lock.acquire(blocking=wait):
            return
        try:
            pages = store.pages.count()
            due = pages >= max(TRAIN_AT, GROWTH * store.codebooks.state().trained_on) or self._is_lost(wait)
            if (due or self._is_behind()) and store.codebooks.take_lease(force=wait or store.exclusive):
                try:
                    if due:
                        self._train(pages, stop)
                    self._recode(codes_per_page, stop)
                finally:
                    store.codebooks.release_lease()
        finally:
            store.upkeep_lock.release()

    def _is_lost(self, thorough: bool) -> bool:
        """The newest codebook is damaged. Only a `thorough` look finds that out once this handle has loaded it."""
        stored = self._store.codebooks
        newest = stored.state().live[:1]
        loaded = [book.generation for book in self.refresh()]
        if not newest or (newest[0].generation in loaded and not thorough):
            return False
        return stored.load(newest[0]) is None and stored.state().live[:1] == newest  # Or it was just retired.

    def _is_behind(self) -> bool:
        books = self.refresh()
        if len(books) != 1 or len(self._store.codebooks.state().live) > 1:
            return bool(books)
        return self._store.pages.count(ALL_PAGES.not_coded_by([books[0].generation])) > 0

    def _train(self, pages: int, stop: threading.Event | None) -> None:
        logger.info("Training the search codebook for %d pages.", pages)
        keys = self._store.pages.sample(_SAMPLE_PAGES)
        sample = (vectors for _, vectors in _until(stop, self._store.pages.vectors(keys)))
        typical = list(itertools.islice(sample, _TYPICAL_PAGES))
        if typical:
            book = Codebook.train(itertools.chain(typical, sample), typical)
            self._store.codebooks.add(book.generation, book.to_table(), trained_on=pages)

    def _recode(self, codes_per_page: int, stop: threading.Event | None) -> None:
        store = self._store
        books = self.refresh()
        if not books:
            return
        book = books[0]
        # Qdrant moves a page to update it. In the order of keys, every compaction would rewrite every segment.
        keys = store.pages.keys_as_written(ALL_PAGES.not_coded_by([book.generation]))
        moved = 0
        for start in _until(stop, range(0, len(keys), _BATCH)):
            pages = dict(store.pages.vectors(keys[start : start + _BATCH]))
            codes = {key: book.page_codes(vectors, codes_per_page) for key, vectors in pages.items()}
            store.pages.set_codes(codes, book.generation)
            moved += sum(map(len, pages.values()))
            if moved >= COMPACT_EVERY:
                moved = 0
                store.codebooks.take_lease(force=True)
                store.compact()
        store.codebooks.retire_all_but(book.generation)


def _until(stop: threading.Event | None, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if stop and stop.is_set():
            raise InterruptedError("Indexing was cancelled.")
        yield item
