"""The small interface that Qdrant Edge and a Qdrant server share."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Protocol

import numpy as np

from colpali_rag.errors import StoreError
from colpali_rag.store.models import Sparse
from colpali_rag.util.vectors import Vectors

Table = Literal["pages", "records", "images"]  # Only a server has the last.
Filter = dict[str, Any]  # Qdrant's own JSON form.
Fields = list[str] | bool

VISUAL = "visual"
CODES = "codes"
WORDS = "words"
ALL_VECTORS = (VISUAL, CODES, WORDS)
# Every field that is ever filtered, as a server's strict mode demands.
INDEXED: dict[str, dict[str, str]] = {
    "pages": {"version": "keyword", "content": "keyword", "tags": "keyword", "generation": "integer"},
    "records": {"kind": "keyword", "state": "keyword", "file_name": "keyword", "places": "keyword"},
    "images": {"version": "keyword"},
}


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
        named = dict(record.vector or {})
        dense = np.array(named.pop(VISUAL), dtype=np.float32) if VISUAL in named else None
        sparse = {name: Sparse(vector.indices, vector.values) for name, vector in named.items()}
        return cls(str(record.id), record.payload or {}, dense, sparse, getattr(record, "score", 0.0))


class UnreadableError(StoreError):
    """The engine is running, but cannot give back a point or a file that it holds."""


class Files(Protocol):
    """Files that are kept whole. Each has an owner, which is a hash, and a name of its own under that."""

    def put(self, owner: str, name: str, stream: IO[bytes], digest: str | None = None) -> bool:
        """False, and nothing is kept, if the stream's SHA-256 is not `digest`."""

    def open(self, owner: str, name: str, afresh: bool = False) -> IO[bytes] | None:
        """None if it is absent. A damaged one raises `UnreadableError`, now or as it is read.

        With `afresh`, no cache is trusted.
        """

    def has(self, owner: str, name: str) -> bool: ...
    def delete(self, owner: str) -> None: ...
    def owners(self) -> set[str]: ...


class Backend(Protocol):
    """Until `create_pages`, the pages table reads as empty."""

    exclusive: bool  # The store's locks cover every writer, in whichever process.
    work_folder: Path | None  # Where front ends may keep files of their own.
    needs_indexes: bool  # False where any field can be filtered as it is.
    can_wait_for_dim: bool  # Pages can be stored before the width of their vectors is known.

    @property
    def files(self) -> Files: ...
    def create_pages(self, dim: int | None, bits: int) -> None:
        """With no `dim`, the table takes no vectors until it is called again with one."""

    def indexed_fields(self) -> set[str]: ...
    def index_numbers(self, field: str) -> None: ...
    def drop_index(self, field: str) -> None: ...
    def upsert(self, table: Table, points: list[Point]) -> None: ...
    def upsert_if(self, record: Point, condition: Filter) -> None:
        """Write a record that is new, or whose stored form passes the condition."""

    def amend(self, pages: list[Point]) -> None:
        """Set these sparse vectors, then these payload fields. A page that has gone stays gone."""

    def retrieve(self, table: Table, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]: ...
    def scroll(
        self, table: Table, where: Filter | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]: ...
    def count(self, table: Table, where: Filter | None) -> int: ...
    def delete(self, table: Table, where: Filter) -> None: ...
    def nearest(
        self, using: str, query: Vectors | Sparse, where: Filter | None, limit: int, fields: Fields
    ) -> list[Point]: ...
    def put_images(self, images: list[tuple[str, int, bytes]]) -> None: ...
    def get_image(self, version: str, number: int) -> bytes | None: ...
    def delete_images(self, versions: list[str]) -> None: ...
    def put_spare(self, record: Point) -> None:
        """Keep a second copy of the one record without which no page can be used."""

    def get_spare(self) -> Point | None: ...
    def rebuild(self, table: Table) -> None:
        """Make a table again from the points that can be read."""

    def set_aside(self) -> list[str]:
        """The places where damaged files were put."""

    def mark_format(self) -> None:
        """Say that the index has today's format, so that older releases keep out."""

    def siblings(self) -> list[str]:
        """The names of our collections at this location."""

    def drop(self) -> None:
        """Close the collection, and remove all of it. After a kill it is whole, or gone."""

    def flush(self) -> None: ...
    def optimize(self) -> None: ...
    def close(self) -> None: ...


def is_range_field(name: str) -> bool:
    """Each metadata key that holds numbers or dates has a payload field of its own, which needs an index."""
    return name.startswith(("number_", "time_"))


def point_id(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))


def scan(backend: Backend, table: Table, where: Filter | None, fields: Fields) -> Iterator[Point]:
    offset = None
    while True:
        points, offset = backend.scroll(table, where, fields, 256, offset)
        yield from points
        if offset is None:
            return


def among(key: str, values: list[str]) -> Filter:
    return {"key": key, "match": {"any": values}}


def with_ids(ids: list[str]) -> Filter:
    return {"has_id": ids}


def in_range(key: str, **bounds: float) -> Filter:
    """Bounds are named gt, gte, lt and lte."""
    return {"key": key, "range": bounds}


def any_of(*conditions: Filter) -> Filter:
    return {"should": list(conditions)}


def all_of(*conditions: Filter | None) -> Filter:
    return {"must": [condition for condition in conditions if condition]}


def none_of(*conditions: Filter) -> Filter:
    return {"must_not": list(conditions)}
