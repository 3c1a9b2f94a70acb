"""Qdrant Edge. It never releases the GIL, so this class runs in a child process."""

import shutil
import uuid
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from filelock import FileLock

from colpali_rag.store.backends.base import CODES, INDEXED, VISUAL, WORDS, Fields, Filter, Point, Table
from colpali_rag.store.records import Sparse
from colpali_rag.util.vectors import Vectors

# Searches wait while Edge rewrites a segment, so segments are kept small.
SEGMENT_KB = 128 * 1024
_Update = edge.UpdateOperation


class EdgeEngine:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Where no parent-death signal exists, a killed parent's engine may still be finishing its call.
        self._lock = FileLock(folder / "engine.lock")
        self._lock.acquire(timeout=120)
        self._shards: dict[str, edge.EdgeShard] = {
            table: edge.EdgeShard.load(str(folder / table))
            for table in ("records", "pages")
            if (folder / table).exists()
        }
        if "records" not in self._shards:
            # Edge refuses a shard with no vectors at all.
            self._create("records", None, {"unused": edge.EdgeSparseVectorParams()})

    def create_pages(self, dim: int, eight_bit: bool) -> None:
        if "pages" in self._shards:
            return
        types = edge.VectorStorageDatatype
        visual = edge.EdgeVectorParams(
            dim,
            edge.Distance.Dot,
            on_disk=True,
            multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim),
            datatype=types.Turbo8 if eight_bit else types.Float16,
            hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=100, full_scan_threshold=10_000),
        )
        sparse = {
            CODES: edge.EdgeSparseVectorParams(on_disk=True, datatype=types.Uint8),
            WORDS: edge.EdgeSparseVectorParams(on_disk=True, modifier=edge.Modifier.Idf),
        }
        self._create("pages", {VISUAL: visual}, sparse)

    def is_indexed(self, field: str) -> bool:
        return "pages" in self._shards and field in self._shards["pages"].info().payload_schema

    def index_numbers(self, field: str) -> None:
        self._shards["pages"].update(_Update.create_field_index(field, edge.PayloadSchemaType.Float))

    def upsert(self, table: Table, points: list[Point]) -> None:
        converted = []
        for point in points:
            vectors: dict[str, Any] = {name: edge.SparseVector(*v) for name, v in point.sparse.items()}
            if point.vectors is not None:
                vectors[VISUAL] = point.vectors.tolist()  # Edge reads lists faster than arrays.
            converted.append(edge.Point(point.id, vectors, point.payload))
        self._shards[table].update(_Update.upsert_points(converted))

    def retrieve(self, table: Table, ids: list[str], fields: Fields, vectors: bool) -> list[Point]:
        if table not in self._shards:
            return []
        found = self._shards[table].retrieve(list(ids), fields, [VISUAL] if vectors else False)
        return [Point.read(record) for record in found]

    def scroll(
        self, table: Table, where: Filter | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        if table not in self._shards:
            return [], None
        found, following = self._shards[table].scroll(edge.ScrollRequest(offset, limit, _filter(where), fields, False))
        return [Point.read(record) for record in found], None if following is None else str(following)

    def count(self, table: Table, where: Filter | None) -> int:
        shard = self._shards.get(table)
        return shard.count(edge.CountRequest(True, _filter(where))) if shard else 0

    def delete(self, table: Table, where: Filter) -> None:
        if table in self._shards:
            self._shards[table].update(_Update.delete_points_by_filter(_condition({"must": [where]})))

    def nearest(
        self, using: str, query: Vectors | Sparse, where: Filter | None, limit: int, fields: Fields
    ) -> list[Point]:
        if "pages" not in self._shards:
            return []
        vector = edge.SparseVector(*query) if isinstance(query, tuple) else query.tolist()
        request = edge.QueryRequest(
            limit, query=edge.Query.Nearest(vector, using), filter=_filter(where), with_payload=fields
        )
        return [Point.read(found) for found in self._shards["pages"].query(request)]

    def set_codes(self, codes: dict[str, Sparse], generation: int) -> None:
        shard = self._shards["pages"]
        ids = [point.id for point in self.retrieve("pages", list(codes), False, False)]
        if ids:
            vectors = [edge.PointVectors(each, {CODES: edge.SparseVector(*codes[each])}) for each in ids]
            shard.update(_Update.update_vectors(vectors))
            shard.update(_Update.set_payload(list(ids), {"generation": generation}))

    def flush(self) -> None:
        for table in sorted(self._shards):  # Pages before the records that make them visible.
            self._shards[table].flush()

    def optimize(self) -> None:
        if sum(shard.optimize() for shard in self._shards.values()):
            self.flush()  # Only this removes the segments that were rewritten.

    def close(self) -> None:
        self.flush()
        while self._shards:
            self._shards.popitem()[1].close()

    def _create(self, table: Table, dense: Any, sparse: dict[str, edge.EdgeSparseVectorParams]) -> None:
        # Built aside and renamed, so that a crash leaves a whole shard or none.
        draft = self._folder / f"{table}.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        optimizers = edge.EdgeOptimizersConfig(
            deleted_threshold=0.05, vacuum_min_vector_number=1, max_segment_size=SEGMENT_KB
        )
        config = edge.EdgeConfig(dense, sparse, on_disk_payload=True, optimizers=optimizers)
        shard = edge.EdgeShard.create(str(draft), config)
        for name, kind in INDEXED[table].items():
            shard.update(_Update.create_field_index(name, getattr(edge.PayloadSchemaType, kind.title())))
        shard.flush()
        shard.close()
        self._shards[table] = edge.EdgeShard.load(str(draft.rename(self._folder / table)))


def _filter(where: Filter | None) -> Any:
    return _condition({"must": [where]}) if where else None


def _condition(node: Filter) -> Any:
    if "has_id" in node:
        return edge.HasIdCondition({uuid.UUID(each) for each in node["has_id"]})
    if "match" in node:
        return edge.FieldCondition(node["key"], match=edge.MatchAny(node["match"]["any"]))
    if "range" in node:
        return edge.FieldCondition(node["key"], range=edge.RangeFloat(**node["range"]))
    clauses: dict[str, Any] = {name: [_condition(part) for part in parts] for name, parts in node.items()}
    return edge.Filter(**clauses)
