"""Rank pages for one encoded query, as the index stood at one moment."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.training import Codebooks
from colpali_rag.search.caps import Rank, capped_ranking, within_cap
from colpali_rag.search.fusion import fuse
from colpali_rag.search.pending import merge
from colpali_rag.search.visual import Scale, exact_search, fast_search
from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.store.store import Store
from colpali_rag.text.cleanup import lacks_text
from colpali_rag.types import SearchOptions
from colpali_rag.util.vectors import Vectors

_HYBRID_DEPTH = 30
_ATTEMPTS = 50
# After this many, a search stops waiting for a pause in the changes to a document's metadata.
_RELABELLED_ATTEMPTS = 8
_ROOMY_DEPTH = 2**16  # An engine sets memory aside for a limit, so a larger one is cut to the number of pages.


@dataclass(frozen=True)
class Request:
    """One query, ready to be ranked. It lacks `vectors` while no page has any, and `text` unless it is words."""

    options: SearchOptions
    selection: Selection
    # These pass `where`, as a hit's neighbours must. They need not print the phrase of `contains`.
    scope: Selection
    scale: Scale
    # How many of the selected pages have no vectors yet.
    pending: int
    vectors: Vectors | None = None
    text: str | None = None


class Ranker:
    """The ranking of one request, which is repeated if a writer disturbed it."""

    def __init__(self, store: Store, codebooks: Codebooks) -> None:
        self._pages = store.pages
        self._documents = store.documents
        self._codebooks = codebooks

    def search(self, request: Request) -> list[RetrievedPage]:
        """Rank, then check what was assumed: the codebooks, and which versions are visible."""
        hidden: dict[str, str] = {}  # Each version, with its source.
        books = self._codebooks.live or self._codebooks.refresh()
        for attempt in range(_ATTEMPTS):
            started = time.time()
            ranked = self._rank(replace(request, selection=request.selection.without_versions(hidden)), books)
            ranked += self.neighbours(ranked, request)
            shown = {found.version: found.page.source for found in ranked}
            records = self._documents.get_many([*shown.values(), *hidden.values()])
            visible = {record.version for record in records.values()}
            used = [book.generation for book in books]
            books = self._codebooks.refresh()
            same_books = used == [book.generation for book in books]
            if same_books and visible.issuperset(shown) and visible.isdisjoint(hidden):
                relabelled = [record for record in records.values() if record.revision and record.version in shown]
                if not relabelled:
                    return ranked
                if not self._documents.relabelling.overlapped(relabelled, started) or attempt >= _RELABELLED_ATTEMPTS:
                    return self._still_within(ranked, request.scope)
            hidden = {version: source for version, source in (hidden | shown).items() if version not in visible}
            hidden |= self._documents.hidden_versions()
        raise StoreError("The index kept changing during the search. Try again.")

    def _still_within(self, ranked: list[RetrievedPage], selection: Selection) -> list[RetrievedPage]:
        """Read each page once more under the filter, so that none is shown with metadata that does not pass it."""
        now = {found.key: found for found in self._pages.all(selection.only(found.key for found in ranked))}
        return [replace(now[found.key], score=found.score) for found in ranked if found.key in now]

    def rerank(
        self, vectors: Vectors, page_ids: list[str], embed: Callable[[list[RetrievedPage]], None]
    ) -> list[RetrievedPage]:
        for _ in range(_ATTEMPTS):
            pages = [self._documents.find_page(page_id) for page_id in page_ids]
            embed(pages)
            keys = {found.key for found in pages}
            ranked = exact_search(self._pages, vectors, ALL_PAGES.only(keys), len(keys))
            if len(ranked) == len(keys):
                return _best_first(ranked)
        raise StoreError("The pages kept changing while they were being ranked. Try again.")

    def _rank(self, request: Request, books: list[Codebook]) -> list[RetrievedPage]:
        words = partial(self._by_words, str(request.text))
        if request.options.mode == "text":
            return _capped(words, request.selection, request)
        if not request.pending:
            return self._rank_embedded(request, books)
        if request.text is None:
            return self._rank_embedded(replace(request, selection=request.selection.embedded()), books)
        by_text = _capped(words, request.selection, request) + _capped(words, request.selection.pending(), request)
        embedded = self._rank_embedded(replace(request, selection=request.selection.embedded()), books)
        return within_cap(merge(embedded, by_text), request.options.max_per_document or request.options.k)[
            : request.options.k
        ]

    def _rank_embedded(self, request: Request, books: list[Codebook]) -> list[RetrievedPage]:
        if request.vectors is None:
            return []
        visual = partial(self._visual, request.vectors, request.scale, [] if request.options.exact else books)
        if request.options.mode == "hybrid":
            return self._hybrid(request.vectors, str(request.text), request, visual)
        ranked = _capped(visual, request.selection, request)
        least = request.options.min_score
        return [found for found in ranked if least is None or found.score >= least]

    def neighbours(self, ranked: list[RetrievedPage], request: Request) -> list[RetrievedPage]:
        """After the hits and with the last one's score, so that a limit on images never costs a hit."""
        if not request.options.neighbours:
            return []
        near = {
            each.key: each
            for found in ranked
            for each in self._pages.around(found, request.options.neighbours, request.scope)
        }
        hits = {found.key for found in ranked}
        return [replace(each, score=ranked[-1].score) for key, each in near.items() if key not in hits]

    def _by_words(self, text: str, selection: Selection, depth: int, exact: bool) -> list[RetrievedPage]:
        return _best_first(self._pages.best_by_words(text, selection, self._limit(depth)))

    def _visual(
        self,
        vectors: Vectors,
        scale: Scale,
        books: list[Codebook],
        selection: Selection,
        depth: int,
        exact: bool,
    ) -> list[RetrievedPage]:
        limit = self._limit(depth)
        if exact or not books:
            return _best_first(exact_search(self._pages, vectors, selection, limit))
        return _best_first(fast_search(self._pages, vectors, selection, limit, books, scale))[:limit]

    def _limit(self, depth: int) -> int:
        return depth if depth <= _ROOMY_DEPTH else min(depth, self._pages.count() + _ROOMY_DEPTH)

    def _hybrid(self, vectors: Vectors, text: str, request: Request, visual: Rank) -> list[RetrievedPage]:
        selection = request.selection
        k = request.options.k
        cap = request.options.max_per_document or k
        depth = max(_HYBRID_DEPTH, k)
        words = partial(self._by_words, text)
        seen = visual(selection, depth, False)
        read = words(selection, depth, False)
        pool = self._pool(vectors, seen, read)
        kept = within_cap(self._fused(text, pool)[:depth], cap)
        if len(kept) < min(k, len(pool)):
            # Fused scores depend on the pool, so each side is capped by itself, and they are fused once more.
            pool += capped_ranking(visual, selection, seen, k, cap)
            pool = self._pool(vectors, pool, capped_ranking(words, selection, read, k, cap))
            kept = within_cap(self._fused(text, pool), cap)
        return kept[:k]

    def _pool(self, vectors: Vectors, seen: list[RetrievedPage], read: list[RetrievedPage]) -> list[RetrievedPage]:
        """The pages that either side found, once each, with their visual scores."""
        pool = {found.key: found for found in seen}
        by_text_alone = {found.key for found in read} - pool.keys()
        if not by_text_alone:
            return list(pool.values())
        return [*pool.values(), *exact_search(self._pages, vectors, ALL_PAGES.only(by_text_alone), len(by_text_alone))]

    def _fused(self, text: str, pool: list[RetrievedPage]) -> list[RetrievedPage]:
        if not pool:
            return []
        in_pool = ALL_PAGES.only(found.key for found in pool)
        text_scores = {found.key: found.score for found in self._pages.best_by_words(text, in_pool, len(pool))}
        fused = fuse(
            np.array([found.score for found in pool]),
            np.array([text_scores.get(found.key, 0.0) for found in pool]),
            np.array([lacks_text(found.page.text) for found in pool]),
        )
        return _best_first([replace(found, score=float(score)) for found, score in zip(pool, fused, strict=True)])


def _capped(rank: Rank, selection: Selection, request: Request) -> list[RetrievedPage]:
    top = rank(selection, request.options.k, False)
    cap = request.options.max_per_document
    return capped_ranking(rank, selection, top, request.options.k, cap) if cap else top


def _best_first(ranked: list[RetrievedPage]) -> list[RetrievedPage]:
    return sorted(ranked, key=lambda found: (-found.score, found.page.source, found.page.number))
