"""Rank pages for a query."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.upkeep import Codebooks, not_coded_by
from colpali_rag.search.fusion import fuse, lacks_text
from colpali_rag.store.backends.base import CODES, VISUAL, WORDS, Filter, Point, all_of, among, none_of, with_ids
from colpali_rag.store.backends.bm25 import query_words
from colpali_rag.store.catalog import PAGE_FIELDS, Catalog
from colpali_rag.types import Hit, Hits
from colpali_rag.util.vectors import Vectors

_FIRST_SHARE, _DEVIATIONS = 0.3, 3
_HYBRID_DEPTH = 30
_ATTEMPTS = 50


@dataclass(frozen=True)
class Query:
    """Visual with `vectors`, text with `text`, and hybrid with both."""

    vectors: Vectors | None
    text: str | None
    k: int
    where: Filter | None
    candidates: int | None  # None scores every page.


class Searcher:
    def __init__(self, catalog: Catalog, codebooks: Codebooks) -> None:
        self._catalog, self._backend, self._codebooks = catalog, catalog.backend, codebooks

    def search(self, query: Query, max_per_document: int | None) -> Hits:
        kept: dict[str, list[str]] = {}  # For each version at its cap, the pages that stay.

        def rank(books: list[Codebook], visible: Filter | None) -> list[Point]:
            kept.clear()
            while True:
                allowed = with_ids([each for ids in kept.values() for each in ids])
                capped = {"should": [none_of(among("version", list(kept))), allowed]} if kept else None
                points = self._rank(replace(query, where=all_of(query.where, visible, capped)), books)
                counts = Counter(point.payload["version"] for point in points)
                over = [version for version, count in counts.items() if count > (max_per_document or count)]
                if not over:
                    return points
                for version in over:
                    kept[version] = [p.id for p in points if p.payload["version"] == version][:max_per_document]

        return self._hits(self._consistent(rank))

    def rerank(self, vectors: Vectors, page_ids: list[str], k: int | None) -> Hits:
        for _ in range(_ATTEMPTS):
            ids = list({self._catalog.find(page_id).id for page_id in page_ids})
            points = self._maxsim(vectors, with_ids(ids), len(ids)) if ids else []
            if len(points) == len(ids):
                return self._hits(_best_first(points)[:k])
        raise StoreError("The pages kept changing while they were being ranked. Try again.")

    def _consistent(self, rank: Callable[[list[Codebook], Filter | None], list[Point]]) -> list[Point]:
        """Rank, then check what was assumed: the codebooks, and which versions are visible."""
        hidden: dict[str, str] = {}
        books = self._codebooks.live or self._codebooks.refresh()
        for _ in range(_ATTEMPTS):
            points = rank(books, none_of(among("version", list(hidden))) if hidden else None)
            found = {point.payload["version"]: point.payload["source"] for point in points}
            records = self._catalog.records.documents([*found.values(), *hidden.values()])
            visible = {record.version for record in records.values()}
            used, books = books, self._codebooks.refresh()
            same_books = [book.generation for book in used] == [book.generation for book in books]
            if same_books and visible.issuperset(found) and visible.isdisjoint(hidden):
                return points
            suspects = {**hidden, **found}
            hidden = {version: source for version, source in suspects.items() if version not in visible}
            hidden |= self._catalog.hidden_versions()
        raise StoreError("The index kept changing during the search. Try again.")

    def _rank(self, query: Query, books: list[Codebook]) -> list[Point]:
        if query.vectors is None:
            points = self._words(str(query.text), query.where, query.k)
        elif query.text is None:
            points = self._visual(query.vectors, query, books)
        else:
            points = self._hybrid(query.vectors, query.text, query, books)
        return _best_first(points)[: query.k]

    def _visual(self, vectors: Vectors, query: Query, books: list[Codebook]) -> list[Point]:
        if not books or query.candidates is None:
            return self._maxsim(vectors, query.where, query.k)
        limit = max(query.candidates, 4 * query.k)
        # In the order in which upkeep moves pages (uncoded, old codes, new codes), so that none slips by.
        uncoded = not_coded_by([book.generation for book in books])
        found = self._backend.nearest(VISUAL, vectors, all_of(query.where, uncoded), query.k, False)
        estimated = []
        for book in reversed(books):
            estimated += self._backend.nearest(CODES, book.query_codes(vectors), query.where, limit, False)
        if len(ids := {point.id for point in found + estimated}) < limit:  # A narrow filter: score all that it passes.
            return self._maxsim(vectors, query.where, query.k)
        first = max(round(_FIRST_SHARE * query.candidates), 4 * query.k)
        if found or len(books) > 1 or first >= limit:  # Two codebooks' estimates cannot be compared.
            return self._maxsim(vectors, with_ids(list(ids)), query.k)
        best = self._rescore(vectors, estimated, first, query.k)
        points = self._backend.retrieve("pages", list(best), PAGE_FIELDS, False)
        if len(points) < query.k:  # Some have been deleted meanwhile.
            return self._visual(vectors, query, books)
        return [_scaled(replace(point, score=best[point.id]), vectors) for point in points]

    def _rescore(self, vectors: Vectors, estimated: list[Point], first: int, k: int) -> dict[str, float]:
        """The best `k` by MaxSim. The `first` candidates show how far estimates err, and so which others could win."""

        def score(points: list[Point]) -> dict[str, float]:
            ids = with_ids([point.id for point in points])
            return {point.id: point.score for point in self._backend.nearest(VISUAL, vectors, ids, len(points), False)}

        exact, rest = score(estimated[:first]), estimated[first:]
        if len(exact) == first:
            errors = np.array([exact[point.id] - point.score for point in estimated[:first]])
            needed = sorted(exact.values())[-k] - errors.mean() - _DEVIATIONS * errors.std()
            rest = [point for point in rest if point.score >= needed]
        exact |= score(rest) if rest else {}
        return dict(sorted(exact.items(), key=lambda item: -item[1])[:k])

    def _hybrid(self, vectors: Vectors, text: str, query: Query, books: list[Codebook]) -> list[Point]:
        depth = max(_HYBRID_DEPTH, query.k)
        pool = {point.id: point for point in self._visual(vectors, replace(query, k=depth), books)}
        if extra := [point.id for point in self._words(text, query.where, depth) if point.id not in pool]:
            pool |= {point.id: point for point in self._maxsim(vectors, with_ids(extra), len(extra))}
        if not (points := list(pool.values())):
            return []
        words = {point.id: point.score for point in self._words(text, with_ids(list(pool)), len(pool))}
        fused = fuse(
            np.array([point.score for point in points]),
            np.array([words.get(point.id, 0.0) for point in points]),
            np.array([lacks_text(point.payload["text"]) for point in points]),
        )
        return [replace(point, score=float(score)) for point, score in zip(points, fused, strict=True)]

    def _maxsim(self, vectors: Vectors, where: Filter | None, limit: int) -> list[Point]:
        points = self._backend.nearest(VISUAL, vectors, where, limit, PAGE_FIELDS)
        return [_scaled(point, vectors) for point in points]

    def _words(self, text: str, where: Filter | None, limit: int) -> list[Point]:
        words = query_words(text)
        return self._backend.nearest(WORDS, words, where, limit, PAGE_FIELDS) if words[0] else []

    def _hits(self, points: list[Point]) -> Hits:
        return Hits(Hit(self._catalog.page(point.payload), point.score) for point in points)


def candidates_for(base: int, pages: int) -> int:
    """A larger corpus has more near misses, so rescore half as many again for each tenfold growth."""
    return round(base * (1 + 0.5 * math.log10(max(pages, 1000) / 1000)))


def _scaled(point: Point, vectors: Vectors) -> Point:
    # Rounding in storage can lift a perfect match a hair over 1.
    return replace(point, score=min(point.score / len(vectors), 1.0))


def _best_first(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda p: (-p.score, p.payload["source"], p.payload["number"]))
