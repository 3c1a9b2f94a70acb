"""Small named JSON values, which are kept beside the documents' records."""

from colpali_rag.store.backends.base import Backend, Point, among, point_id, with_ids
from colpali_rag.store.integrity.checksums import checksum
from colpali_rag.store.payloads import Payload, record_point, value_of


class KeyValues:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def get(self, name: str) -> Payload | None:
        """None if it is absent or damaged."""
        found = self._backend.retrieve("records", [_key(name)], True)
        return value_of(found[0]) if found else None

    def put(self, name: str, value: Payload) -> None:
        self._backend.upsert("records", [_point(name, value)])

    def swap(self, name: str, old: Payload | None, new: Payload) -> None:
        """Write `new` only where there is no value, or it is still `old`. Of racing writers, one wins."""
        self._backend.upsert_if(_point(name, new), among("state", [_state(old)]))

    def keep_spare(self, name: str) -> None:
        for point in self._backend.retrieve("records", [_key(name)], True):
            self._backend.put_spare(point)

    def restore_spare(self, name: str) -> Payload | None:
        spare = self._backend.get_spare()
        value = value_of(spare) if spare else None
        if value:
            self.put(name, value)
        return value

    def drop(self, names: list[str]) -> None:
        self._backend.delete("records", with_ids([_key(name) for name in names]))


def _key(name: str) -> str:
    return point_id("named", name)


def _point(name: str, value: Payload) -> Point:
    return record_point(_key(name), "named", value, state=_state(value))


def _state(value: Payload | None) -> str:
    return f"value-{checksum(value)}"
