"""Small named JSON values, which are kept beside the documents' records."""

from typing import Any

from colpali_rag.store.backends.base import Backend, Point, point_id, with_ids


class Values:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def get(self, name: str) -> dict[str, Any] | None:
        found = self._backend.retrieve("records", [_key(name)], True, False)
        return found[0].payload["value"] if found else None

    def put(self, name: str, value: dict[str, Any]) -> None:
        self._backend.upsert("records", [Point(_key(name), {"kind": "named", "value": value})])

    def drop(self, names: list[str]) -> None:
        self._backend.delete("records", with_ids([_key(name) for name in names]))


def _key(name: str) -> str:
    return point_id("named", name)
