"""The small interface that Qdrant Edge and a Qdrant server share."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.util.vectors import Vectors

FORMAT_VERSION = 1

Table = Literal["pages", "records"]
Filter = dict[str, Any]  # Qdrant's own JSON form.
Sparse = tuple[list[int], list[float]]
Fields = list[str] | bool

VISUAL, CODES, WORDS = "visual", "codes", "words"
# Every field that is ever filtered, as a server's strict mode demands.
INDEXED: dict[str, dict[str, str]] = {
    "pages": {"version": "keyword", "content": "keyword", "tags": "keyword", "generation": "integer"},
    "records": {"kind": "keyword", "state": "keyword", "file_name": "keyword"},
    "images": {"version": "keyword"},
}


@dataclass(frozen=True)
class ServerOptions:
    """How to reach a Qdrant server, and how to lay out a new collection on it."""

    api_key: str | None = field(default=None, repr=False)
    grpc_port: int | None = None
    shards: int | None = None
    replicas: int | None = None
    quantize: bool = False


@dataclass
class Point:
    id: str
    payload: dict[str, Any] = field(default_factory=dict)
    vectors: Vectors | None = None
    sparse: dict[str, Sparse] = field(default_factory=dict)
    score: float = 0.0

    @classmethod
    def read(cls, record: Any) -> "Point":
        """From a result of Edge or of qdrant-client, which look alike."""
        vectors = record.vector
        dense = np.array(vectors[VISUAL], dtype=np.float32) if vectors else None
        return cls(str(record.id), record.payload or {}, dense, score=getattr(record, "score", 0.0))


class Backend(Protocol):
    """Until `create_pages`, the pages table reads as empty."""

    exclusive: bool  # No other process can be writing.

    def create_pages(self, dim: int, eight_bit: bool) -> None: ...
    def is_indexed(self, field: str) -> bool: ...
    def index_numbers(self, field: str) -> None: ...
    def upsert(self, table: Table, points: list[Point]) -> None: ...
    def retrieve(self, table: Table, ids: list[str], fields: Fields, vectors: bool) -> list[Point]: ...
    def scroll(
        self, table: Table, where: Filter | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]: ...
    def count(self, table: Table, where: Filter | None) -> int: ...
    def delete(self, table: Table, where: Filter) -> None: ...
    def nearest(
        self, using: str, query: Vectors | Sparse, where: Filter | None, limit: int, fields: Fields
    ) -> list[Point]: ...
    def set_codes(self, codes: dict[str, Sparse], generation: int) -> None: ...
    def put_images(self, images: list[tuple[str, int, bytes]]) -> None: ...
    def get_image(self, version: str, number: int) -> bytes | None: ...
    def delete_images(self, versions: list[str]) -> None: ...
    def flush(self) -> None: ...
    def optimize(self) -> None: ...
    def close(self) -> None: ...


def check_format(found: object, where: str) -> None:
    if found != FORMAT_VERSION:
        raise StoreError(
            f"{where} has format version {found}, but this colpali-rag reads version {FORMAT_VERSION}. "
            "Upgrade colpali-rag."
        )


def among(key: str, values: list[str]) -> Filter:
    return {"key": key, "match": {"any": values}}


def with_ids(ids: list[str]) -> Filter:
    return {"has_id": ids}


def all_of(*conditions: Filter | None) -> Filter | None:
    present = [condition for condition in conditions if condition]
    return {"must": present} if present else None


def none_of(*conditions: Filter) -> Filter:
    return {"must_not": list(conditions)}
