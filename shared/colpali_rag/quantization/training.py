"""Keep the codebook fit for the corpus, and measure that it is, from stored vectors alone.

The store lists the live codebooks, newest first. A search asks each of them, and scores exactly any page
whose codes belong to none. So it is right at every step here, after a kill and with racing writers.
"""

import logging
import statistics
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from colpali_rag.quantization.codebook import Codebook, outline_each
from colpali_rag.quantization.pooling import Compression
from colpali_rag.quantization.recall import RecallTest, make_queries, mean_quantization_error, sample_pages
from colpali_rag.quantization.vector_cache import VectorCache
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.util.parallel import in_parallel
from colpali_rag.util.vectors import Sparse, Vectors

logger = logging.getLogger(__name__)

# Exact search is quick below this many pages.
TRAIN_AT = 256
# Until its sample is full, a codebook is outgrown at this many times its pages.
GROWTH = 4
# This many pages are written between looks at what is due.
CHECK_EVERY = 128
_SAMPLE_PAGES = 1024
_BATCH = 16
_LEAST_AGREEMENT = 0.95
# The test queries' quantization error may grow this much over a fresh codebook's.
_MOST_DRIFT = 1.3
# The last rules nothing out.
_MARGIN_FACTORS = (1, 2, 4, 16, 1024)

T = TypeVar("T")


class _Due(NamedTuple):
    """What an index of so many embedded pages needs now."""

    pages: int
    train: bool
    measure: bool


