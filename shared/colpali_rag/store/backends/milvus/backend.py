"""Open, list and drop the indexes on a Milvus server."""

from contextlib import closing, suppress
from typing import Any

from colpali_rag.errors import InputError, NotFoundError, StoreError, needs_extra
from colpali_rag.store.backends.base import Backend, BackendLimits, Point, ServerOptions, point_id
from colpali_rag.store.backends.conditions import HasId
from colpali_rag.store.backends.table_blobs import TableBlobs

with needs_extra("milvus"):
    from colpali_rag.store.backends.milvus import schema
    from colpali_rag.store.backends.milvus.blocks import Blocks
    from colpali_rag.store.backends.milvus.expressions import expression
    from colpali_rag.store.backends.milvus.pages import MilvusPages
    from colpali_rag.store.backends.milvus.tables import MilvusTable
    from colpali_rag.store.backends.milvus.transport import MOST_ROWS, Transport
    from colpali_rag.store.backends.milvus.writers import CLAIM, WriterClaim, process

_DROPPED = point_id("dropped")
# A page's own name, number and version take the rest of an array.
_MOST_TAGS = schema.MOST_ITEMS - 32


def connect(location: Any, collection: str, create: bool, options: ServerOptions) -> Backend:
    transport = Transport(location, options)
    try:
        with process.lock:
            return MilvusBackend(transport, collection, create)
    except BaseException:
        transport.close()
        raise


def list_collections(location: Any, options: ServerOptions) -> list[str]:
    with closing(Transport(location, options)) as transport:
        return _indexes_on(transport)


class MilvusBackend(Backend):
    """One index as four collections: its pages, its images and originals, their blocks, and its records."""

    limits = BackendLimits(max_results=MOST_ROWS, max_tags=_MOST_TAGS)

    def __init__(self, transport: Transport, collection: str, create: bool) -> None:
        self._transport = transport
        self._names = names = {table: schema.name_of(collection, table) for table in schema.TABLES}
        self._blocks = Blocks(transport, names["blocks"])
        self._claim = WriterClaim(transport, names["blocks"])
        pages = MilvusPages(transport, self._blocks, self._claim, "pages", names["pages"])
        images = MilvusTable(transport, self._blocks, self._claim, "images", names["images"])
        records = MilvusTable(transport, self._blocks, self._claim, "records", names["records"])
        self._tables = (pages, images, records)
        self.pages = pages
        self.catalog = records
        self.blobs = TableBlobs(images)

        # All are checked before any is changed, so that a refusal leaves nothing behind.
        present = self._present()
        if names["records"] in present and _is_dropped(transport, names["records"]):
            self._delete_collections()
            present = []
        if names["records"] not in present and not create:
            raise NotFoundError(
                f"There is no index named {collection!r} at {transport.name}. Check the name, or create it with "
                "`colpali-rag index`."
            )
        for table, name in names.items():
            if name not in present:
                schema.create(transport, name, table)
            schema.load(transport, name, table)
        self._is_lite = "lite" in str(transport.call("get_server_version")).lower()

    def siblings(self) -> list[str]:
        return _indexes_on(self._transport)

    def drop(self) -> None:
        with process.lock:
            self._claim.renew()
            self.catalog.upsert([Point(_DROPPED)])
            self._claim.give_back()
            self._delete_collections()

    def close(self) -> None:
        # A claim that cannot be given back runs out.
        with suppress(StoreError):
            self._claim.give_back()
        self._transport.close()

    def optimize(self) -> None:
        # Lite indexes unflushed rows anew for each search. A server needs no flush, and allows one in ten seconds.
        if self._is_lite:
            self._transport.call("flush", self._names["pages"])

    def sweep(self) -> None:
        with process.lock:
            self._claim.renew()
            stored = {row["id"] for row in self._transport.every(self._blocks.name, f'id != "{CLAIM}"', ["id"])}
            self._blocks.delete(sorted(stored.difference(*(table.blocks_in_use() for table in self._tables))))

    def _present(self) -> list[str]:
        present = [name for name in self._names.values() if self._transport.call("has_collection", name)]
        for name in present:
            if not schema.is_ours(self._transport, name):
                raise InputError(
                    f"The collection {name!r} at {self._transport.name} was not made by colpali-rag. Choose another "
                    "name with collection= or --collection."
                )
        return present

    def _delete_collections(self) -> None:
        for name in self._present():
            self._transport.call("drop_collection", name)


def _indexes_on(transport: Transport) -> list[str]:
    named = {name: schema.index_of_records(name) for name in transport.call("list_collections")}
    return sorted(
        index
        for name, index in named.items()
        if index and schema.is_ours(transport, name) and not _is_dropped(transport, name)
    )


def _is_dropped(transport: Transport, records: str) -> bool:
    """A kill may have cut a drop short."""
    schema.load(transport, records, "records")
    return bool(transport.count(records, expression(HasId([_DROPPED]))))
