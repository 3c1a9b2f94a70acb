"""What a back end provides: page vectors, a catalog and blobs, and where it can, range indexes and recovery.

A read sees every write that has returned, and counts are exact. `tests/support/memory_backend.py` is a whole
example, and `tests/store/test_contract*.py` say whether a back end is right.
"""

import heapq
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Protocol

from colpali_rag.errors import StoreError
from colpali_rag.store.backends.conditions import Condition
from colpali_rag.store.locks import WriterLocks
from colpali_rag.util.vectors import Sparse, Vectors

TableName = Literal["pages", "records"]
# The payload fields to return: these, all or none.
Fields = list[str] | bool

VISUAL = "visual"
CODES = "codes"
WORDS = "words"
ALL_VECTORS = (VISUAL, CODES, WORDS)
# Every field that a condition may name, apart from the range fields.
INDEXED: dict[str, dict[str, str]] = {
    "pages": {"version": "keyword", "content": "keyword", "tags": "keyword", "generation": "integer"},
    "records": {"kind": "keyword", "state": "keyword", "file_name": "keyword", "places": "keyword", "order": "integer"},
    "images": {"version": "keyword"},
}
_SCORED_AT_ONCE = 16
_ATTEMPTS = 50


@dataclass
class Point:
    """A row of a table: a UUID, a payload of JSON values, and for a page its vectors."""

    id: str
    payload: dict[str, Any] = field(default_factory=dict)
    vectors: Vectors | None = None
    sparse: dict[str, Sparse] = field(default_factory=dict)
    score: float = 0.0


@dataclass(frozen=True)
class ServerOptions:
    """How to reach a server, and how to lay out a new collection on it."""

    api_key: str | None = field(default=None, repr=False)
    grpc_port: int | None = None
    shards: int | None = None
    replicas: int | None = None
    quantize: bool = False


@dataclass(frozen=True)
class BackendLimits:
    """What a back end can take. The store keeps within these."""

    # The numbers in one page's vectors. This is a Qdrant server's limit, so that any index can move to one.
    max_page_floats: int = 1_048_575
    # The results of one sparse search. The store asks again for more.
    max_results: int = 2**31
    # The metadata keys that hold numbers or dates. Each has an index, which costs files and memory.
    max_range_keys: int = 256
    # The keys and values in one page's metadata, together.
    max_tags: int = 2**31
    # The vectors to write between calls of `optimize`, so that none of those takes long.
    compact_every: int = 400_000
    # Whether pages can be stored before the width of their vectors is known.
    can_wait_for_dim: bool = True


class UnreadableError(StoreError):
    """The back end is running, but cannot give back a point or a file that it holds."""


