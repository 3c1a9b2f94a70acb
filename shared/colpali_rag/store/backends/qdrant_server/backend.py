"""The server back end: three collections on a Qdrant server or cluster."""

import base64
import json
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qdrant_client import models

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import (
    CODES,
    INDEXED,
    VISUAL,
    WORDS,
    Fields,
    Filter,
    Point,
    Table,
    among,
    point_id,
)
from colpali_rag.store.backends.qdrant_server.blobs import ServerFiles
from colpali_rag.store.backends.qdrant_server.transport import RefusedError, Transport
from colpali_rag.store.models import FORMAT_VERSION, ServerOptions, Sparse, check_format
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

_MARK = "colpali_rag_format"
_DROPPED = "colpali_rag_dropped"
_RECORDS = "__records"
_REQUEST_BYTES = 24 << 20  # A server takes 32 MB by default.
_JSON_BYTES_A_FLOAT = 24
_REBUILD_SECONDS = 10
_DATATYPES = {16: models.Datatype.FLOAT16, 8: models.Datatype.TURBO8, 4: models.Datatype.TURBO4}
_NO_GRAPH = models.HnswConfigDiff(m=0)  # A graph over multi-vectors takes hours to build.
_PAGES_WITHOUT_VISUAL = {
    "hnsw_config": _NO_GRAPH,
    "sparse_vectors_config": {
        CODES: models.SparseVectorParams(index=models.SparseIndexParams(datatype=models.Datatype.UINT8)),
        WORDS: models.SparseVectorParams(modifier=models.Modifier.IDF),
    },
}


