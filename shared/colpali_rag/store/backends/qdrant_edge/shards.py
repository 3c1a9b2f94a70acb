"""Qdrant Edge over the folder of one collection. It never releases the GIL, so it runs in the engine's process."""

import gc
import shutil
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import qdrant_edge as edge
from filelock import FileLock

from colpali_rag.store.backends.base import (
    CODES,
    INDEXED,
    VISUAL,
    WORDS,
    Fields,
    Point,
    TableName,
    is_range_field,
    range_fields,
)
from colpali_rag.store.backends.conditions import AllOf, Among, AnyOf, Condition, HasId, InRange, NoneOf
from colpali_rag.store.backends.qdrant_edge import private_files, quarantine
from colpali_rag.store.backends.qdrant_edge.seal import SEAL, TABLES, write_seal
from colpali_rag.store.backends.qdrant_results import read_point
from colpali_rag.util.vectors import Sparse, Vectors

# Searches wait while Edge rewrites a segment, so segments are kept small.
SEGMENT_KB = 128 * 1024
# Edge rewrites a segment to index it. At its default of 10 MB, it then merges the pieces over and over.
_INDEX_AT_KB = 96 * 1024
# This is a whole table, which is to replace the one in use.
_NEXT_PAGES = "pages.next"
_Update = edge.UpdateOperation


