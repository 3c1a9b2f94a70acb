"""Open, list and drop the indexes on a Qdrant server or cluster."""

from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.store.backends.base import INDEXED, Backend, BackendLimits, ServerOptions
from colpali_rag.store.backends.qdrant_server.tables import MARK, ServerPages, ServerTable
from colpali_rag.store.backends.qdrant_server.transport import Transport
from colpali_rag.store.backends.table_blobs import TableBlobs
from colpali_rag.store.format import FORMAT_VERSION

_DROPPED = "colpali_rag_dropped"
_RECORDS = "__records"
_IMAGES = "__images"


def connect(location: Any, collection: str, create: bool, options: ServerOptions) -> Backend:
    transport = Transport(location, options)
    try:
        return ServerBackend(transport, collection, create, options)
    except BaseException:
        transport.close()
        raise


def list_collections(location: Any, options: ServerOptions) -> list[str]:
    with closing(Transport(location, options)) as transport:
        return _indexes_on(transport)


class ServerBackend(Backend):
    """One index as three collections: its pages, its records, and its images and originals."""

    def __init__(self, transport: Transport, collection: str, create: bool, options: ServerOptions) -> None:
        self._transport = transport
        pages = ServerPages(transport, options, "pages", collection)
        images = ServerTable(transport, options, "images", f"{collection}{_IMAGES}")
        self._records = ServerTable(transport, options, "records", f"{collection}{_RECORDS}")
        # The records are last, since they carry the mark of a drop until nothing else is left.
        self._tables = (pages, images, self._records)
        self.pages = pages
        self.catalog = self._records
        self.blobs = TableBlobs(images)
        self.field_indexes = None if transport.local else pages

        # A kill may have cut a drop short.
        if _records_marks(transport, self._records.name).get(_DROPPED):
            self._delete_collections()
        if not _records_marks(transport, self._records.name):
            self._refuse_clashes(collection)

        # All three are checked before any is changed, so that a refusal leaves nothing behind.
        for table in [table for table in self._tables if not table.exists()]:
            if table.is_outdated:
                # An older format had fewer indexes.
                table.index_all()
        if create:
            images.make(vectors_config={})
            self._records.make(vectors_config={})
        elif not self._records.exists():
            raise NotFoundError(
                f"There is no index named {collection!r} at {transport.name}. Check the name, or "
                "create it with `colpali-rag index`."
            )

        # `quantize` is not recorded, so a table that asks for it is made whole at once.
        self.limits = BackendLimits(can_wait_for_dim=transport.can_add_vectors and not options.quantize)
        if self._records.max_indexes:
            room = self._records.max_indexes - len(INDEXED["pages"])
            self.limits = replace(self.limits, max_range_keys=min(room, self.limits.max_range_keys))

    def mark_format(self) -> None:
        for table in self._tables:
            if table.is_outdated:
                self._set_marks(table, {MARK: FORMAT_VERSION})

    def siblings(self) -> list[str]:
        return _indexes_on(self._transport)

    def drop(self) -> None:
        self._set_marks(self._records, {_DROPPED: True})
        self._delete_collections()

    def close(self) -> None:
        self._transport.close()

    def _refuse_clashes(self, collection: str) -> None:
        for table in self._tables:
            if other := self._other_owner(table):
                raise InputError(
                    f"An index named {collection!r} would share the collection {table.name!r} with the index "
                    f"{other!r}. Choose another name with collection= or --collection."
                )

    def _other_owner(self, table: ServerTable) -> str | None:
        """The other index that has a collection of this name, as `a` and `a__images` both have `a__images`."""
        if table is not self._tables[0]:
            return table.name if _records_marks(self._transport, f"{table.name}{_RECORDS}") else None
        for suffix in (_IMAGES, _RECORDS):
            other = table.name.removesuffix(suffix)
            is_pages = _config(self._transport, table.name).holds_pages
            if other != table.name and not is_pages and _records_marks(self._transport, f"{other}{_RECORDS}"):
                return other
        return None

    def _set_marks(self, table: ServerTable, marks: dict[str, Any]) -> None:
        self._transport.call(self._transport.admin.update_collection, table.name, metadata=marks)

    def _delete_collections(self) -> None:
        for table in self._tables:
            if MARK in _config(self._transport, table.name).metadata and self._other_owner(table) is None:
                self._transport.call(self._transport.admin.delete_collection, table.name)


def _indexes_on(transport: Transport) -> list[str]:
    names = [each.name for each in transport.call(transport.client.get_collections).collections]
    marks = {name: _records_marks(transport, name) for name in names if name.endswith(_RECORDS)}
    return sorted(name.removesuffix(_RECORDS) for name, its in marks.items() if its and not its.get(_DROPPED))


class _Config(NamedTuple):
    """What tells one of our collections from another."""

    metadata: dict[str, Any]
    holds_pages: bool


def _config(transport: Transport, name: str) -> _Config:
    if not transport.call(transport.client.collection_exists, name):
        return _Config({}, holds_pages=False)
    config = transport.call(transport.client.get_collection, name).config
    return _Config(dict(config.metadata or {}), bool(config.params.sparse_vectors))


def _records_marks(transport: Transport, name: str) -> dict[str, Any]:
    """The marks of an index's records. It has none if the collection of that name is anything else."""
    config = _config(transport, name)
    return config.metadata if MARK in config.metadata and not config.holds_pages else {}
