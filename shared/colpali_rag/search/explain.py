"""Heat maps: where on a page each query vector finds its match."""

import numpy as np
from numpy.typing import NDArray

from colpali_rag.encoders.base import Word
from colpali_rag.types import Explanation, Grid, Page
from colpali_rag.util.vectors import Vectors


def explain(
    page: Page, score: float, query: Vectors, words: list[Word], vectors: Vectors, cells: NDArray[np.int64]
) -> Explanation:
    similarity = (query @ vectors.T)[:, cells]
    maps: dict[str, Grid] = {}
    for word, rows in words:
        if rows:
            maps.setdefault(word, similarity[rows].mean(axis=0))
    # The words alone, since a query's padding tokens match blank paper.
    return Explanation(page, score, np.max(list(maps.values()) or similarity, axis=0), maps)
