"""When the first stage is not worth its cost, and scoring every page is quicker.

Costs are microseconds, fitted to the embedded engine on two cores. Only their ratios matter, so no search is timed.
"""

import math

from colpali_rag.util.vectors import Vectors

_CALL = 1000
_LISTED = 8  # One estimate, found and sent.
_NAMED = 14  # One page that is asked for by its key.
_SCANNED = 0.5  # One page that exact search passes over.
_PAIR = 0.002  # One of a query's vectors with one of a page's,
_NUMBER = 0.00005  # and each number in them.
_ROUNDED = 2  # Vectors in fewer than 16 bits take this many times as long.
# If the first stage gives up, it has wasted at most this share of an exact search.
_WASTE = 0.2


class Budget:
    """What one search may spend on ruling pages out."""

    def __init__(self, exact_cost: float = math.inf) -> None:
        self._left = _WASTE * exact_cost

    @classmethod
    def for_search(cls, query: Vectors, pages: int, vectors_a_page: float | None, bits: int) -> "Budget":
        if vectors_a_page is None:
            return cls()
        pair = (_PAIR + _NUMBER * query.shape[1]) * (_ROUNDED if bits < 16 else 1)
        return cls(pages * (_SCANNED + pair * vectors_a_page * len(query)))

    def allows_a_start(self, candidates: int) -> bool:
        return self._left >= 2 * _CALL + _LISTED * candidates

    def pays_to_list(self, estimates: int) -> bool:
        self._left -= _CALL + _LISTED * estimates
        return self._left >= 0

    def pays_to_score(self, pages: int) -> bool:
        """Their scoring is no waste, since exact search would score them too."""
        self._left -= _CALL + _NAMED * pages
        return self._left >= 0
