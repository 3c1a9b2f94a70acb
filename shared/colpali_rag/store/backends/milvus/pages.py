"""The table of pages: sparse search in Milvus, and MaxSim here."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

from colpali_rag.errors import StoreError
from colpali_rag.store.backends.base import CODES, VISUAL, WORDS, Fields, Point, UnreadableError
from colpali_rag.store.backends.conditions import Condition
from colpali_rag.store.backends.milvus.blocks import Part, decode_vectors, encode_vectors
from colpali_rag.store.backends.milvus.expressions import expression
from colpali_rag.store.backends.milvus.schema import MOST_ITEMS, NO_SPARSE
from colpali_rag.store.backends.milvus.tables import ATTEMPTS, KEPT_CHANGING, MilvusTable, parts_of
from colpali_rag.store.backends.milvus.transport import MOST_ROWS, ROWS_AT_ONCE, Row
from colpali_rag.store.backends.milvus.writers import process
from colpali_rag.util.cache import LruCache
from colpali_rag.util.vectors import Sparse, Vectors

# `terms` lists a page's words, so that Milvus can count the pages that have one. These two are no words.
_HAS_WORDS = 2**32
_TOO_MANY_TO_LIST = 2**32 + 1
_FETCHED_AT_ONCE = 16
# It is keyed by a digest of the vectors, so it cannot go stale.
_cache = LruCache[Vectors](512 << 20, lambda vectors: vectors.nbytes)


class MilvusPages(MilvusTable):
    """Each page's row has its sparse vectors. Its multi-vector is bytes in blocks, which new codes do not rewrite."""

    _bits = 16

    def create(self, dim: int | None, bits: int) -> None:
        self._bits = bits

    def amend(self, pages: list[Point]) -> None:
        ids = [page.id for page in pages]
        with process.lock:
            stored = {point.id: point for point in self.retrieve(ids, True, [CODES, WORDS])}
            for page in pages:
                if page.id in stored:
                    stored[page.id].payload.update(page.payload)
                    stored[page.id].sparse.update(page.sparse)
            self._write(list(stored.values()), kept=_vector_parts(self._parts_now(ids)))

    def best_by_sparse(
        self, name: str, query: Sparse, where: Condition | None, limit: int, fields: Fields
    ) -> list[Point]:
        weights = dict(zip(query.indices, query.weights, strict=True))
        if name == WORDS:
            weights = {term: weights[term] * rarity for term, rarity in self._rarities(query.indices).items()}
        if not weights:
            return []

        # Many payloads would not fit in one reply.
        with_payloads = fields if limit <= ROWS_AT_ONCE else False
        (rows,) = self._search(name, [weights], expression(where), limit, self._columns(with_payloads, ()))
        points = self._points(rows, with_payloads, ())
        return (
            points if with_payloads == fields else self._with_payloads({each.id: each.score for each in points}, fields)
        )

    def best_by_maxsim(self, query: Vectors, where: Condition | None, limit: int, fields: Fields) -> list[Point]:
        for _ in range(ATTEMPTS):
            parts = _vector_parts(list(self._transport.every(self.name, expression(where), ["parts"])))
            scores = {
                key: float((page @ query.T).max(axis=0).sum()) for key, page in self._vectors(list(parts.values()))
            }
            best = {key: scores[key] for key in heapq.nlargest(limit, scores, key=scores.__getitem__)}
            points = self._with_payloads(best, fields)
            # These calls are no snapshot. If a page went meanwhile, the rest may be part of a deleted document.
            if len(scores) == len(parts) and len(points) == len(best):
                return points

            lost = [key for key in parts if key not in scores]
            if any(parts[key] == part for key, part in _vector_parts(self._parts_now(lost)).items()):
                raise UnreadableError("The vectors of a page are lost or damaged. Run `colpali-rag repair`.")
        raise StoreError(KEPT_CHANGING)

    def _row(self, point: Point) -> tuple[Row, dict[str, bytes]]:
        row, large = super()._row(point)
        for name in (CODES, WORDS):
            row[name] = dict(zip(*point.sparse.get(name, Sparse([], [])), strict=True)) or NO_SPARSE
        terms = [] if row[WORDS] is NO_SPARSE else [_HAS_WORDS, *row[WORDS]]
        row["terms"] = terms if len(terms) <= MOST_ITEMS else [_HAS_WORDS, _TOO_MANY_TO_LIST]
        if point.vectors is not None:
            large[VISUAL] = encode_vectors(point.vectors, self._bits)
        return row, large

    def _rarities(self, terms: list[int]) -> dict[int, float]:
        """BM25's inverse document frequency, which Milvus has only for text that it tokenizes itself."""
        pages = self._transport.count(self.name, _listing(_HAS_WORDS))
        unlisted = self._search(WORDS, [{term: 1.0} for term in terms], _listing(_TOO_MANY_TO_LIST), MOST_ROWS, [])
        rarities = {}
        for term, more in zip(terms, unlisted, strict=True):
            having = self._transport.count(self.name, _listing(term)) + len(more)
            if having:
                rarities[term] = math.log(1 + (max(pages - having, 0) + 0.5) / (having + 0.5))
        return rarities

    def _search(
        self, name: str, queries: list[dict[int, float]], where: str, limit: int, columns: list[str]
    ) -> list[list[Row]]:
        results = self._transport.call(
            "search",
            self.name,
            queries,
            filter=where,
            limit=limit,
            output_fields=columns,
            anns_field=name,
            search_params={"metric_type": "IP"},
            consistency_level="Strong",
        )
        found = [
            [{**hit["entity"], "id": hit["id"], "score": hit["distance"]} for hit in hits if hit["distance"] > 0]
            for hits in results
        ]
        # An empty collection gives no list at all.
        return found or [[] for _ in queries]

    def _with_payloads(self, scores: dict[str, float], fields: Fields) -> list[Point]:
        points = self.retrieve(list(scores), fields) if fields else map(Point, scores)
        return [replace(point, score=scores[point.id]) for point in points]

    def _vectors(self, parts: list[Part]) -> Iterator[tuple[str, Vectors]]:
        """Those that can be read, by their page's key."""
        missing = []
        for part in parts:
            cached = _cache.get(part)
            if cached is None:
                missing.append(part)
            else:
                yield part.owner, cached
        for start in range(0, len(missing), _FETCHED_AT_ONCE):
            for part, data in self._blocks.get(missing[start : start + _FETCHED_AT_ONCE]).items():
                vectors = decode_vectors(data)
                _cache.put(part, vectors)
                yield part.owner, vectors


def _vector_parts(rows: list[Row]) -> dict[str, Part]:
    return {row["id"]: part for row in rows if (part := parts_of(row).get(VISUAL))}


def _listing(term: int) -> str:
    return f"array_contains(terms, {term})"
