"""Check and encode what the user asked, and turn rankings into hits."""

import math
from collections.abc import Callable, Iterable, Sized
from contextlib import AbstractContextManager
from dataclasses import replace

from PIL import Image

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.encoders.rerankers.loading import as_reranker
from colpali_rag.errors import InputError, require_positive
from colpali_rag.quantization.first_stage import candidates_for
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.quantization.training import Codebooks
from colpali_rag.search.phrases import printing
from colpali_rag.search.ranking import Ranker, Request
from colpali_rag.search.reranking import for_candidates, reranked
from colpali_rag.search.visual import Scale
from colpali_rag.store.models import RetrievedPage, Settings
from colpali_rag.store.selection import Selection
from colpali_rag.store.store import Store
from colpali_rag.types import Hit, Hits, Query, SearchOptions
from colpali_rag.util.images import check_image
from colpali_rag.util.spans import Attributes, if_captured, timed
from colpali_rag.util.strings import check_queries, storable_text
from colpali_rag.util.urls import without_secrets
from colpali_rag.util.vectors import Vectors, as_vectors, narrow

_MOST_HITS = 2**20
_MAX_QUERY_ASPECT = 200  # Qwen's processor refuses more.
_MAX_QUERY_VECTORS = 16_384
_MAX_QUERY_NUMBERS = 2**24


class Searcher:
    """The entry point of each kind of search."""

    def __init__(
        self,
        store: Store,
        collection: str,
        codebooks: Codebooks,
        settings: Callable[[], Settings],
        encoder: Callable[[], BaseEncoder],
    ) -> None:
        self._collection = collection
        self._pages = store.pages
        self._queue = store.queue
        self._ranker = Ranker(store, codebooks)
        self._settings = settings
        self._encoder = encoder

    def search(self, queries: Iterable[Query], options: SearchOptions) -> list[Hits]:
        if isinstance(queries, str):
            raise InputError("search_many takes a list of queries. For one, use search.")
        queries = [_checked(query) for query in queries]
        texts = check_queries([query for query in queries if isinstance(query, str)])
        if options.mode != "visual" and len(texts) < len(queries):
            raise InputError(f"mode={options.mode!r} needs a text query. Images and arrays use mode='visual'.")

        if options.reranker is not None and len(texts) < len(queries):
            raise InputError("A reranker needs a text query. Search for an image or an array without one.")

        scope = self._pages.select(options.where)
        pages = self._pages.rough_count()
        if not pages or not queries:
            return [Hits() for _ in queries]

        reranker = None if options.reranker is None else as_reranker(options.reranker)
        encoding = {"encode": 0.0}
        # Until a page has vectors, there is no need to wait for the model.
        needs_vectors = options.mode != "text" and self._settings().dim
        encoded = self._encode(queries, encoding) if needs_vectors else [None] * len(queries)

        of_texts = iter(texts)
        common = None
        results = []
        for query, vectors in zip(queries, encoded, strict=True):
            text = next(of_texts) if isinstance(query, str) else None
            timings = {"encode": encoding["encode"] / len(queries)}
            with self._searching(timings, options.k, text):
                common = common or self._request(options, scope, pages)
                request = replace(common, vectors=vectors, text=text)
                ranked = self._ranker.search(
                    request if reranker is None else replace(request, options=for_candidates(request.options))
                )
            if reranker is not None:
                with timed(timings, "rerank", None, {"colpali_rag.candidates": len(ranked)}):
                    ranked = reranked(reranker, str(text), ranked, request.options)
                    ranked += self._ranker.neighbours(ranked, request)

            wanted = [found.key for found in ranked if found.is_pending]
            if wanted:
                self._queue.want(keys=wanted)
            results.append(_hits(ranked, request.pending, timings))
        return results

    def _request(self, options: SearchOptions, scope: Selection, pages: int) -> Request:
        """What all the queries of one call have in common."""
        selection = printing(self._pages, storable_text(options.contains), scope) if options.contains else scope
        compression = COMPRESSIONS[self._settings().compression]
        scale = Scale(pages, compression.bits, candidates_for(compression.candidates, pages))
        options = replace(options, k=min(options.k, _MOST_HITS))
        return Request(options, selection, scope, scale, pending=self._queue.count(selection))

    def _searching(self, timings: dict[str, float], k: int, text: str | None) -> AbstractContextManager[object]:
        attributes: Attributes = {
            "gen_ai.data_source.id": self._collection,
            "gen_ai.request.top_k": int(min(k, _MOST_HITS)),
            "gen_ai.retrieval.query.text": if_captured(text),
        }
        return timed(timings, "search", self._collection, attributes)

    def rerank(
        self, query: Query, page_ids: Iterable[str], k: int | None, embed: Callable[[list[RetrievedPage]], None]
    ) -> Hits:
        if k is not None:
            require_positive("k", k)
        if isinstance(page_ids, str):
            raise InputError("page_ids is a list of page ids.")
        page_ids = list(page_ids)
        if not page_ids:
            return Hits()

        timings: dict[str, float] = {}
        (vectors,) = self._encode([_checked(query)], timings)
        with self._searching(timings, k or len(page_ids), query if isinstance(query, str) else None):
            ranked = self._ranker.rerank(vectors, page_ids, embed)[:k]
        return _hits(ranked, 0, timings)

    def _encode(self, queries: list[Query], timings: dict[str, float]) -> list[Vectors]:
        model = self._settings().model
        name = without_secrets(model.name) if model else None
        with timed(timings, "encode", name, {"gen_ai.request.model": name}):
            return self._vectors_of(queries)

    def _vectors_of(self, queries: list[Query]) -> list[Vectors]:
        """Texts go to the model together, and so do images."""
        texts = [query for query in queries if isinstance(query, str)]
        images = [query for query in queries if isinstance(query, Image.Image)]
        of_texts = iter(self._encoder().encode_queries(texts) if texts else ())
        of_images = iter(self._encoder().encode_pages(images) if images else ())
        encoded = []
        for query in queries:
            if isinstance(query, str):
                vectors = next(of_texts)
            elif isinstance(query, Image.Image):
                vectors = next(of_images)
            else:
                vectors = narrow(
                    as_vectors(query, "A query that is not text or an image"), self._settings().truncate_dim
                )
            self._settings().check_dim(vectors.shape[1], "The query has")
            encoded.append(vectors)
        return encoded


def _checked(query: Query) -> Query:
    """Refuse an image or an array by its size, before a model is loaded or a copy is made."""
    if isinstance(query, Image.Image):
        check_image(query, "The query image")
        if max(query.size) > _MAX_QUERY_ASPECT * min(query.size):
            raise InputError(
                f"The query image is {query.width:,} by {query.height:,} pixels; one side may be at most "
                f"{_MAX_QUERY_ASPECT} times the other. Crop it."
            )
        return query
    shape = tuple(getattr(query, "shape", ()))
    if isinstance(query, list | tuple) and query and isinstance(query[0], Sized):
        shape = (len(query), len(query[0]))
    if len(shape) > 1 and (shape[0] > _MAX_QUERY_VECTORS or math.prod(shape) > _MAX_QUERY_NUMBERS):
        raise InputError(
            f"The query has the shape {shape}; the limit is {_MAX_QUERY_VECTORS:,} vectors and "
            f"{_MAX_QUERY_NUMBERS:,} numbers. Give one query's vectors, or use search_many."
        )
    return query


def _hits(ranked: list[RetrievedPage], pending: int, timings: dict[str, float]) -> Hits:
    hits = Hits(Hit(found.page, found.score) for found in ranked)
    hits.pending = pending
    hits.timings = timings
    return hits
