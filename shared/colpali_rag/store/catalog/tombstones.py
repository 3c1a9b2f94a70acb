"""Remember which sources were removed, so that their names never come to mean other documents.

Only a hash of each name is kept.
"""

import unicodedata

from colpali_rag.store.backends.base import Backend, among, point_id, scan, with_ids
from colpali_rag.store.payloads import record_point


class Tombstones:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __contains__(self, source: str) -> bool:
        return bool(self._backend.retrieve("records", [_key(source)], False))

    def add(self, source: str) -> None:
        self.add_hashes([_key(source)])

    def discard(self, source: str) -> None:
        if source in self:
            self._backend.delete("records", with_ids([_key(source)]))

    def hashes(self) -> list[str]:
        return [point.id for point in scan(self._backend, "records", among("kind", ["removed"]), False)]

    def add_hashes(self, hashes: list[str]) -> None:
        if hashes:
            self._backend.upsert("records", [record_point(key, "removed", {}) for key in hashes])


def _key(source: str) -> str:
    return point_id("removed", unicodedata.normalize("NFC", source))
