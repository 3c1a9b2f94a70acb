"""The indexes that range filters need: one for each metadata key that holds numbers or dates."""

from collections.abc import Iterable

from colpali_rag.errors import InputError
from colpali_rag.store.backends.base import Backend, Point, is_range_field, range_fields
from colpali_rag.store.backends.conditions import InRange
from colpali_rag.store.filters import filter_fields
from colpali_rag.util.metadata import Metadata

_LOWEST = -1.7e308


class RangeIndexes:
    """Makes an index for each range field as it appears, and drops those that no page uses."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._indexes = backend.field_indexes
        self._known: set[str] = set()

    def has(self, field: str) -> bool:
        """Whether the field can be compared."""
        return self._indexes is None or field in self._known or field in self._refresh()

    def check_room(self, metadatas: Iterable[Metadata]) -> None:
        """Refuse metadata that would take the index past its limit, before any work is spent on it."""
        # Every page has a number, which takes an index too.
        every = [filter_fields(metadata) for metadata in (*metadatas, {"page_number": 1})]
        tags, most = max(len(fields["tags"]) for fields in every), self._backend.limits.max_tags
        if tags > most:
            raise InputError(f"This metadata has {tags:,} keys and values, and this store takes {most:,}. Store less.")

        wanted = {name for fields in every for name in fields if is_range_field(name)}
        if wanted <= self._known or self._fits(wanted):
            return
        self.drop_unused()
        if not self._fits(wanted):
            raise InputError(
                f"This metadata would give the index {len(self._known | wanted)} different keys that hold numbers or "
                f"dates; the limit is {self._backend.limits.max_range_keys}. Put what varies in the values and not in "
                "the keys, or store numbers that are never compared as strings."
            )

    def cover(self, points: list[Point]) -> None:
        # Another process may have dropped an index, so nothing is taken as known.
        self._known = set()
        for field in {name for point in points for name in range_fields(point.payload)}:
            if self._indexes and not self.has(field):
                self._indexes.index_numbers(field)
                self._known.add(field)

    def drop_unused(self) -> None:
        for field in list(self._refresh()):
            if self._indexes and not self._is_used(field):
                self._indexes.drop_index(field)
                self._known.discard(field)

                # A page may have come in between. A server refuses to count without the index, so it is not asked.
                if self._backend.folder and self._is_used(field):
                    self._indexes.index_numbers(field)

    def _is_used(self, field: str) -> bool:
        return bool(self._backend.pages.count(InRange(field, gte=_LOWEST)))

    def _fits(self, wanted: set[str]) -> bool:
        known = self._refresh()
        return wanted <= known or len(known | wanted) <= self._backend.limits.max_range_keys

    def _refresh(self) -> set[str]:
        if self._indexes:
            self._known = set(filter(is_range_field, self._indexes.indexed_fields()))
        return self._known
