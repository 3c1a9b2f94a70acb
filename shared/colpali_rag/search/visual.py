"""Visual search: by MaxSim over every page, or over those that the first stage cannot rule out."""

from dataclasses import dataclass, replace

from colpali_rag.errors import StoreError
from colpali_rag.quantization.budget import Budget
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.quantization.first_stage import best_pages
from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import Selection
from colpali_rag.util.vectors import Vectors

_ATTEMPTS = 10


@dataclass(frozen=True)
class Scale:
    """What the first stage needs to know of an index."""

    pages: int
    bits: int
    # How many pages the first stage offers at first.
    candidates: int


def exact_search(pages: Pages, query: Vectors, selection: Selection, k: int) -> list[RetrievedPage]:
    return [_scored(found, found.score, query) for found in pages.best_by_maxsim(query, selection, k)]


def fast_search(
    pages: Pages, query: Vectors, selection: Selection, k: int, books: list[Codebook], scale: Scale
) -> list[RetrievedPage]:
    for _ in range(_ATTEMPTS):
        budget = Budget.for_search(query, scale.pages, books[0].vectors_a_page, scale.bits)
        if not budget.allows_a_start(scale.candidates):
            return exact_search(pages, query, selection, k)

        best = best_pages(pages, query, selection, k, books, scale.candidates, budget)
        found = pages.get(list(best))
        if len(found) == len(best):  # Or some have been deleted meanwhile.
            return [_scored(each, best[each.key], query) for each in found]
    raise StoreError("The index kept changing during the search. Try again; if it goes on, run `colpali-rag verify`.")


def _scored(found: RetrievedPage, maxsim: float, query: Vectors) -> RetrievedPage:
    # Rounding in storage can lift a perfect match a hair over 1.
    return replace(found, score=min(maxsim / len(query), 1.0))
