"""Small named JSON values, which are kept beside the documents' records."""

from colpali_rag.store.backends.base import Backend, Point, point_id
from colpali_rag.store.backends.conditions import Among, HasId
from colpali_rag.store.integrity.checksums import checksum
from colpali_rag.store.payloads import Payload, record_point, value_of


class KeyValues:
    """A key-value store in the catalog, with compare-and-swap."""

    def __init__(self, backend: Backend) -> None:
        self._catalog = backend.catalog
        self._recovery = backend.recovery

    def get(self, name: str) -> Payload | None:
        """None if it is absent or damaged."""
        found = self._catalog.retrieve([_key(name)], True)
        return value_of(found[0]) if found else None

    def put(self, name: str, value: Payload) -> None:
        self._catalog.upsert([_point(name, value)])

    def swap(self, name: str, old: Payload | None, new: Payload) -> None:
        """Compare and swap: write `new` only where there is no value, or it is still `old`."""
        self._catalog.upsert_if(_point(name, new), Among("state", [_state(old)]))

    def keep_spare(self, name: str) -> None:
        if self._recovery:
            for point in self._catalog.retrieve([_key(name)], True):
                self._recovery.put_spare(point)

    def restore_spare(self, name: str) -> Payload | None:
        spare = self._recovery.get_spare() if self._recovery else None
        value = value_of(spare) if spare else None
        if value:
            self.put(name, value)
        return value

    def drop(self, names: list[str]) -> None:
        self._catalog.delete(HasId([_key(name) for name in names]))


def _key(name: str) -> str:
    return point_id("named", name)


def _point(name: str, value: Payload) -> Point:
    return record_point(_key(name), "named", value, state=_state(value))


def _state(value: Payload | None) -> str:
    return f"value-{checksum(value)}"
