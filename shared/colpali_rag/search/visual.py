"""Visual search: the codebook picks candidates, and MaxSim scores those that could win."""

import math
from dataclasses import replace

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.store.pages import Pages
from colpali_rag.store.records import FoundPage
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.util.vectors import Vectors

_FIRST_SHARE = 0.3
_DEVIATIONS = 3
_ATTEMPTS = 10


def candidates_for(base: int, pages: int) -> int:
    """A larger corpus has more near misses, so rescore half as many again for each tenfold growth."""
    return round(base * (1 + 0.5 * math.log10(max(pages, 1000) / 1000)))


def exact_search(pages: Pages, query: Vectors, selection: Selection, k: int) -> list[FoundPage]:
    return [_scored(found, found.score, query) for found in pages.best_by_maxsim(query, selection, k)]


def fast_search(
    pages: Pages, query: Vectors, selection: Selection, k: int, books: list[Codebook], candidates: int
) -> list[FoundPage]:
    for _ in range(_ATTEMPTS):
        found = _attempt(pages, query, selection, k, books, candidates)
        if found is not None:
            return found
    raise StoreError("The index kept changing during the search. Try again; if it goes on, run `colpali-rag verify`.")


def _attempt(
    pages: Pages, query: Vectors, selection: Selection, k: int, books: list[Codebook], candidates: int
) -> list[FoundPage] | None:
    limit = max(candidates, 4 * k)
    # In the order in which upkeep moves pages (uncoded, old codes, new codes), so that none slips by.
    uncoded = pages.maxsim_scores(query, selection.not_coded_by(book.generation for book in books), k)
    estimates: dict[str, float] = {}
    for book in reversed(books):
        estimates |= pages.code_scores(book.query_codes(query), selection, limit)
    keys = uncoded.keys() | estimates.keys()
    if len(keys) < limit:  # A narrow filter: score all that it passes.
        return exact_search(pages, query, selection, k)
    first = max(round(_FIRST_SHARE * candidates), 4 * k)
    if uncoded or len(books) > 1 or first >= limit:  # Two codebooks' estimates cannot be compared.
        return exact_search(pages, query, ALL_PAGES.only(keys), k)
    best = _rescore(pages, query, estimates, first, k)
    found = pages.get(list(best))
    if len(found) < k:  # Some have been deleted meanwhile.
        return None
    return [_scored(each, best[each.key], query) for each in found]


def _rescore(pages: Pages, query: Vectors, estimates: dict[str, float], first: int, k: int) -> dict[str, float]:
    """The best `k` by MaxSim. The `first` candidates show how far estimates err, and so which others could win."""
    keys = list(estimates)
    exact = pages.maxsim_scores(query, ALL_PAGES.only(keys[:first]), first)
    rest = keys[first:]
    if len(exact) == first:
        errors = np.array([score - estimates[key] for key, score in exact.items()])
        needed = sorted(exact.values())[-k] - errors.mean() - _DEVIATIONS * errors.std()
        rest = [key for key in rest if estimates[key] >= needed]
    if rest:
        exact |= pages.maxsim_scores(query, ALL_PAGES.only(rest), len(rest))
    return dict(sorted(exact.items(), key=lambda item: -item[1])[:k])


def _scored(found: FoundPage, maxsim: float, query: Vectors) -> FoundPage:
    # Rounding in storage can lift a perfect match a hair over 1.
    return replace(found, score=min(maxsim / len(query), 1.0))
