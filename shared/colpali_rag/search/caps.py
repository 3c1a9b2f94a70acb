"""Cap the hits from each document, in a bounded number of rankings. Qdrant Edge cannot group."""

import sys
from collections import defaultdict
from collections.abc import Callable

from colpali_rag.store.models import RetrievedPage
from colpali_rag.store.selection import Selection

# The best pages of a selection, to a depth, and whether every page must be scored.
Rank = Callable[[Selection, int, bool], list[RetrievedPage]]

_DEPTHS = (4, 32, 512, sys.maxsize)  # In multiples of k. The last takes every page.
_DEEPEST_ESTIMATE = 32  # Beyond it, so many candidates are rescored that a first stage saves little.


def capped_ranking(rank: Rank, selection: Selection, top: list[RetrievedPage], k: int, cap: int) -> list[RetrievedPage]:
    """The best `k` with at most `cap` from a document. `top` is the uncapped ranking, to a depth of `k` or more.

    Each further round leaves out the rest of the documents that are full, which deals with a huge one, and goes
    much deeper, which deals with many long ones. There are four at most.
    """
    depth = k
    for multiple in _DEPTHS:
        kept = within_cap(top, cap)
        if len(kept) >= k or len(top) < depth:
            break
        depth = multiple * k
        top = rank(selection.capped(_full(kept, cap)), depth, multiple > _DEEPEST_ESTIMATE)
    return within_cap(top, cap)[:k]


def within_cap(ranked: list[RetrievedPage], cap: int) -> list[RetrievedPage]:
    counts: dict[str, int] = defaultdict(int)
    kept = []
    for found in ranked:
        counts[found.version] += 1
        if counts[found.version] <= cap:
            kept.append(found)
    return kept


def _full(kept: list[RetrievedPage], cap: int) -> dict[str, list[str]]:
    """For each version at its cap, the pages that stay."""
    keys = defaultdict(list)
    for found in kept:
        keys[found.version].append(found.key)
    return {version: its for version, its in keys.items() if len(its) == cap}
