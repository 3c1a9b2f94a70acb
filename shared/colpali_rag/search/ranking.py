"""Rank pages for one encoded query, as the index stood at one moment."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.upkeep import Codebooks
from colpali_rag.search.fusion import fuse, lacks_text
from colpali_rag.search.visual import exact_search, fast_search
from colpali_rag.store.records import FoundPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.store.store import Store
from colpali_rag.util.vectors import Vectors

_HYBRID_DEPTH = 30
_ATTEMPTS = 50


@dataclass(frozen=True)
class Request:
    """Visual with `vectors`, text with `text`, and hybrid with both."""

    vectors: Vectors | None
    text: str | None
    k: int
    selection: Selection
    candidates: int | None  # None scores every page.
    max_per_document: int | None


class Ranker:
    def __init__(self, store: Store, codebooks: Codebooks) -> None:
        self._pages = store.pages
        self._documents = store.documents
        self._codebooks = codebooks

    def search(self, request: Request) -> list[FoundPage]:
        """Rank, then check what was assumed: the codebooks, and which versions are visible."""
        hidden: dict[str, str] = {}  # Each version, with its source.
        books = self._codebooks.live or self._codebooks.refresh()
        for _ in range(_ATTEMPTS):
            ranked = self._capped(replace(request, selection=request.selection.without_versions(hidden)), books)
            shown = {found.version: found.page.source for found in ranked}
            records = self._documents.get_many([*shown.values(), *hidden.values()])
            visible = {record.version for record in records.values()}
            used = [book.generation for book in books]
            books = self._codebooks.refresh()
            same_books = used == [book.generation for book in books]
            if same_books and visible.issuperset(shown) and visible.isdisjoint(hidden):
                return ranked
            hidden = {version: source for version, source in (hidden | shown).items() if version not in visible}
            hidden |= self._documents.hidden_versions()
        raise StoreError("The index kept changing during the search. Try again.")

    def rerank(self, vectors: Vectors, page_ids: list[str]) -> list[FoundPage]:
        for _ in range(_ATTEMPTS):
            keys = {self._documents.find_page(page_id).key for page_id in page_ids}
            ranked = exact_search(self._pages, vectors, ALL_PAGES.only(keys), len(keys))
            if len(ranked) == len(keys):
                return _best_first(ranked)
        raise StoreError("The pages kept changing while they were being ranked. Try again.")

    def _capped(self, request: Request, books: list[Codebook]) -> list[FoundPage]:
        cap = request.max_per_document
        kept: dict[str, list[str]] = {}  # For each version at its cap, the pages that stay.
        while True:
            ranked = self._rank(replace(request, selection=request.selection.capped(kept)), books)
            counts = Counter(found.version for found in ranked)
            over = [version for version, count in counts.items() if cap and count > cap]
            if not over:
                return ranked
            for version in over:
                kept[version] = [found.key for found in ranked if found.version == version][:cap]

    def _rank(self, request: Request, books: list[Codebook]) -> list[FoundPage]:
        if request.vectors is None:
            ranked = self._pages.best_by_words(str(request.text), request.selection, request.k)
        elif request.text is None:
            ranked = self._visual(request.vectors, request, books)
        else:
            ranked = self._hybrid(request.vectors, request.text, request, books)
        return _best_first(ranked)[: request.k]

    def _visual(self, vectors: Vectors, request: Request, books: list[Codebook]) -> list[FoundPage]:
        if not books or request.candidates is None:
            return exact_search(self._pages, vectors, request.selection, request.k)
        return fast_search(self._pages, vectors, request.selection, request.k, books, request.candidates)

    def _hybrid(self, vectors: Vectors, text: str, request: Request, books: list[Codebook]) -> list[FoundPage]:
        pages = self._pages
        depth = max(_HYBRID_DEPTH, request.k)
        pool = self._visual(vectors, replace(request, k=depth), books)
        by_text_alone = {found.key for found in pages.best_by_words(text, request.selection, depth)}
        by_text_alone -= {found.key for found in pool}
        if by_text_alone:
            pool += exact_search(pages, vectors, ALL_PAGES.only(by_text_alone), len(by_text_alone))
        if not pool:
            return []
        in_pool = ALL_PAGES.only(found.key for found in pool)
        text_scores = {found.key: found.score for found in pages.best_by_words(text, in_pool, len(pool))}
        fused = fuse(
            np.array([found.score for found in pool]),
            np.array([text_scores.get(found.key, 0.0) for found in pool]),
            np.array([lacks_text(found.page.text) for found in pool]),
        )
        return [replace(found, score=float(score)) for found, score in zip(pool, fused, strict=True)]


def _best_first(ranked: list[FoundPage]) -> list[FoundPage]:
    return sorted(ranked, key=lambda found: (-found.score, found.page.source, found.page.number))
