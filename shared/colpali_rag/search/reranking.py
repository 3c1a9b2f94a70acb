"""Put a search's candidates in the order that a reranker gives them."""

import math
from dataclasses import replace

import numpy as np

from colpali_rag.errors import ModelError
from colpali_rag.search.caps import within_cap
from colpali_rag.store.models import RetrievedPage
from colpali_rag.types import Reranker, SearchOptions


def for_candidates(options: SearchOptions) -> SearchOptions:
    """The search that feeds a reranker. Its cap is looser, yet leaves enough documents to fill `k`."""
    cap = options.max_per_document
    if cap:
        cap = max(cap, options.depth // math.ceil(options.k / cap))
    return replace(options, k=options.depth, max_per_document=cap, neighbours=0)


def reranked(
    reranker: Reranker, query: str, ranked: list[RetrievedPage], options: SearchOptions
) -> list[RetrievedPage]:
    scores = _scores(reranker, query, ranked) if ranked else []
    scored = [replace(found, score=score) for found, score in zip(ranked, scores, strict=True) if not math.isnan(score)]
    if scored:
        scored.sort(key=lambda found: found.score, reverse=True)
        ranked = _around_the_unread(ranked, scores, scored)
    return within_cap(ranked, options.max_per_document or options.k)[: options.k]


def _scores(reranker: Reranker, query: str, ranked: list[RetrievedPage]) -> list[float]:
    given = reranker.score(query, [found.page for found in ranked])
    try:
        scores = np.array([math.nan if each is None else float(each) for each in given])
    except (TypeError, ValueError) as error:
        raise ModelError(f"A reranker must give one number for each page: {error}") from error
    if len(scores) != len(ranked):
        raise ModelError(f"The reranker gave {len(scores)} scores for {len(ranked)} pages. It must give one for each.")
    return list(np.nan_to_num(scores, nan=math.nan).tolist())


def _around_the_unread(
    ranked: list[RetrievedPage], scores: list[float], best_first: list[RetrievedPage]
) -> list[RetrievedPage]:
    """A page with no score keeps its place, and takes the score of the next page, so that scores fall with rank."""
    merged = []
    used = 0
    for found, score in zip(ranked, scores, strict=True):
        following = best_first[min(used, len(best_first) - 1)]
        if math.isnan(score):
            merged.append(replace(found, score=following.score))
        else:
            merged.append(following)
            used += 1
    return merged
