"""Remember which sources were removed, so that their names never come to mean other documents.

Only a hash of each name is kept.
"""

import unicodedata

from colpali_rag.store.backends.base import Catalog, point_id, scan
from colpali_rag.store.backends.conditions import Among, HasId
from colpali_rag.store.payloads import record_point


class Tombstones:
    """A tombstone for each source that was removed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __contains__(self, source: str) -> bool:
        return bool(self._catalog.retrieve([_key(source)], False))

    def add(self, source: str) -> None:
        self.add_hashes([_key(source)])

    def discard(self, source: str) -> None:
        if source in self:
            self._catalog.delete(HasId([_key(source)]))

    def hashes(self) -> list[str]:
        return [point.id for point in scan(self._catalog, Among("kind", ["removed"]), False)]

    def add_hashes(self, hashes: list[str]) -> None:
        if hashes:
            self._catalog.upsert([record_point(key, "removed", {}) for key in hashes])


def _key(source: str) -> str:
    return point_id("removed", unicodedata.normalize("NFC", source))
