"""The payload indexes that range filters need: one for each metadata key that holds numbers or dates."""

from collections.abc import Iterable

from colpali_rag.errors import InputError
from colpali_rag.store.backends.base import Backend, Point, in_range, is_range_field
from colpali_rag.store.filters import filter_fields
from colpali_rag.util.metadata import Metadata

# Each costs files and memory in every segment. Keys that are data, such as one for each invoice, would never end.
MAX_RANGE_KEYS = 256
_LOWEST = -1.7e308


class RangeIndexes:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: set[str] = set()

    def has(self, field: str) -> bool:
        if not self._backend.needs_indexes:
            return True
        if field not in self._known:
            self._refresh()
        return field in self._known

    def check_room(self, metadatas: Iterable[Metadata]) -> None:
        """Refuse metadata that would take the index past its limit, before any work is spent on it."""
        wanted = {name for metadata in metadatas for name in filter_fields(metadata) if is_range_field(name)}
        if wanted <= self._known or self._fits(wanted):
            return
        self.drop_unused()
        if not self._fits(wanted):
            raise InputError(
                f"This metadata would give the index {len(self._known | wanted)} different keys that hold numbers or "
                f"dates; the limit is {MAX_RANGE_KEYS}. Put what varies in the values and not in the keys, or store "
                "numbers that are never compared as strings."
            )

    def cover(self, points: list[Point]) -> None:
        self._known = set()  # Another process may have dropped one.
        for field in {name for point in points for name in point.payload if is_range_field(name)}:
            if not self.has(field):
                self._backend.index_numbers(field)
                self._known.add(field)

    def drop_unused(self) -> None:
        self._refresh()
        for field in list(self._known):
            if not self._is_used(field):
                self._backend.drop_index(field)
                self._known.discard(field)
                if self._backend.exclusive and self._is_used(field):  # A server may refuse to count without it.
                    self._backend.index_numbers(field)  # A page came in between.

    def _is_used(self, field: str) -> bool:
        return bool(self._backend.count("pages", in_range(field, gte=_LOWEST)))

    def _fits(self, wanted: set[str]) -> bool:
        self._refresh()
        return wanted <= self._known or len(self._known | wanted) <= MAX_RANGE_KEYS

    def _refresh(self) -> None:
        self._known = set(filter(is_range_field, self._backend.indexed_fields()))
