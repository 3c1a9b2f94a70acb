"""Say which pages a read may see, without knowing how the engine filters."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from colpali_rag.store.backends.base import Filter, all_of, among, any_of, in_range, none_of, with_ids

# In place of a codebook's generation, for a page that has no vectors yet.
PENDING = -1
PENDING_SCAN = -2


@dataclass(frozen=True)
class Selection:
    """Every page, until it is narrowed. Each method returns a narrower selection."""

    _filter: Filter | None = None

    def only(self, keys: Iterable[str]) -> "Selection":
        return self._and(with_ids(list(keys)))

    def of_versions(self, versions: Iterable[str]) -> "Selection":
        return self._and(among("version", list(versions)))

    def with_content(self, content: str) -> "Selection":
        return self._and(among("content", [content]))

    def without_versions(self, versions: Iterable[str]) -> "Selection":
        listed = list(versions)
        return self._and(none_of(among("version", listed))) if listed else self

    def without(self, keys: Iterable[str]) -> "Selection":
        listed = list(keys)
        return self._and(none_of(with_ids(listed))) if listed else self

    def embedded(self) -> "Selection":
        return self._and(in_range("generation", gt=PENDING))

    def pending(self) -> "Selection":
        return self._and(in_range("generation", lte=PENDING))

    def pending_scans(self) -> "Selection":
        return self._and(in_range("generation", lte=PENDING_SCAN))

    def capped(self, kept: Mapping[str, list[str]]) -> "Selection":
        """Of each version in `kept`, only the pages that are listed for it."""
        if not kept:
            return self
        keys = list(itertools.chain.from_iterable(kept.values()))
        return self._and(any_of(none_of(among("version", list(kept))), with_ids(keys)))

    def not_coded_by(self, generations: Iterable[int]) -> "Selection":
        # As ranges, which an index answers at once; a negation would visit every page.
        gaps = itertools.pairwise([PENDING, *sorted(generations), 2**31])
        return self._and(any_of(*(in_range("generation", gt=low, lt=high) for low, high in gaps)))

    def _and(self, condition: Filter) -> "Selection":
        return Selection(all_of(self._filter, condition) if self._filter else condition)


ALL_PAGES = Selection()


def filter_of(selection: Selection) -> Filter | None:
    return selection._filter
