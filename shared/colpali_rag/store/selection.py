"""Say which pages a read may see, without knowing how the engine filters."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from colpali_rag.store.backends.conditions import Among, AnyOf, Condition, HasId, InRange, NoneOf, all_of
from colpali_rag.store.filters import equal_to_any

# In place of a codebook's generation, for a page that has no vectors yet.
PENDING = -1
PENDING_SCAN = -2
# The tag of a page with an image and no usable text, until OCR has read it. Every other tag is a hash.
UNREAD_SCAN = "unread scan"


@dataclass(frozen=True)
class Selection:
    """A set of pages, given by a condition. It starts as every page, and each method returns a narrower one."""

    _condition: Condition | None = None

    def only(self, keys: Iterable[str]) -> "Selection":
        return self._and(HasId(list(keys)))

    def of_versions(self, versions: Iterable[str]) -> "Selection":
        return self._and(Among("version", list(versions)))

    def of_sources(self, sources: Iterable[str]) -> "Selection":
        """Those of these sources, or of another Unicode form of one."""
        return self._and(equal_to_any("source", sources))

    def numbered(self, number: int) -> "Selection":
        return self._and(equal_to_any("page_number", [number]))

    def with_content(self, content: str) -> "Selection":
        return self._and(Among("content", [content]))

    def without_versions(self, versions: Iterable[str]) -> "Selection":
        listed = list(versions)
        return self._and(NoneOf([Among("version", listed)])) if listed else self

    def without(self, keys: Iterable[str]) -> "Selection":
        listed = list(keys)
        return self._and(NoneOf([HasId(listed)])) if listed else self

    def embedded(self) -> "Selection":
        return self._and(InRange("generation", gt=PENDING))

    def pending(self) -> "Selection":
        return self._and(InRange("generation", lte=PENDING))

    def pending_scans(self) -> "Selection":
        return self._and(InRange("generation", lte=PENDING_SCAN))

    def unread_scans(self) -> "Selection":
        return self._and(Among("tags", [UNREAD_SCAN]))

    def capped(self, kept: Mapping[str, list[str]]) -> "Selection":
        """Of each version in `kept`, only the pages that are listed for it."""
        if not kept:
            return self
        keys = list(itertools.chain.from_iterable(kept.values()))
        return self._and(AnyOf([NoneOf([Among("version", list(kept))]), HasId(keys)]))

    def not_coded_by(self, generations: Iterable[int]) -> "Selection":
        # As ranges, which an index answers at once; a negation would visit every page.
        gaps = itertools.pairwise([PENDING, *sorted(generations), 2**31])
        return self._and(AnyOf([InRange("generation", gt=low, lt=high) for low, high in gaps]))

    def _and(self, condition: Condition) -> "Selection":
        return Selection(all_of(self._condition, condition) if self._condition else condition)


ALL_PAGES = Selection()


def condition_of(selection: Selection) -> Condition | None:
    return selection._condition