class Codebooks:
    """One handle's view of the live codebooks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache = VectorCache()
        self._is_young = True
        self.live: list[Codebook] = []

    def note_written(self, pages: Iterable[tuple[str, Vectors]]) -> None:
        if self._is_young:
            self._cache.keep(pages)

    def close(self) -> None:
        self._cache.clear()

    def refresh(self) -> list[Codebook]:
        known = {book.generation: book for book in self.live}
        state = self._store.codebooks.state()
        live = []
        for record in state.live:
            book = known.get(record.generation)
            if book is None:
                table = self._store.codebooks.load(record)
                book = None if table is None else Codebook.from_table(record.generation, table)
            if book:
                is_current = (book.margin_factor, book.vectors_a_page) == (state.margin_factor, state.vectors_a_page)
                if not is_current:
                    book = replace(book, margin_factor=state.margin_factor, vectors_a_page=state.vectors_a_page)
                live.append(book)

        self._is_young = state.trained_on < _SAMPLE_PAGES
        self.live = live
        return live

    def maintain(self, compression: Compression, wait: bool, stop: threading.Event | None = None) -> None:
        """Train, recode and measure, as each is due. After `stop`, the next call goes on."""
        lease = self._store.training_lease
        with lease.locked(wait) as is_locked:
            if not is_locked:
                return
            due = self._due(thorough=wait)
            if due.train or due.measure or self._is_behind():
                # The lease only spares several writers the same work. Results do not depend on it.
                with lease.leased() as is_ours:
                    if is_ours or wait:
                        self._work(compression, due, stop)
            if not self._is_young:
                self._cache.clear()

    def _due(self, thorough: bool) -> _Due:
        store = self._store
        fresh = store.pages.written_since_check
        store.pages.written_since_check = 0
        written = store.codebooks.count_written(fresh)
        pages = store.pages.count(ALL_PAGES.embedded())
        state = store.codebooks.state()
        outgrown = state.trained_on < _SAMPLE_PAGES and pages >= max(TRAIN_AT, GROWTH * state.trained_on)
        train = outgrown or self._is_lost(thorough)

        # A round is as many pages as were last measured, so measuring costs a fixed share of writing.
        length = max(state.measured_on, TRAIN_AT)
        rounds = written // length
        if state.live and not train and rounds > (written - fresh) // length:
            train = self._has_drifted(state.quantization_error)
        is_unmeasured = state.agreement is None or (thorough and state.vectors_a_page is None)
        return _Due(pages, train, measure=bool(state.live) and (is_unmeasured or rounds >= GROWTH - 1))

    def _work(self, compression: Compression, due: _Due, stop: threading.Event | None) -> None:
        pages, train, measure = due
        if not train:
            self._recode(compression, {}, stop)
        if not (pages and (train or measure)):
            return

        sample = sample_pages(self._store.pages)
        vectors_a_page = statistics.fmean([len(page) for page in sample] or [0])
        queries = list(make_queries(sample))
        test = RecallTest(self._store.pages, pages, _until(stop, queries), compression.candidates)
        quantization_error = self._store.codebooks.state().quantization_error
        if train or test.agreement(self.refresh()) < _LEAST_AGREEMENT:
            self._recode(compression, self._train(pages, compression.is_large(vectors_a_page), stop), stop)
            quantization_error = None

        books = [replace(book, vectors_a_page=vectors_a_page) for book in self.refresh()]
        if not books:
            return
        for margin_factor in _MARGIN_FACTORS:
            agreement = test.agreement([replace(book, margin_factor=margin_factor) for book in books])
            if agreement >= _LEAST_AGREEMENT:
                break

        quantization_error = quantization_error or mean_quantization_error(queries, books[0])
        self._store.codebooks.note_fitness(pages, agreement, margin_factor, quantization_error, vectors_a_page)
        self.refresh()

    def _has_drifted(self, fresh_error: float | None) -> bool:
        """Queries made from today's pages lie far from every centroid. This needs no exact search."""
        books = self.refresh()
        if not books or not fresh_error:
            return False
        queries = make_queries(sample_pages(self._store.pages))
        return mean_quantization_error(queries, books[0]) > _MOST_DRIFT * fresh_error

    def _is_lost(self, thorough: bool) -> bool:
        """The newest codebook is damaged. Only a `thorough` look finds that out once this handle has loaded it."""
        stored = self._store.codebooks
        newest = stored.state().live[:1]
        loaded = [book.generation for book in self.refresh()]
        if not newest or (newest[0].generation in loaded and not thorough):
            return False
        # The second look tells a damaged codebook from one that was just retired.
        return stored.load(newest[0]) is None and stored.state().live[:1] == newest

    def _is_behind(self) -> bool:
        books = self.refresh()
        if len(books) != 1 or len(self._store.codebooks.state().live) > 1:
            return bool(books)
        return self._store.pages.count(ALL_PAGES.not_coded_by([books[0].generation])) > 0

    def _train(self, pages: int, are_large: bool, stop: threading.Event | None) -> dict[str, Vectors]:
        """Returns the outlines of the sample, which recoding needs too."""
        logger.info("Training the search codebook for %d pages.", pages)
        keys = self._store.pages.sample(_SAMPLE_PAGES)
        outlines: dict[str, Vectors] = {}
        for batch in self._batches(keys, stop):
            outlines.update(zip(batch, outline_each(batch.values()), strict=True))
        if outlines:
            book = Codebook.train(list(outlines.values()), pages, are_large)
            self._store.codebooks.add(book.generation, book.to_table(), trained_on=pages)
        return outlines

    def _recode(self, compression: Compression, outlines: dict[str, Vectors], stop: threading.Event | None) -> None:
        store = self._store
        books = self.refresh()
        if not books:
            return

        book = books[0]
        # Qdrant moves a page to update it. In the order of keys, every compaction would rewrite every segment.
        keys = store.pages.keys_as_written(ALL_PAGES.not_coded_by([book.generation]))

        def codes_of(page: tuple[str, Vectors]) -> tuple[str, Sparse]:
            key, vectors = page
            return key, book.page_codes(vectors, compression.codes_for(len(vectors)), outlines.get(key))

        moved = 0
        for pages in self._batches(keys, stop):
            store.pages.set_codes(dict(in_parallel(codes_of, pages.items())), book.generation)
            moved += sum(map(len, pages.values()))
            if moved >= store.limits.compact_every:
                moved = 0
                store.compact()
        store.codebooks.retire_all_but(book.generation)

    def _batches(self, keys: list[str], stop: threading.Event | None) -> Iterator[dict[str, Vectors]]:
        for start in _until(stop, range(0, len(keys), _BATCH)):
            yield dict(self._vectors(keys[start : start + _BATCH]))

    def _vectors(self, keys: list[str]) -> Iterator[tuple[str, Vectors]]:
        others = []
        for key in keys:
            vectors = self._cache.get(key)
            if vectors is None:
                others.append(key)
            else:
                yield key, vectors
        yield from self._store.pages.vectors(others)


def _until(stop: threading.Event | None, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        if stop and stop.is_set():
            raise InterruptedError("Indexing was cancelled.")
        yield item
