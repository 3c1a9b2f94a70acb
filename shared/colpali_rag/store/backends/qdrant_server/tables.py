"""The three tables of an index, each of which is a collection on the server."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from qdrant_client import QdrantClient, models

from colpali_rag.errors import StoreError
from colpali_rag.store.backends.base import CODES, INDEXED, VISUAL, WORDS, Fields, Point, ServerOptions
from colpali_rag.store.backends.conditions import AllOf, Among, AnyOf, Condition, HasId, InRange, NoneOf
from colpali_rag.store.backends.qdrant_results import read_point
from colpali_rag.store.backends.qdrant_server.transport import RefusedError, Transport
from colpali_rag.store.format import FORMAT_VERSION, check_format
from colpali_rag.util.vectors import Sparse, Vectors

logger = logging.getLogger(__name__)

MARK = "colpali_rag_format"
# A server takes 32 MB by default.
_REQUEST_BYTES = 24 << 20
_JSON_BYTES_A_FLOAT = 24
_REBUILD_SECONDS = 10
_DATATYPES = {16: models.Datatype.FLOAT16, 8: models.Datatype.TURBO8, 4: models.Datatype.TURBO4}
# A graph over multi-vectors takes hours to build.
_NO_GRAPH = models.HnswConfigDiff(m=0)
_PAGES_WITHOUT_VISUAL = {
    "hnsw_config": _NO_GRAPH,
    "sparse_vectors_config": {
        CODES: models.SparseVectorParams(index=models.SparseIndexParams(datatype=models.Datatype.UINT8)),
        WORDS: models.SparseVectorParams(modifier=models.Modifier.IDF),
    },
}


class ServerTable:
    """One collection, which is marked as ours in its metadata. It reads as empty until it has been made."""

    def __init__(self, transport: Transport, options: ServerOptions, role: str, name: str) -> None:
        self._transport = transport
        self._call = transport.call
        self._options = options
        self._role = role
        self._is_ready = False
        self.name = name
        self.is_outdated = False
        # A server in strict mode, as Qdrant Cloud is, allows a collection only so many payload indexes.
        self.max_indexes: int | None = None

    @property
    def _client(self) -> QdrantClient:
        return self._transport.client

    def upsert(self, points: list[Point]) -> None:
        for batch in _within_limit(points, 4 if self._transport.grpc else _JSON_BYTES_A_FLOAT):
            self._transport.upsert(self.name, batch)

    def upsert_if(self, record: Point, condition: Condition) -> None:
        point = models.PointStruct(id=record.id, vector={}, payload=record.payload)
        # With strong ordering, every replica sees the same winner.
        self._call(
            self._client.upsert,
            self.name,
            [point],
            update_filter=_filter(condition),
            ordering=models.WriteOrdering.STRONG,
        )

    def retrieve(self, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        if not self.exists():
            return []
        return [
            read_point(each) for each in self._call(self._client.retrieve, self.name, ids, fields, vectors or False)
        ]

    def scroll(
        self, where: Condition | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        if not self.exists():
            return [], None
        found, following = self._call(
            self._client.scroll, self.name, _filter(where), limit, offset=offset, with_payload=fields
        )
        return [read_point(each) for each in found], None if following is None else str(following)

    def count(self, where: Condition | None) -> int:
        return self._call(self._client.count, self.name, _filter(where)).count if self.exists() else 0

    def delete(self, where: Condition) -> None:
        if self.exists():
            self._call(self._client.delete, self.name, _filter(where))

    def exists(self) -> bool:
        """False until the collection is there with all its indexes. Anyone else's is refused."""
        if self._is_ready or not self._call(self._client.collection_exists, self.name):
            return self._is_ready

        info = self._call(self._client.get_collection, self.name)
        mark = info.config.metadata or {}
        if MARK not in mark:
            raise StoreError(
                f"The collection {self.name!r} at {self._transport.name} was not made by colpali-rag, so it was "
                "left alone. Choose another name with collection= or --collection."
            )
        check_format(mark[MARK], f"The collection {self.name!r}")
        self.max_indexes = (
            strict.max_payload_index_count if (strict := info.config.strict_mode_config) and strict.enabled else None
        )
        self.is_outdated = mark[MARK] < FORMAT_VERSION
        self._is_ready = self._transport.local or INDEXED[self._role].keys() <= info.payload_schema.keys()
        return self._is_ready

    def make(self, **config: Any) -> None:
        if self.exists():
            return
        try:
            self._call(
                self._transport.admin.create_collection,
                self.name,
                shard_number=1 if self._role == "records" else self._options.shards,
                replication_factor=self._options.replicas,
                on_disk_payload=True,
                metadata={MARK: FORMAT_VERSION},
                **config,
            )
        except RefusedError:
            # Another writer may have been first.
            if not self._call(self._client.collection_exists, self.name):
                raise
        if not self.exists():
            self.index_all()

    def index_all(self) -> None:
        for field, kind in INDEXED[self._role].items():
            self._index(field, kind)
        self._is_ready = True

    def _index(self, field: str, kind: str) -> None:
        self._call(self._client.create_payload_index, self.name, field, models.PayloadSchemaType(kind))


