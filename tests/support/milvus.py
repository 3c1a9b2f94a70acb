"""Milvus Lite on loopback, and a client that refuses what a real server's documented limits refuse."""

import json
import re
import socket
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from pymilvus import MilvusClient, MilvusException

from colpali_rag.store.backends.milvus.transport import FEW_PINGS
from tests.support.servers import free_port, wait_until

TOP_K = 16_384
CALL_BYTES = 64 << 20


@contextmanager
def milvus_lite(folder):
    """Yield its address."""
    port = free_port()
    command = [Path(sys.executable).with_name("milvus-lite"), "server", "--data-dir", folder / "data"]
    with (folder / "log").open("w") as log:
        # Its default is every interface.
        process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log)
    try:
        wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@contextmanager
def new_index_on(address):
    """Yield arguments for `PageIndex`, and then drop the collections that have been made since."""
    with closing(StrictClient(address, grpc_options=FEW_PINGS)) as client:
        before = set(client.list_collections())
        yield {"location": client, "collection": f"1-test_{uuid.uuid4().hex}"}
        for name in set(client.list_collections()) - before:
            client.drop_collection(name)


def is_listening(port):
    with closing(socket.socket()) as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(holds, limit):
    if not holds:
        raise MilvusException(message=f"A real server would refuse this: {limit}.")


class StrictClient(MilvusClient):
    """Lite itself accepts all of these."""

    def create_collection(self, collection_name, *, schema, **options):
        require(re.fullmatch(r"[A-Za-z_]\w{0,254}", collection_name, re.ASCII), "the collection's name")
        require(len(schema.fields) <= 64, "64 fields")
        for field in schema.fields:
            require(field.params.get("max_length", 0) <= 65_535, "a VARCHAR of 65,535")
            require(field.params.get("max_capacity", 0) <= 4096, "an array of 4,096")
        return super().create_collection(collection_name, schema=schema, **options)

    def upsert(self, collection_name, data, **options):
        require(options.get("timeout"), "a call with no timeout")
        require(len(json.dumps(data)) <= CALL_BYTES, "64 MB a call")
        for row in data:
            for name, value in row.items():
                if isinstance(value, list):
                    require(len(value) <= 4096, f"an array of 4,096 in {name}")
                elif isinstance(value, str):
                    require(len(value.encode()) <= 65_535, f"65,535 bytes in {name}")
                elif name == "bounds":
                    require(len(json.dumps(value)) <= 65_536, "64 kB of JSON")
        return super().upsert(collection_name, data, **options)

    def query(self, *args, **options):
        require(options.get("timeout"), "a call with no timeout")
        require(options.get("limit", 0) + options.get("offset", 0) <= TOP_K, "a window of 16,384")
        rows = super().query(*args, **options)
        require(sum(len(str(row)) for row in rows) <= CALL_BYTES, "64 MB a reply")
        return rows

    def search(self, collection_name, data, **options):
        require(options.get("timeout"), "a call with no timeout")
        require(0 < options["limit"] <= TOP_K and 0 < len(data) <= TOP_K, "a top-k, and queries, of 16,384")
        return super().search(collection_name, data, **options)

    def insert(self, *args, **options):
        require(False, "insert, which keeps both rows of a repeated key")