class ServerBackend:
    exclusive = False
    work_folder: Path | None = None

    def __init__(self, location: Any, collection: str, create: bool, options: ServerOptions) -> None:
        self._options = options
        self._transport = Transport(location, options)
        self._client = self._transport.client
        self._call = self._transport.call
        self._names = {
            "pages": collection,
            "records": f"{collection}{_RECORDS}",
            "images": f"{collection}__images",
        }
        self._ready: set[str] = set()
        self._outdated: set[str] = set()
        self._takes_vectors = False
        self._visual_is_set_up = False
        self.needs_indexes = not self._transport.local
        # `quantize` is not recorded, so a table that asks for it is made whole at once.
        self.can_wait_for_dim = self._transport.can_add_vectors and not options.quantize
        self.files = ServerFiles(self)
        try:
            if _marks(self._transport, self._names["records"]).get(_DROPPED):  # A kill cut its removal short.
                self._delete_collections()
            # All three are checked before any is made, so that a refusal leaves nothing behind.
            present = [table for table in self._names if self._is_ours(table)]
            for table, name in self._names.items():
                if name in self._outdated and table not in present:  # An older format had fewer indexes.
                    self._index_all(table)
                    present.append(table)
            if not create and "records" not in present:
                raise NotFoundError(
                    f"There is no index named {collection!r} at {self._transport.name}. Check the name, or "
                    "create it with `colpali-rag index`."
                )
            for table in ("images", "records") if create else ():
                self._create(table, vectors_config={})
        except BaseException:
            self.close()
            raise

    def create_pages(self, dim: int | None, bits: int) -> None:
        if dim is None:
            self._create("pages", vectors_config={}, **_PAGES_WITHOUT_VISUAL)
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

    def indexed_fields(self) -> set[str]:
        if not self._has("pages"):
            return set()
        return set(self._call(self._client.get_collection, self._names["pages"]).payload_schema)

    def index_numbers(self, field: str) -> None:
        self._index("pages", field, "float")

    def drop_index(self, field: str) -> None:
        self._call(self._client.delete_payload_index, self._names["pages"], field)

    def upsert(self, table: Table, points: list[Point]) -> None:
        for batch in _within_limit(points, 4 if self._transport.grpc else _JSON_BYTES_A_FLOAT):
            self._transport.upsert(self._names[table], batch)

    def upsert_if(self, record: Point, condition: Filter) -> None:
        point = models.PointStruct(id=record.id, vector={}, payload=record.payload)
        self._call(
            self._client.upsert,
            self._names["records"],
            [point],
            update_filter=_filter(condition),
            ordering=models.WriteOrdering.STRONG,  # Every replica then sees the same winner.
        )

    def amend(self, pages: list[Point]) -> None:
        for batch in _within_limit(pages, _JSON_BYTES_A_FLOAT):
            while batch:
                try:
                    self._call(self._client.batch_update_points, self._names["pages"], _amendments(batch))
                    break
                except RefusedError:  # Another writer may have deleted some of them.
                    left = {point.id for point in self.retrieve("pages", [page.id for page in batch], False)}
                    if len(left) == len(batch):
                        raise
                    batch = [page for page in batch if page.id in left]

    def retrieve(self, table: Table, ids: list[str], fields: Fields, vectors: Sequence[str] = ()) -> list[Point]:
        if not self._has(table):
            return []
        names = [name for name in vectors if name != VISUAL or self._has_visual()]
        found = self._call(self._client.retrieve, self._names[table], ids, fields, names or False)
        return [Point.read(record) for record in found]

    def scroll(
        self, table: Table, where: Filter | None, fields: Fields, limit: int, offset: str | None
    ) -> tuple[list[Point], str | None]:
        if not self._has(table):
            return [], None
        found, following = self._call(
            self._client.scroll, self._names[table], _filter(where), limit, offset=offset, with_payload=fields
        )
        return [Point.read(record) for record in found], None if following is None else str(following)

    def count(self, table: Table, where: Filter | None) -> int:
        return self._call(self._client.count, self._names[table], _filter(where)).count if self._has(table) else 0

    def delete(self, table: Table, where: Filter) -> None:
        if self._has(table):
            self._call(self._client.delete, self._names[table], _filter(where))

    def nearest(
        self, using: str, query: Vectors | Sparse, where: Filter | None, limit: int, fields: Fields
    ) -> list[Point]:
        if not self._has("pages") or (using == VISUAL and not self._has_visual()):
            return []
        # Scores come from the originals, whether or not the collection is quantized.
        rescore = models.SearchParams(quantization=models.QuantizationSearchParams(rescore=True))
        response = self._call(
            self._client.query_points,
            self._names["pages"],
            _sparse(query) if isinstance(query, tuple) else query.tolist(),
            using=using,
            query_filter=_filter(where),
            search_params=rescore if using == VISUAL and not self._transport.local else None,
            limit=limit,
            with_payload=fields,
        )
        return [Point.read(found) for found in response.points]

    def put_images(self, images: list[tuple[str, int, bytes]]) -> None:
        points = [
            Point(point_id(version, number), {"version": version, "jpeg": base64.b64encode(data).decode()})
            for version, number, data in images
        ]
        self.upsert("images", points)

    def get_image(self, version: str, number: int) -> bytes | None:
        found = self._call(self._client.retrieve, self._names["images"], [point_id(version, number)], ["jpeg"])
        try:
            return base64.b64decode(Point.read(found[0]).payload["jpeg"])
        except (LookupError, TypeError, ValueError):  # It is absent, or too damaged to decode.
            return None

    def delete_images(self, versions: list[str]) -> None:
        self.delete("images", among("version", versions))

    def put_spare(self, record: Point) -> None:
        """A server keeps copies by its replicas and snapshots."""

    def get_spare(self) -> Point | None:
        return None

    def rebuild(self, table: Table) -> None:
        """A server's files are its own."""

    def set_aside(self) -> list[str]:
        return []

    def mark_format(self) -> None:
        while self._outdated:
            self._call(self._transport.admin.update_collection, self._outdated.pop(), metadata={_MARK: FORMAT_VERSION})

    def flush(self) -> None:
        """The server flushes on its own schedule."""

    def optimize(self) -> None:
        """The server compacts in the background."""

    def siblings(self) -> list[str]:
        return collections_on(self._transport)

    def drop(self) -> None:
        self._call(self._transport.admin.update_collection, self._names["records"], metadata={_DROPPED: True})
        self._delete_collections()
        self.close()

    def _delete_collections(self) -> None:
        for table in ("pages", "images", "records"):  # The last holds the mark, until nothing else is left.
            if _MARK in _marks(self._transport, self._names[table]):
                self._call(self._transport.admin.delete_collection, self._names[table])

    def close(self) -> None:
        self._transport.close()

    def _create_visual(self, dim: int, datatype: models.Datatype) -> None:
        name = self._names["pages"]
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
        self._create("pages", vectors_config={VISUAL: models.VectorParams(**space, **storage)}, **_PAGES_WITHOUT_VISUAL)
        visual = self._visual()
        if visual is None:
            config = models.DenseVectorNameConfig(dense=models.DenseVectorConfig(**space))
            self._call(admin.create_vector_name, name, VISUAL, config)
        if (visual is None or visual.hnsw_config is None) and not self._transport.local:
            self._call(admin.update_collection, name, vectors_config={VISUAL: models.VectorParamsDiff(**storage)})
            self._await_rebuild()

    def _await_rebuild(self) -> None:
        """A page rewritten while the server rebuilds its segment counts twice in the IDF. Small indexes show it."""
        deadline = time.monotonic() + _REBUILD_SECONDS
        while time.monotonic() < deadline:
            info = self._call(self._transport.admin.get_collection, self._names["pages"])
            if info.status == models.CollectionStatus.GREEN:
                return
            time.sleep(0.1)

    def _visual(self) -> Any:
        """How the pages' vectors are stored. None while the table takes none."""
        vectors = self._call(self._transport.admin.get_collection, self._names["pages"]).config.params.vectors
        return vectors.get(VISUAL) if isinstance(vectors, dict) else None

    def _has_visual(self) -> bool:
        self._takes_vectors = self._takes_vectors or self._visual() is not None
        return self._takes_vectors

    def _has(self, table: str) -> bool:
        return table in self._ready or self._is_ours(table)

    def _is_ours(self, table: str) -> bool:
        """False until the collection exists with all its indexes. Anyone else's is refused."""
        name = self._names[table]
        if not self._call(self._client.collection_exists, name):
            return False
        info = self._call(self._client.get_collection, name)
        mark = info.config.metadata or {}
        if _MARK not in mark:
            raise StoreError(
                f"The collection {name!r} at {self._transport.name} was not made by colpali-rag, so it was "
                "left alone. Choose another name with collection= or --collection."
            )
        check_format(mark[_MARK], f"The collection {name!r}")
        if mark[_MARK] < FORMAT_VERSION:
            self._outdated.add(name)
        if self._transport.local or INDEXED[table].keys() <= info.payload_schema.keys():
            self._ready.add(table)
        return table in self._ready

    def _create(self, table: str, **config: Any) -> None:
        if self._has(table):
            return
        name = self._names[table]
        try:
            self._call(
                self._transport.admin.create_collection,
                name,
                shard_number=1 if table == "records" else self._options.shards,
                replication_factor=self._options.replicas,
                on_disk_payload=True,
                metadata={_MARK: FORMAT_VERSION},
                **config,
            )
        except RefusedError:
            if not self._call(self._client.collection_exists, name):  # Or another writer was first.
                raise
        if not self._is_ours(table):
            self._index_all(table)

    def _index_all(self, table: str) -> None:
        for field, kind in INDEXED[table].items():
            self._index(table, field, kind)
        self._ready.add(table)

    def _index(self, table: str, field: str, kind: str) -> None:
        self._call(self._client.create_payload_index, self._names[table], field, models.PayloadSchemaType(kind))


def collections_on(transport: Transport) -> list[str]:
    names = [each.name for each in transport.call(transport.client.get_collections).collections]
    marks = {name: _marks(transport, name) for name in names if name.endswith(_RECORDS)}
    return sorted(name.removesuffix(_RECORDS) for name, its in marks.items() if _MARK in its and not its.get(_DROPPED))


def _marks(transport: Transport, name: str) -> dict[str, Any]:
    if not transport.call(transport.client.collection_exists, name):
        return {}
    return dict(transport.call(transport.client.get_collection, name).config.metadata or {})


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


def _filter(where: Filter | None) -> Any:
    return models.Filter.model_validate({"must": [where]}) if where else None


def _sparse(vector: Sparse) -> models.SparseVector:
    return models.SparseVector(indices=vector.indices, values=vector.weights)
