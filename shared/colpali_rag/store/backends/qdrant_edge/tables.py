"""The two tables of an embedded index, as calls to the engine."""

from collections.abc import Sequence

from colpali_rag.errors import StoreError
from colpali_rag.store.backends.base import VISUAL, Fields, Point, TableName, UnreadableError
from colpali_rag.store.backends.conditions import Condition
from colpali_rag.store.backends.qdrant_edge.session import Session
from colpali_rag.store.backends.qdrant_edge.shards import Shards
from colpali_rag.util.vectors import Sparse, Vectors


class _EdgeTable:
    """What the two tables have in common."""

    _name: TableName

    def __init__(self, session: Session) -> None:
        self._session = session
        self._call = session.call

    def retrieve(self, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        try:
            return self._call(Shards.retrieve, self._name, ids, fields, vectors)
        except StoreError:
            # This fails too, unless the engine is sound or has just started again.
            self._call(Shards.count, "records", None)

        try:
            return self._call(Shards.retrieve, self._name, ids, fields, vectors)
        except StoreError as error:
            self._session.check_open()
            raise UnreadableError(str(error)) from None

    def scroll(
        self, where: Condition | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        return self._call(Shards.scroll, self._name, where, fields, limit, offset)

    def count(self, where: Condition | None) -> int:
        return self._call(Shards.count, self._name, where)

    def delete(self, where: Condition) -> None:
        self._call(Shards.delete, self._name, where)


class EdgeCatalog(_EdgeTable):
    """The shard of records."""

    _name = "records"

    def upsert(self, points: list[Point]) -> None:
        self._session.need_room_for_a_record()
        self._call(Shards.upsert, self._name, points)

    def upsert_if(self, record: Point, condition: Condition) -> None:
        self._call(Shards.upsert_if, record, condition)


class EdgePages(_EdgeTable):
    """The shard of pages, with their vectors and the indexes of their fields."""

    _name = "pages"

    def create(self, dim: int | None, bits: int) -> None:
        self._session.need_room()
        self._call(Shards.create_pages, dim, bits)

    def upsert(self, points: list[Point]) -> None:
        self._session.need_room(3 * sum(point.vectors.nbytes for point in points if point.vectors is not None))
        self._call(Shards.upsert, self._name, points)

    def amend(self, pages: list[Point]) -> None:
        self._session.need_room(self._session.reserve)
        self._call(Shards.amend, pages)

    def best_by_sparse(
        self, name: str, query: Sparse, where: Condition | None, limit: int, fields: Fields
    ) -> list[Point]:
        return self._call(Shards.nearest, name, query, where, limit, fields)

    def best_by_maxsim(self, query: Vectors, where: Condition | None, limit: int, fields: Fields) -> list[Point]:
        return self._call(Shards.nearest, VISUAL, query, where, limit, fields)

    def indexed_fields(self) -> set[str]:
        return self._call(Shards.indexed_fields)

    def index_numbers(self, field: str) -> None:
        self._call(Shards.index_numbers, field)

    def drop_index(self, field: str) -> None:
        self._call(Shards.drop_index, field)