class Table(Protocol):
    """Points by their ids."""

    def upsert(self, points: list[Point]) -> None:
        """Write each point whole, in place of any that has its id."""

    def retrieve(self, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        """Those of the points that exist, with the named vectors."""

    def scroll(
        self, where: Condition | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        """Points in order of id, from `offset` on, and the offset of the next ones if there are more."""

    def count(self, where: Condition | None) -> int: ...
    def delete(self, where: Condition) -> None: ...


class Catalog(Table, Protocol):
    """The table of small records: documents, tombstones, settings, leases and codebooks."""

    def upsert_if(self, record: Point, condition: Condition) -> None:
        """Compare and swap: write a record that is new, or whose stored form passes the condition."""


class PageVectors(Table, Protocol):
    """The table of pages, any of which may lack any kind of vector. Until `create`, it reads as empty."""

    def create(self, dim: int | None, bits: int) -> None:
        """Get ready for vectors of this width, kept in `bits` a number or more. It is called before each write."""

    def amend(self, pages: list[Point]) -> None:
        """Set these sparse vectors, then these payload fields. A page that has gone stays gone."""

    def best_by_sparse(
        self, name: str, query: Sparse, where: Condition | None, limit: int, fields: Fields
    ) -> list[Point]:
        """The pages with the highest dot product, among those that share an index with the query.

        For `WORDS`, each query weight is first multiplied by BM25's inverse document frequency.
        """

    def best_by_maxsim(self, query: Vectors, where: Condition | None, limit: int, fields: Fields) -> list[Point]:
        """The pages with the highest MaxSim. This scores them in the client; a database that can should override it."""
        for _ in range(_ATTEMPTS):
            ids = [point.id for point in scan(self, where, False)]
            scored = []
            for start in range(0, len(ids), _SCORED_AT_ONCE):
                for page in self.retrieve(ids[start : start + _SCORED_AT_ONCE], fields, [VISUAL]):
                    score = None if page.vectors is None else float((query @ page.vectors.T).max(axis=1).sum())
                    scored.append((score, page.id, page.payload))

            # These calls are no snapshot. If a page went meanwhile, the rest may be part of a deleted document.
            if len(scored) == len(ids):
                pages = (Point(key, payload, score=score) for score, key, payload in scored if score is not None)
                return heapq.nlargest(limit, pages, key=lambda page: page.score)
        raise StoreError("The index kept changing during the search. Try again.")


class Blobs(Protocol):
    """Page images by version and number, and whole files by owner, which is a hash, and name."""

    def put_images(self, images: list[tuple[str, int, bytes]]) -> None: ...
    def get_image(self, version: str, number: int) -> bytes | None: ...
    def delete_images(self, versions: list[str]) -> None: ...
    def put(self, owner: str, name: str, stream: IO[bytes], digest: str | None = None) -> bool:
        """Keep a file. If the stream's SHA-256 is not `digest`, keep nothing and return False."""

    def open(self, owner: str, name: str, afresh: bool = False) -> IO[bytes] | None:
        """The file, if it is there. A damaged one raises `UnreadableError`, now or as it is read.

        With `afresh`, no cache is trusted.
        """

    def has(self, owner: str, name: str) -> bool: ...
    def delete(self, owner: str) -> None: ...
    def owners(self) -> set[str]: ...


class FieldIndexes(Protocol):
    """The indexes of the pages' payload fields, for a database that cannot compare numbers without one."""

    def indexed_fields(self) -> set[str]: ...
    def index_numbers(self, field: str) -> None: ...
    def drop_index(self, field: str) -> None: ...


class Recovery(Protocol):
    """Ways back from damage, for a back end that looks after its own files."""

    def put_spare(self, record: Point) -> None:
        """Keep a second copy of the one record without which no page can be used."""

    def get_spare(self) -> Point | None: ...
    def rebuild(self, table: TableName) -> None:
        """Make a table again from the points that can be read."""

    def set_aside(self) -> list[str]:
        """The places where damaged files were put."""


class Backend(Protocol):
    """One open collection. Subclass it to inherit the defaults."""

    pages: PageVectors
    catalog: Catalog
    blobs: Blobs
    limits: BackendLimits = BackendLimits()
    field_indexes: FieldIndexes | None = None
    recovery: Recovery | None = None
    # For a collection on this machine: its folder, and locks that every process which writes to it takes.
    folder: Path | None = None
    locks: WriterLocks | None = None

    def siblings(self) -> list[str]:
        """The names of our collections at this location."""

    def drop(self) -> None:
        """Remove all of the collection. After a kill it is whole, or gone."""

    def close(self) -> None: ...

    def mark_format(self) -> None:
        """Say that the collection has today's format, so that older releases keep out."""
        return

    def flush(self) -> None:
        """Make what was written survive a power cut, if the database does not see to that."""
        return

    def optimize(self) -> None:
        """Index what is new and free what was deleted, if the database does not see to that."""
        return

    def sweep(self) -> None:
        """Remove what a killed write has left behind, if that can happen. It may read all of the collection."""
        return


def is_range_field(name: str) -> bool:
    """Each metadata key that holds numbers or dates has a payload field of its own."""
    return name.startswith(("number_", "time_"))


def range_fields(payload: dict[str, Any]) -> set[str]:
    """Those in which a page has a value."""
    return {name for name, values in payload.items() if values and is_range_field(name)}


def point_id(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, repr(parts)))


def scan(table: Table, where: Condition | None, fields: Fields) -> Iterator[Point]:
    """Every point that passes, a few at a time."""
    offset = None
    while True:
        points, offset = table.scroll(where, fields, 256, offset)
        yield from points
        if offset is None:
            return
