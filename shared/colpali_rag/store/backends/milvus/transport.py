"""Calls to one Milvus server, each with a timeout, and with its failures as our errors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from colpali_rag.errors import InputError, StoreError, needs_extra
from colpali_rag.store.backends.base import ServerOptions
from colpali_rag.util.urls import is_http_url, scrubbed, without_secrets

with needs_extra("milvus"):
    import grpc
    from pymilvus import MilvusClient, MilvusException

Row = dict[str, Any]
_T = TypeVar("_T")

# A server returns no more from one search or query.
MOST_ROWS = 16_384
# Rows of 64 kB each stay far below a server's 64 MB a call.
ROWS_AT_ONCE = 256
_CONNECT_SECONDS = 10
_CALL_SECONDS = 120
# pymilvus pings every ten seconds. Lite hangs up on that, and the next client to connect then fails.
FEW_PINGS = {"grpc.keepalive_time_ms": 600_000, "grpc.keepalive_permit_without_calls": False}


class Transport:
    """A connection. pymilvus retries passing failures by itself, for as long as a call's timeout allows."""

    def __init__(self, location: Any, options: ServerOptions) -> None:
        given = [name for name in ("grpc_port", "shards", "replicas", "quantize") if getattr(options, name)]
        if given:
            raise InputError(f"{given[0]} is for a Qdrant server, and Milvus cannot honour it. Omit it.")

        self._is_ours = isinstance(location, str)
        self._closed = threading.Event()
        if not self._is_ours:
            if options.api_key:
                raise InputError("api_key cannot be set on a MilvusClient. Give it to the client, as its token.")
            self.name = "the MilvusClient's server"
            self._client = location
            return

        address = location.partition("+")[2]
        self.name = without_secrets(location)
        if not is_http_url(address):
            raise InputError(f"{self.name} names no host. Write it as milvus+http://localhost:19530.")
        with self._explained():
            self._client = MilvusClient(
                address, token=options.api_key or "", timeout=_CONNECT_SECONDS, grpc_options=FEW_PINGS
            )

    def call(self, method: str, *args: Any, **options: Any) -> Any:
        with self._explained():
            return getattr(self._client, method)(*args, timeout=_CALL_SECONDS, **options)

    def query(self, collection: str, where: str, fields: list[str], limit: int) -> list[Row]:
        """Any `limit` of the rows that pass."""
        return list(self.call("query", collection, where, fields, limit=limit, consistency_level="Strong"))

    def first(self, collection: str, where: str, fields: list[str], limit: int) -> list[Row]:
        """The first `limit` of the rows that pass, in order of id."""
        rows = self.query(collection, where, fields, limit)
        if len(rows) == limit:
            # Only an iterator, which costs three calls, promises the lowest ids.
            iterator = self.call(
                "query_iterator", collection, limit, filter=where, output_fields=fields, consistency_level="Strong"
            )
            with self._explained():
                rows = []
                while len(rows) < limit and (batch := iterator.next()):
                    rows += batch
                iterator.close()
        return sorted(rows, key=lambda row: row["id"])[:limit]

    def every(self, collection: str, where: str, fields: list[str]) -> Iterator[Row]:
        """All the rows that pass, for fields that are small."""
        rows = self.first(collection, where, fields, MOST_ROWS)
        yield from rows
        while len(rows) == MOST_ROWS:
            rows = self.first(collection, f'({where}) and id > "{rows[-1]["id"]}"', fields, MOST_ROWS)
            yield from rows

    def count(self, collection: str, where: str) -> int:
        return int(self.call("query", collection, where, ["count(*)"], consistency_level="Strong")[0]["count(*)"])

    def upsert(self, collection: str, rows: list[Row]) -> None:
        for batch in in_batches(rows):
            self.call("upsert", collection, batch)

    def close(self) -> None:
        if self._is_ours and not self._closed.is_set():
            self._client.close()
        self._closed.set()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed.is_set():
            raise StoreError("This index is closed. Open it again.")
        try:
            yield
        except (MilvusException, grpc.RpcError) as error:
            raise StoreError(
                f"Milvus at {self.name} failed: {scrubbed(str(error))[:500]} Check that it is running, and api_key."
            ) from None


def in_batches(items: Sequence[_T]) -> Iterator[list[_T]]:
    for start in range(0, len(items), ROWS_AT_ONCE):
        yield list(items[start : start + ROWS_AT_ONCE])
