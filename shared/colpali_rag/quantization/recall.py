"""How well the default search agrees with exact search, on test queries made from the stored pages."""

import statistics
from collections.abc import Iterable, Iterator

import numpy as np

from colpali_rag.quantization.budget import Budget
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.first_stage import best_pages, candidates_for
from colpali_rag.quantization.pooling import spread_out
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.util.arrays import NUMPY
from colpali_rag.util.vectors import Vectors, unit

_QUERIES = 16
# A larger index is judged on a sample, or exact search would stall writing for hours.
_MOST_PAGES = 16_384
_WORDS = 12
_TOP = 5
_RARE_VECTORS = 64
_STRANGENESS = 0.6
_TIE = 1e-4


def sample_pages(pages: Pages) -> list[Vectors]:
    return [vectors for _, vectors in pages.vectors(pages.sample(_QUERIES))]


def make_queries(sample: list[Vectors]) -> Iterator[Vectors]:
    """A few of a page's rare vectors, blended with another page's, since no real word matches a patch exactly."""
    random = np.random.default_rng(0)
    for at, vectors in enumerate(sample):
        rare, _ = spread_out(vectors[None], NUMPY, min(_RARE_VECTORS, len(vectors)))
        words = random.choice(rare[0], _WORDS)
        yield unit(words + _STRANGENESS * random.choice(sample[at - 1], _WORDS))


def mean_quantization_error(queries: Iterable[Vectors], book: Codebook) -> float:
    return statistics.fmean([book.query_codes(query).quantization_error for query in queries] or [0])


class RecallTest:
    """Searches exactly once for each query, and can then judge any codebook."""

    def __init__(self, pages: Pages, count: int, queries: Iterable[Vectors], candidates: int) -> None:
        self._pages = pages
        self._among = ALL_PAGES.only(pages.sample(_MOST_PAGES)) if count > _MOST_PAGES else ALL_PAGES
        self._candidates = candidates_for(candidates, min(count, _MOST_PAGES))
        self._cases = [(query, list(pages.maxsim_scores(query, self._among, _TOP).values())) for query in queries]

    def agreement(self, books: list[Codebook]) -> float:
        """The share of the exact top 5 that is returned. By score, since of identical pages any will do."""
        shares = []
        for query, exact in self._cases:
            found = best_pages(self._pages, query, self._among, _TOP, books, self._candidates, Budget()).values()
            if exact:
                shares.append(min(sum(score >= exact[-1] - _TIE for score in found) / len(exact), 1))
        return statistics.fmean(shares or [1])
