"""Find the best pages by MaxSim while scoring few of them: the codebook's estimates rule the rest out.

Pages are scored in the order of their estimates. Those scored so far show how far estimates err for this
query, and scoring goes on until no error of that size could lift another page into the top. Where the
estimates do not tell pages apart, the budget runs out, and the rest are scored in one call.
"""

import math

import numpy as np

from colpali_rag.quantization.budget import Budget
from colpali_rag.quantization.codebook import Codebook
from colpali_rag.store.pages import Pages
from colpali_rag.store.selection import ALL_PAGES, Selection
from colpali_rag.util.vectors import Vectors

_FIRST_SHARE = 0.25
# Pages with more vectors than this cost more to score than another call does, so fewer are scored at first.
_DEAR_PAGE = 240
_WIDENING = 3
_DEVIATIONS = 3
# These three are in units of the query's quantization error.
_BEYOND_WORST = 1.5
_USUAL_SPREAD = 2
_LEAST_SPREAD = 0.5


def candidates_for(base: int, pages: int) -> int:
    """A larger corpus has more near misses, so start with half as many again for each tenfold growth."""
    return round(base * (1 + 0.5 * math.log10(max(pages, 1000) / 1000)))


def best_pages(
    pages: Pages, query: Vectors, selection: Selection, k: int, books: list[Codebook], candidates: int, budget: Budget
) -> dict[str, float]:
    """The MaxSim of the best `k` pages by key, best first."""
    # In the order in which upkeep moves pages (uncoded, old codes, new codes), so that none slips by.
    scores = pages.maxsim_scores(query, selection.not_coded_by(book.generation for book in books), k)
    for book in reversed(books):
        scored, is_enough = _rescore(pages, query, selection, k, book, candidates, budget)
        scores |= scored
        if not is_enough:
            scores |= pages.maxsim_scores(query, selection.without(scores), k)
            break
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:k])


def _rescore(
    pages: Pages, query: Vectors, selection: Selection, k: int, book: Codebook, candidates: int, budget: Budget
) -> tuple[dict[str, float], bool]:
    """The scores of some of this codebook's pages, and whether they include each that could win."""
    codes, quantization_error = book.query_codes(query)
    cheapness = min(_DEAR_PAGE / (book.vectors_a_page or 1), 1) ** 2
    wanted = max(round(_FIRST_SHARE * cheapness * candidates), 4 * k)
    limit = max(candidates, wanted + 1)
    estimates: dict[str, float] = {}
    exact: dict[str, float] = {}
    errors: list[float] = []
    while wanted > len(exact):
        if wanted >= len(estimates):
            if not budget.pays_to_list(limit):
                return exact, False
            estimates = pages.code_scores(codes, selection, limit)
            if len(estimates) < limit:
                # The filter is narrow, or some pages share no code with the query.
                return exact, False

        batch = [key for key in estimates if key not in exact][: wanted - len(exact)]
        if not budget.pays_to_score(len(batch)):
            return exact, False
        scored = pages.maxsim_scores(query, ALL_PAGES.only(batch), len(batch))
        if len(scored) < len(batch):
            # Some have been deleted meanwhile.
            return exact, False

        exact |= scored
        errors += [score - estimates[key] for key, score in scored.items()]
        needed = sorted(exact.values())[-k] - _largest_error(errors, quantization_error, book.margin_factor)
        in_reach = sum(estimate >= needed for key, estimate in estimates.items() if key not in exact)
        wanted = len(exact) + in_reach
        if wanted >= len(estimates):
            # The list ends too soon to say how many are.
            wanted = max(wanted, _WIDENING * len(exact))
            limit = 2 * wanted
        wanted = min(wanted, _WIDENING * len(exact))
    return exact, True


def _largest_error(errors: list[float], quantization_error: float, margin_factor: float) -> float:
    """How far the estimate of a page that has not been scored may fall short."""
    mean = float(np.mean(errors))
    spread = float(np.std(errors))
    if spread <= _LEAST_SPREAD * quantization_error:
        # Copies of one page err alike, and say nothing of any other.
        return math.inf
    # Errors that are unusually alike come from copies of a few pages, and say little of any other.
    beyond_worst = _BEYOND_WORST * quantization_error * max(1, _USUAL_SPREAD * quantization_error / spread) ** 2
    # The worst error counts too, since many copies among the pages would drown it in the mean.
    return mean + margin_factor * max(_DEVIATIONS * spread, max(errors) - mean + beyond_worst)