class Shards:
    """The two Edge shards of a collection, its pages and its records. Opening them checks their files first."""

    def __init__(self, folder: Path) -> None:
        # Reading vectors makes many lists, and each collection would visit every imported object.
        gc.freeze()
        self._folder = folder
        # Where no parent-death signal exists, a killed parent's own engine may still be finishing its call.
        self._lock = FileLock(folder / "engine.lock", thread_local=False)
        self._lock.acquire(timeout=120)
        self._shards: dict[str, edge.EdgeShard] = {}
        self._visual = False
        try:
            _finish_replacing(folder)
            self._load(quarantine.damaged_parts(folder))
        except BaseException:
            self.abandon()
            raise

    def create_pages(self, dim: int | None, bits: int) -> None:
        if "pages" in self._shards and (dim is None or self._has_visual()):
            return
        types = edge.VectorStorageDatatype
        dense = None if dim is None else {VISUAL: _visual(dim, bits)}
        sparse = {
            CODES: edge.EdgeSparseVectorParams(on_disk=True, datatype=types.Uint8),
            WORDS: edge.EdgeSparseVectorParams(on_disk=True, modifier=edge.Modifier.Idf),
        }
        if "pages" in self._shards:
            self._copy_pages(dense, sparse)
        else:
            self._create("pages", dense, sparse)

    def indexed_fields(self) -> set[str]:
        return set(self._shards["pages"].info().payload_schema) if "pages" in self._shards else set()

    def index_numbers(self, field: str) -> None:
        self._shards["pages"].update(_Update.create_field_index(field, edge.PayloadSchemaType.Float))

    def drop_index(self, field: str) -> None:
        self._shards["pages"].update(_Update.delete_field_index(field))

    def upsert(self, table: TableName, points: list[Point]) -> None:
        self._shards[table].update(_Update.upsert_points([_point(point) for point in points]))

    def upsert_if(self, record: Point, condition: Condition) -> None:
        self._shards["records"].update(_Update.upsert_points([_point(record)], _filter(condition)))

    def amend(self, pages: list[Point]) -> None:
        shard = self._shards["pages"]
        present = {point.id for point in self.retrieve("pages", [page.id for page in pages], False)}
        pages = [page for page in pages if page.id in present]
        vectors = [edge.PointVectors(page.id, _vectors(page)) for page in pages if page.sparse]
        if vectors:
            shard.update(_Update.update_vectors(vectors))
        for page in pages:
            shard.update(_Update.set_payload([page.id], page.payload))

    def retrieve(self, table: TableName, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        if table not in self._shards:
            return []
        names = [name for name in vectors if name != VISUAL or self._has_visual()]
        found = self._shards[table].retrieve(list(ids), fields, names or False)
        return [read_point(record) for record in found]

    def scroll(
        self, table: TableName, where: Condition | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        if table not in self._shards:
            return [], None
        found, following = self._shards[table].scroll(edge.ScrollRequest(offset, limit, _filter(where), fields, False))
        return [read_point(record) for record in found], None if following is None else str(following)

    def count(self, table: TableName, where: Condition | None) -> int:
        shard = self._shards.get(table)
        return shard.count(edge.CountRequest(True, _filter(where))) if shard else 0

    def delete(self, table: TableName, where: Condition) -> None:
        if table in self._shards:
            self._shards[table].update(_Update.delete_points_by_filter(_filter(where)))

    def nearest(
        self, using: str, query: Vectors | Sparse, where: Condition | None, limit: int, fields: Fields
    ) -> list[Point]:
        if "pages" not in self._shards or (using == VISUAL and not self._has_visual()):
            return []
        vector = edge.SparseVector(*query) if isinstance(query, tuple) else query.tolist()
        request = edge.QueryRequest(
            limit, query=edge.Query.Nearest(vector, using), filter=_filter(where), with_payload=fields
        )
        return [read_point(found) for found in self._shards["pages"].query(request)]

    def rebuild(self, table: TableName) -> None:
        self.close()
        self._load({table})

    def flush(self) -> None:
        # Pages go before the records that make them visible.
        for table in sorted(self._shards):
            self._shards[table].flush()

    def optimize(self) -> None:
        is_rewritten = False
        for table, shard in self._shards.items():
            private_files.begin_compaction(self._folder / table)
            is_rewritten |= shard.optimize()
            private_files.end_compaction(self._folder / table)
        if is_rewritten:
            # Only this removes the segments that were rewritten.
            self.flush()

    def close(self) -> None:
        self.flush()
        while self._shards:
            self._shards.popitem()[1].close()
        # On a full disk, the next start does without it, as after a kill.
        with suppress(OSError):
            write_seal(self._folder)

    def abandon(self) -> None:
        """Let go of the files, in whatever state, so that this process can open them again."""
        self._shards.clear()
        self._lock.release()

    def _load(self, damaged: set[str]) -> None:
        folder = self._folder
        self._visual = False
        if damaged:
            quarantine.set_aside(folder, damaged)

        # Loading changes the files.
        (folder / SEAL).unlink(missing_ok=True)
        for table in TABLES:
            if (folder / table).exists():
                self._shards[table] = _load_shard(folder / table)
                if not INDEXED[table].keys() <= self._shards[table].info().payload_schema.keys():
                    # An older format had fewer indexes.
                    _index(self._shards[table], table)

        if "records" not in self._shards:
            # Edge refuses a shard with no vectors at all.
            self._create("records", None, {"unused": edge.EdgeSparseVectorParams()})
        for case in quarantine.pending_cases(folder):
            if "pages" not in self._shards:
                staging = self._staging_folder("pages")
                if quarantine.copy_config(case, "pages", staging):
                    self._install("pages", edge.EdgeShard.load(str(staging)), staging)
            for table in TABLES:
                if table in self._shards:
                    self._take_in(table, quarantine.salvage(case, table, folder))
            self.flush()
            quarantine.close_case(case)

    def _take_in(self, table: TableName, salvaged: Iterable[Point]) -> None:
        ranges: set[str] = set()
        for point in salvaged:
            ranges |= range_fields(point.payload)
            if not self.retrieve(table, [point.id], False):
                # Edge refuses a malformed point with a bare Exception.
                with suppress(Exception):
                    self.upsert(table, [point])
        # Indexes live in segments, and may have left with them.
        _index(self._shards[table], table)
        for field in ranges:
            self.index_numbers(field)

    def _has_visual(self) -> bool:
        self._visual = self._visual or private_files.has_dense_vector(self._folder / "pages", VISUAL)
        return self._visual

    def _copy_pages(self, dense: Any, sparse: dict[str, edge.EdgeSparseVectorParams]) -> None:
        """Into a table that takes vectors. Edge can add a kind of vector in place, but not one that stays on disk."""
        staging = self._staging_folder("pages")
        shard = edge.EdgeShard.create(str(staging), _config(dense, sparse))
        _index(shard, "pages")
        for field in filter(is_range_field, self.indexed_fields()):
            shard.update(_Update.create_field_index(field, edge.PayloadSchemaType.Float))

        offset = None
        while True:
            found, offset = self._shards["pages"].scroll(edge.ScrollRequest(offset, 256, None, True, True))
            shard.update(_Update.upsert_points([_point(read_point(record)) for record in found]))
            if offset is None:
                break

        shard.flush()
        shard.close()
        self._shards.pop("pages").close()
        staging.rename(self._folder / _NEXT_PAGES)
        _finish_replacing(self._folder)
        self._shards["pages"] = _load_shard(self._folder / "pages")

    def _create(self, table: TableName, dense: Any, sparse: dict[str, edge.EdgeSparseVectorParams]) -> None:
        staging = self._staging_folder(table)
        self._install(table, edge.EdgeShard.create(str(staging), _config(dense, sparse)), staging)

    def _staging_folder(self, table: TableName) -> Path:
        """A shard is built aside and renamed, so that a crash leaves a whole one or none."""
        staging = self._folder / f"{table}.new"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        return staging

    def _install(self, table: TableName, shard: edge.EdgeShard, staging: Path) -> None:
        _index(shard, table)
        shard.flush()
        shard.close()
        self._shards[table] = _load_shard(staging.rename(self._folder / table))


def _finish_replacing(folder: Path) -> None:
    if (folder / _NEXT_PAGES).exists():
        shutil.rmtree(folder / "pages", ignore_errors=True)
        (folder / _NEXT_PAGES).rename(folder / "pages")


def _visual(dim: int, bits: int) -> edge.EdgeVectorParams:
    datatype = {16: "Float16", 8: "Turbo8", 4: "Turbo4"}[bits]
    return edge.EdgeVectorParams(
        dim,
        edge.Distance.Dot,
        on_disk=True,
        multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim),
        # Its stubs lack Turbo4.
        datatype=getattr(edge.VectorStorageDatatype, datatype),
        hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=100, full_scan_threshold=10_000),
    )


