"""Our tables as Milvus collections. A row has its payload as JSON, and names any parts that are in blocks."""

import json
from collections.abc import Sequence
from typing import Any

from colpali_rag.errors import InputError, StoreError
from colpali_rag.store.backends.base import INDEXED, VISUAL, Fields, Point, UnreadableError
from colpali_rag.store.backends.conditions import Condition, HasId, all_of
from colpali_rag.store.backends.milvus.blocks import Blocks, Part, decode_vectors, part_of
from colpali_rag.store.backends.milvus.expressions import among, expression, filter_fields
from colpali_rag.store.backends.milvus.schema import DATA, MOST_CHARS, MOST_ITEMS, NO_INDEX, NO_SPARSE
from colpali_rag.store.backends.milvus.transport import MOST_ROWS, ROWS_AT_ONCE, Row, Transport, in_batches
from colpali_rag.store.backends.milvus.writers import WriterClaim, process
from colpali_rag.util.vectors import Sparse

ATTEMPTS = 50
KEPT_CHANGING = "The index kept changing while it was being read. Try again."
_PAYLOAD = "payload"


class MilvusTable:
    """The records or the images, and what the pages have in common with those."""

    def __init__(self, transport: Transport, blocks: Blocks, claim: WriterClaim, table: str, name: str) -> None:
        self._transport = transport
        self._blocks = blocks
        self._claim = claim
        self._table = table
        self.name = name

    def upsert(self, points: list[Point]) -> None:
        self._write(points, kept={})

    def upsert_if(self, record: Point, condition: Condition) -> None:
        with process.lock:
            its_row = HasId([record.id])
            if not self.count(its_row) or self.count(all_of(its_row, condition)):
                self.upsert([record])

    def retrieve(self, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        found: dict[str, Point] = {}
        for batch in in_batches(list(dict.fromkeys(ids))):
            rows = self._transport.query(self.name, among("id", batch), self._columns(fields, vectors), len(batch))
            found |= {point.id: point for point in self._points(rows, fields, vectors)}
        return [found[each] for each in dict.fromkeys(ids) if each in found]

    def scroll(
        self, where: Condition | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        limit = min(limit, ROWS_AT_ONCE if fields else MOST_ROWS - 1)
        passing = f"({expression(where)}) and id >= {json.dumps(offset)}" if offset else expression(where)
        rows = self._transport.first(self.name, passing, self._columns(fields, ()), limit + 1)
        return self._points(rows[:limit], fields, ()), rows[limit]["id"] if len(rows) > limit else None

    def count(self, where: Condition | None) -> int:
        return self._transport.count(self.name, expression(where))

    def delete(self, where: Condition) -> None:
        with process.lock:
            if self._table != "records":
                self._claim.renew()
            rows = list(self._transport.every(self.name, expression(where), ["parts"]))
            for batch in in_batches(rows):
                self._transport.call("delete", self.name, ids=[row["id"] for row in batch])
            self._blocks.delete([each for row in rows for each in _block_ids(row)])

    def blocks_in_use(self) -> set[str]:
        rows = self._transport.every(self.name, 'parts != "{}"', ["parts"])
        return {each for row in rows for each in _block_ids(row)}

    def _write(self, points: list[Point], kept: dict[str, Part]) -> None:
        """`kept` has the stored vectors of those points that are only amended."""
        if not points:
            return
        rows = []
        contents = []
        for point in {point.id: point for point in points}.values():
            row, large = self._row(point)
            parts = {name: part_of(point.id, data) for name, data in large.items()}
            contents += [(parts[name], data) for name, data in large.items()]
            if point.id in kept:
                parts[VISUAL] = kept[point.id]
            rows.append(row | {"parts": json.dumps({name: part[1:] for name, part in parts.items()})})

        with process.lock:
            # Readers write small records too, such as which pending pages they want first.
            if self._table != "records" or any(point.payload.get("kind") == "document" for point in points):
                self._claim.renew()
            before = {each for row in self._parts_now([point.id for point in points]) for each in _block_ids(row)}
            self._blocks.put(contents)
            self._transport.upsert(self.name, rows)
            self._blocks.delete(sorted(before.difference(*map(_block_ids, rows))))

    def _row(self, point: Point) -> tuple[Row, dict[str, bytes]]:
        """All of a row but `parts`, and by name what must go into blocks."""
        text = json.dumps(point.payload)
        large = {_PAYLOAD: text.encode()} if len(text) > MOST_CHARS else {}
        row = {"id": point.id, DATA: "" if large else text, **filter_fields(point.payload, INDEXED[self._table])}
        if len(row["keys"]) > MOST_ITEMS:
            raise InputError(
                f"{point.payload.get('source', 'A document')} has {len(row['keys']):,} values to filter by, and Milvus "
                f"takes {MOST_ITEMS:,}. Store less metadata."
            )
        return row if self._table == "pages" else row | {"unused": NO_SPARSE}, large

    def _parts_now(self, ids: list[str]) -> list[Row]:
        batches = in_batches(ids)
        return [
            row
            for batch in batches
            for row in self._transport.query(self.name, among("id", batch), ["parts"], len(batch))
        ]

    @staticmethod
    def _columns(fields: Fields, vectors: Sequence[str]) -> list[str]:
        return ["parts", *([DATA] if fields else []), *(name for name in vectors if name != VISUAL)]

    def _points(self, rows: list[Row], fields: Fields, vectors: Sequence[str]) -> list[Point]:
        """A row whose blocks have gone was deleted or rewritten meanwhile, unless it is damaged."""
        names = [name for name, is_wanted in ((_PAYLOAD, fields), (VISUAL, VISUAL in vectors)) if is_wanted]
        for _ in range(ATTEMPTS):
            parts = {row["id"]: {name: part for name, part in parts_of(row).items() if name in names} for row in rows}
            data = self._blocks.get(part for own in parts.values() for part in own.values())
            stale = {row["id"]: row for row in rows if not all(part in data for part in parts[row["id"]].values())}
            if not stale:
                return [
                    _point(row, fields, {name: data[part] for name, part in parts[row["id"]].items()}) for row in rows
                ]

            again = self._transport.query(self.name, among("id", stale), self._columns(fields, vectors), len(stale))
            if any(row["parts"] == stale[row["id"]]["parts"] for row in again):
                raise UnreadableError("A part of a stored row is lost or damaged. Run `colpali-rag repair`.")
            fresh = {row["id"]: stale[row["id"]] | row for row in again}
            rows = [fresh.get(row["id"], row) for row in rows if row["id"] in fresh or row["id"] not in stale]
        raise StoreError(KEPT_CHANGING)


def parts_of(row: Row) -> dict[str, Part]:
    return {name: Part(row["id"], *rest) for name, rest in json.loads(row["parts"]).items()}


def _block_ids(row: Row) -> list[str]:
    return [each for part in parts_of(row).values() for each in part.ids()]


def _point(row: Row, fields: Fields, large: dict[str, bytes]) -> Point:
    try:
        payload: dict[str, Any] = json.loads(large.get(_PAYLOAD) or row[DATA]) if fields else {}
    except ValueError:
        raise UnreadableError("A stored row is damaged. Run `colpali-rag repair`.") from None
    if isinstance(fields, list):
        payload = {name: payload[name] for name in fields if name in payload}

    sparse = {}
    for name, weights in row.items():
        if isinstance(weights, dict) and NO_INDEX not in weights:
            indices = sorted(weights)
            sparse[name] = Sparse(indices, [weights[index] for index in indices])
    vectors = decode_vectors(large[VISUAL]) if VISUAL in large else None
    return Point(row["id"], payload, vectors, sparse, row.get("score", 0.0))
