"""Check and encode what the user asked, and turn rankings into hits."""

from collections.abc import Callable, Iterable

from PIL import Image

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import InputError, require_positive
from colpali_rag.quantization.pooling import COMPRESSIONS
from colpali_rag.quantization.upkeep import Codebooks
from colpali_rag.search.ranking import Ranker, Request
from colpali_rag.search.visual import candidates_for
from colpali_rag.store.records import FoundPage, Settings
from colpali_rag.store.store import Store
from colpali_rag.types import Hit, Hits, Mode, Query, Where
from colpali_rag.util.text import check_queries
from colpali_rag.util.vectors import Vectors, as_vectors

_MOST_HITS = 2**20


class Searcher:
    def __init__(
        self, store: Store, codebooks: Codebooks, settings: Callable[[], Settings], encoder: Callable[[], BaseEncoder]
    ) -> None:
        self._pages = store.pages
        self._ranker = Ranker(store, codebooks)
        self._settings = settings
        self._encoder = encoder

    def search(
        self,
        queries: Iterable[Query],
        k: int,
        where: Where | None,
        mode: Mode,
        exact: bool,
        max_per_document: int | None,
    ) -> list[list[Hit]]:
        require_positive("k", k)
        if max_per_document is not None:
            require_positive("max_per_document", max_per_document)
        if mode not in ("visual", "text", "hybrid"):
            raise InputError(f"mode must be visual, text or hybrid, not {mode!r}.")
        if isinstance(queries, str):
            raise InputError("search_many takes a list of queries. For one, use search.")
        queries = list(queries)
        texts = check_queries([query for query in queries if isinstance(query, str)])
        if mode != "visual" and len(texts) < len(queries):
            raise InputError(f"mode={mode!r} needs a text query. Images and arrays use mode='visual'.")
        selection = self._pages.select(where)
        pages = self._pages.rough_count()
        if not pages:
            return [[] for _ in queries]
        candidates = None if exact else candidates_for(COMPRESSIONS[self._settings().compression].candidates, pages)
        encoded = [None] * len(queries) if mode == "text" else self._encode(queries)
        results = []
        for at, vectors in enumerate(encoded):
            text = None if mode == "visual" else texts[at]
            request = Request(vectors, text, min(k, _MOST_HITS), selection, candidates, max_per_document)
            results.append(_hits(self._ranker.search(request)))
        return results

    def rerank(self, query: Query, page_ids: Iterable[str], k: int | None) -> list[Hit]:
        if k is not None:
            require_positive("k", k)
        if isinstance(page_ids, str):
            raise InputError("page_ids is a list of page ids.")
        page_ids = list(page_ids)
        if not page_ids:
            return []
        return _hits(self._ranker.rerank(self._encode([query])[0], page_ids)[:k])

    def _encode(self, queries: list[Query]) -> list[Vectors]:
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
                vectors = as_vectors(query, "A query that is not text or an image")
            self._settings().check_dim(vectors.shape[1], "The query has")
            encoded.append(vectors)
        return encoded


def _hits(ranked: list[FoundPage]) -> list[Hit]:
    return Hits(Hit(found.page, found.score) for found in ranked)