def _config(dense: Any, sparse: dict[str, edge.EdgeSparseVectorParams]) -> edge.EdgeConfig:
    optimizers = edge.EdgeOptimizersConfig(
        deleted_threshold=0.05,
        vacuum_min_vector_number=1,
        max_segment_size=SEGMENT_KB,
        indexing_threshold=_INDEX_AT_KB,
    )
    return edge.EdgeConfig(dense, sparse, on_disk_payload=True, optimizers=optimizers)


def _load_shard(path: Path) -> edge.EdgeShard:
    private_files.fill_in_config(path, _INDEX_AT_KB)
    shard = edge.EdgeShard.load(str(path))
    private_files.end_compaction(path)
    return shard


def _index(shard: edge.EdgeShard, table: TableName) -> None:
    for name, kind in INDEXED[table].items():
        shard.update(_Update.create_field_index(name, getattr(edge.PayloadSchemaType, kind.title())))


def _point(point: Point) -> edge.Point:
    return edge.Point(point.id, _vectors(point), point.payload)


def _vectors(point: Point) -> dict[str, Any]:
    vectors: dict[str, Any] = {name: edge.SparseVector(*vector) for name, vector in point.sparse.items()}
    if point.vectors is not None:
        # Edge reads memory views fastest, and arrays slowest.
        vectors[VISUAL] = [row.data for row in point.vectors]
    return vectors


def _filter(where: Condition | None) -> Any:
    return edge.Filter(must=[_condition(where)]) if where else None


def _condition(node: Condition) -> Any:
    match node:
        case HasId(ids):
            return edge.HasIdCondition({uuid.UUID(each) for each in ids})
        case Among(field, values):
            return edge.FieldCondition(field, match=edge.MatchAny(list(values)))
        case InRange(field, gt, gte, lt, lte):
            return edge.FieldCondition(field, range=edge.RangeFloat(gt=gt, gte=gte, lt=lt, lte=lte))
        case AllOf(parts):
            return edge.Filter(must=[_condition(part) for part in parts])
        case AnyOf(parts):
            return edge.Filter(should=[_condition(part) for part in parts])
        case NoneOf(parts):
            return edge.Filter(must_not=[_condition(part) for part in parts])
