"""The four collections of an index: their names, their fields, and how ours are told from others'."""

import re
from typing import Any

from pymilvus import DataType, MilvusClient

from colpali_rag.store.backends.base import CODES, WORDS
from colpali_rag.store.backends.milvus.transport import Transport

# The records are last, since they carry the mark of a drop until nothing else is left.
TABLES = ("pages", "images", "blocks", "records")
# A collection is ours if it has this field.
DATA = "colpali_rag_data"
MOST_CHARS = 65_535
MOST_ITEMS = 4096
# Every row needs a sparse vector that is not empty. No code and no word has this index.
NO_INDEX = 2**32 - 2
NO_SPARSE = {NO_INDEX: 1.0}
_RECORDS = re.compile(r"colpali_rag_((?:[A-Za-z0-9]|_[uh])+)__records")


def name_of(index: str, table: str) -> str:
    """Milvus takes no hyphen. With both signs escaped, no two names give the same, and `__` stays ours."""
    return f"colpali_rag_{index.replace('_', '_u').replace('-', '_h')}__{table}"


def index_of_records(collection: str) -> str | None:
    found = _RECORDS.fullmatch(collection)
    return found[1].replace("_h", "-").replace("_u", "_") if found else None


def is_ours(transport: Transport, collection: str) -> bool:
    return any(field["name"] == DATA for field in transport.call("describe_collection", collection)["fields"])


def create(transport: Transport, collection: str, table: str) -> None:
    schema = MilvusClient.create_schema()
    schema.add_field("id", DataType.VARCHAR, is_primary=True, max_length=128)
    schema.add_field(DATA, DataType.VARCHAR, max_length=MOST_CHARS)
    for name in _sparse_fields(table):
        schema.add_field(name, DataType.SPARSE_FLOAT_VECTOR)
    if table != "blocks":
        schema.add_field("parts", DataType.VARCHAR, max_length=512)
        schema.add_field("keys", DataType.ARRAY, element_type=DataType.VARCHAR, max_capacity=MOST_ITEMS, max_length=128)
        schema.add_field("bounds", DataType.JSON)
    if table == "pages":
        schema.add_field("terms", DataType.ARRAY, element_type=DataType.INT64, max_capacity=MOST_ITEMS)

    # A collection must be loaded to be read. These two are most of an index, and stay on disk so.
    properties = {"mmap.enabled": "true"} if table in ("blocks", "images") else {}
    transport.call("create_collection", collection, schema=schema, consistency_level="Strong", properties=properties)


def load(transport: Transport, collection: str, table: str) -> None:
    """This also finishes a creation that was cut short."""
    indexed = transport.call("list_indexes", collection)
    for name in _sparse_fields(table):
        if name not in indexed:
            indexes: Any = MilvusClient.prepare_index_params()
            indexes.add_index(name, "SPARSE_INVERTED_INDEX", index_name=name, metric_type="IP")
            transport.call("create_index", collection, indexes)
    if transport.call("get_load_state", collection)["state"].name != "Loaded":
        transport.call("load_collection", collection)


def _sparse_fields(table: str) -> tuple[str, ...]:
    # Milvus demands a vector field of every collection.
    return (CODES, WORDS) if table == "pages" else ("unused",)
