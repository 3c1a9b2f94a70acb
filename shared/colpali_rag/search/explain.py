"""Heat maps: where on a page each query vector finds its match."""

import numpy as np

from colpali_rag.encoders.base import BaseEncoder
from colpali_rag.errors import NotFoundError
from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.pages import Pages
from colpali_rag.types import Explanation, Grid


def explain(query: str, found: RetrievedPage, pages: Pages, encoder: BaseEncoder) -> Explanation:
    page = found.page
    vectors = dict(pages.vectors([found.key])).get(found.key)
    if vectors is None:
        raise NotFoundError(f"{page.id} has just been replaced or deleted. Search again.")
    encoded = encoder.encode_queries([query])[0]
    score = min(float((encoded @ vectors.T).max(axis=1).mean()), 1.0)
    size = found.size or page.image().size
    cells, total = encoder.locate(size)
    if total != len(vectors):  # Pooled vectors have no place on the page, so it is encoded again.
        image = page.image()
        size = image.size
        cells, _ = encoder.locate(size)
        vectors = encoder.encode_pages([image])[0]
    similarity = (encoded @ vectors.T)[:, cells]
    maps: dict[str, Grid] = {}
    for word, rows in encoder.words(query):
        if rows:
            maps.setdefault(word, similarity[rows].mean(axis=0))
    # The words alone, since a query's padding tokens match blank paper.
    return Explanation(page, score, np.max(list(maps.values()) or similarity, axis=0), maps, encoder.extent(size))
