"""What the store keeps beside the pages: small named records, and one record for each document."""

import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from colpali_rag.store.backends.base import Backend, Fields, Filter, Point, Table, all_of, among, with_ids
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import file_name_of


def point_id(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))


def scan(backend: Backend, table: Table, where: Filter | None, fields: Fields) -> Iterator[Point]:
    offset = None
    while True:
        points, offset = backend.scroll(table, where, fields, 256, offset)
        yield from points
        if offset is None:
            return


@dataclass(frozen=True)
class DocumentRecord:
    """Only pages of `version` are visible, so writing this record is what commits a document."""

    source: str
    version: str | None = None
    hidden: list[str] = field(default_factory=list)  # Versions being written, or awaiting removal.
    state: Literal["writing", "cleaning", "settled"] = "settled"
    content: str | None = None
    pages: int = 0
    metadata: Metadata = field(default_factory=dict)
    stamp: str | None = None
    root: str | None = None  # What a file's source is relative to: "" if nothing, None if not a file.


class Records:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def get(self, name: str) -> dict[str, Any] | None:
        found = self._backend.retrieve("records", [point_id("named", name)], True, False)
        return found[0].payload["value"] if found else None

    def put(self, name: str, value: dict[str, Any]) -> None:
        self._backend.upsert("records", [Point(point_id("named", name), {"kind": "named", "value": value})])

    def drop(self, names: list[str]) -> None:
        self._backend.delete("records", with_ids([point_id("named", name) for name in names]))

    def document(self, source: str) -> DocumentRecord | None:
        return self.documents([source]).get(source)

    def documents(self, sources: list[str]) -> dict[str, DocumentRecord]:
        ids = [point_id("document", source) for source in set(sources)]
        found = map(_document, self._backend.retrieve("records", ids, True, False)) if ids else ()
        return {record.source: record for record in found}

    def all_documents(self, where: Filter | None = None) -> Iterator[DocumentRecord]:
        return map(_document, scan(self._backend, "records", all_of(among("kind", ["document"]), where), True))

    def unsettled(self) -> list[DocumentRecord]:
        return list(self.all_documents(among("state", ["writing", "cleaning"])))

    def put_document(self, record: DocumentRecord) -> None:
        payload = {
            "kind": "document",
            "state": record.state,
            "file_name": file_name_of(record.source),
            "value": asdict(record),
        }
        self._backend.upsert("records", [Point(point_id("document", record.source), payload)])

    def drop_document(self, source: str) -> None:
        self._backend.delete("records", with_ids([point_id("document", source)]))


def _document(point: Point) -> DocumentRecord:
    return DocumentRecord(**point.payload["value"])
