"""Open, list and drop the indexes on a Qdrant server or cluster."""

from contextlib import closing
from typing import Any

from colpali_rag.errors import NotFoundError
from colpali_rag.store.backends.base import Backend, BackendLimits, ServerOptions
from colpali_rag.store.backends.qdrant_server.tables import MARK, ServerPages, ServerTable
from colpali_rag.store.backends.qdrant_server.transport import Transport
from colpali_rag.store.backends.table_blobs import TableBlobs
from colpali_rag.store.format import FORMAT_VERSION

_DROPPED = "colpali_rag_dropped"
_RECORDS = "__records"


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
        images = ServerTable(transport, options, "images", f"{collection}__images")
        self._records = ServerTable(transport, options, "records", f"{collection}{_RECORDS}")
        # The records are last, since they carry the mark of a drop until nothing else is left.
        self._tables = (pages, images, self._records)
        self.pages = pages
        self.catalog = self._records
        self.blobs = TableBlobs(images)
        self.field_indexes = None if transport.local else pages
        # `quantize` is not recorded, so a table that asks for it is made whole at once.
        self.limits = BackendLimits(can_wait_for_dim=transport.can_add_vectors and not options.quantize)

        # A kill may have cut a drop short.
        if _marks(transport, self._records.name).get(_DROPPED):
            self._delete_collections()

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

    def _set_marks(self, table: ServerTable, marks: dict[str, Any]) -> None:
        self._transport.call(self._transport.admin.update_collection, table.name, metadata=marks)

    def _delete_collections(self) -> None:
        for table in self._tables:
            if MARK in _marks(self._transport, table.name):
                self._transport.call(self._transport.admin.delete_collection, table.name)


def _indexes_on(transport: Transport) -> list[str]:
    names = [each.name for each in transport.call(transport.client.get_collections).collections]
    marks = {name: _marks(transport, name) for name in names if name.endswith(_RECORDS)}
    return sorted(name.removesuffix(_RECORDS) for name, its in marks.items() if MARK in its and not its.get(_DROPPED))


def _marks(transport: Transport, name: str) -> dict[str, Any]:
    if not transport.call(transport.client.collection_exists, name):
        return {}
    return dict(transport.call(transport.client.get_collection, name).config.metadata or {})