class ServerPages(ServerTable):
    """The collection of pages, with their vectors and the indexes of their fields."""

    _takes_vectors = False
    _visual_is_set_up = False

    def create(self, dim: int | None, bits: int) -> None:
        if dim is None:
            self.make(vectors_config={}, **_PAGES_WITHOUT_VISUAL)
            return
        if self._visual_is_set_up:
            return

        try:
            self._create_visual(dim, _DATATYPES[bits])
        except RefusedError:
            if bits == 16:
                raise
            self._create_visual(dim, models.Datatype.FLOAT16)
            logger.warning("This Qdrant has no %d-bit storage, so pooled vectors are kept in float16.", bits)
        self._visual_is_set_up = True

    def amend(self, pages: list[Point]) -> None:
        for batch in _within_limit(pages, _JSON_BYTES_A_FLOAT):
            while batch:
                try:
                    self._call(self._client.batch_update_points, self.name, _amendments(batch))
                    break
                except RefusedError:
                    # Another writer may have deleted some of them.
                    left = {point.id for point in self.retrieve([page.id for page in batch], False)}
                    if len(left) == len(batch):
                        raise
                    batch = [page for page in batch if page.id in left]

    def retrieve(self, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        return super().retrieve(ids, fields, [name for name in vectors if name != VISUAL or self._has_visual()])

    def best_by_sparse(
        self, name: str, query: Sparse, where: Condition | None, limit: int, fields: Fields
    ) -> list[Point]:
        return self._query(where, limit, fields, query=_sparse(query), using=name) if self.exists() else []

    def best_by_maxsim(self, query: Vectors, where: Condition | None, limit: int, fields: Fields) -> list[Point]:
        if not self._has_visual():
            return []
        # Scores come from the full vectors, whether or not the collection is quantized.
        rescore = models.SearchParams(quantization=models.QuantizationSearchParams(rescore=True))
        params = None if self._transport.local else rescore
        return self._query(where, limit, fields, query=query.tolist(), using=VISUAL, search_params=params)

    def indexed_fields(self) -> set[str]:
        return set(self._call(self._client.get_collection, self.name).payload_schema) if self.exists() else set()

    def index_numbers(self, field: str) -> None:
        self._index(field, "float")

    def drop_index(self, field: str) -> None:
        self._call(self._client.delete_payload_index, self.name, field)

    def _query(self, where: Condition | None, limit: int, fields: Fields, **query: Any) -> list[Point]:
        response = self._call(
            self._client.query_points, self.name, query_filter=_filter(where), limit=limit, with_payload=fields, **query
        )
        return [read_point(each) for each in response.points]

    def _create_visual(self, dim: int, datatype: models.Datatype) -> None:
        admin = self._transport.admin
        int8 = models.ScalarQuantizationConfig(type=models.ScalarType.INT8, always_ram=True)
        space: dict[str, Any] = {
            "size": dim,
            "distance": models.Distance.DOT,
            "datatype": datatype,
            "multivector_config": models.MultiVectorConfig(comparator=models.MultiVectorComparator.MAX_SIM),
        }
        storage: dict[str, Any] = {
            "on_disk": True,
            "hnsw_config": _NO_GRAPH,
            "quantization_config": models.ScalarQuantization(scalar=int8) if self._options.quantize else None,
        }
        self.make(vectors_config={VISUAL: models.VectorParams(**space, **storage)}, **_PAGES_WITHOUT_VISUAL)

        # A table that was made for pending pages gets its vectors in two steps, and a kill may have come between.
        visual = self._visual()
        if visual is None:
            config = models.DenseVectorNameConfig(dense=models.DenseVectorConfig(**space))
            self._call(admin.create_vector_name, self.name, VISUAL, config)
        if (visual is None or visual.hnsw_config is None) and not self._transport.local:
            self._call(admin.update_collection, self.name, vectors_config={VISUAL: models.VectorParamsDiff(**storage)})
            self._await_rebuild()

    def _await_rebuild(self) -> None:
        """A page rewritten while the server rebuilds its segment counts twice in the IDF. Small indexes show it."""
        deadline = time.monotonic() + _REBUILD_SECONDS
        while time.monotonic() < deadline:
            if self._call(self._transport.admin.get_collection, self.name).status == models.CollectionStatus.GREEN:
                return
            time.sleep(0.1)

    def _visual(self) -> Any:
        """How the pages' vectors are stored. None while the table takes none."""
        vectors = self._call(self._transport.admin.get_collection, self.name).config.params.vectors
        return vectors.get(VISUAL) if isinstance(vectors, dict) else None

    def _has_visual(self) -> bool:
        self._takes_vectors = self._takes_vectors or (self.exists() and self._visual() is not None)
        return self._takes_vectors


def _within_limit(points: list[Point], bytes_a_float: int) -> Iterator[list[Point]]:
    batch: list[Point] = []
    total = 0
    for point in points:
        floats = 0 if point.vectors is None else point.vectors.size
        floats += sum(2 * len(vector.indices) for vector in point.sparse.values())
        size = floats * bytes_a_float + len(json.dumps(point.payload))
        if batch and total + size > _REQUEST_BYTES:
            yield batch
            batch = []
            total = 0
        batch.append(point)
        total += size
    if batch:
        yield batch


def _amendments(pages: list[Point]) -> list[models.UpdateOperation]:
    operations: list[models.UpdateOperation] = []
    vectors = [
        models.PointVectors(id=page.id, vector={name: _sparse(vector) for name, vector in page.sparse.items()})
        for page in pages
        if page.sparse
    ]
    if vectors:
        operations.append(models.UpdateVectorsOperation(update_vectors=models.UpdateVectors(points=vectors)))

    for page in pages:
        change = models.SetPayload(payload=page.payload, points=[page.id])
        operations.append(models.SetPayloadOperation(set_payload=change))
    return operations


def _sparse(vector: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=vector.indices, values=vector.weights)


def _filter(where: Condition | None) -> Any:
    return models.Filter(must=[_condition(where)]) if where else None


def _condition(node: Condition) -> Any:
    match node:
        case HasId(ids):
            return models.HasIdCondition(has_id=list(ids))
        case Among(field, values):
            return models.FieldCondition(key=field, match=models.MatchAny(any=list(values)))
        case InRange(field, gt, gte, lt, lte):
            return models.FieldCondition(key=field, range=models.Range(gt=gt, gte=gte, lt=lt, lte=lte))
        case AllOf(parts):
            return models.Filter(must=[_condition(part) for part in parts])
        case AnyOf(parts):
            return models.Filter(should=[_condition(part) for part in parts])
        case NoneOf(parts):
            return models.Filter(must_not=[_condition(part) for part in parts])
