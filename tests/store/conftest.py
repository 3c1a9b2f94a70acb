import uuid

import pytest
from qdrant_client import QdrantClient

from colpali_rag import PageIndex
from colpali_rag.store.backends import registry
from tests.support import memory_backend


@pytest.fixture(
    params=["embedded", "dictionaries", "local mode", "grpc", "rest", pytest.param("milvus", marks=pytest.mark.slow)]
)
def opener(request, encoder, monkeypatch):
    """Opens the same index each time that it is called."""
    if request.param == "embedded":
        place = request.getfixturevalue("in_folder")
    elif request.param == "dictionaries":
        monkeypatch.setattr(registry, "BACKENDS", [*registry.BACKENDS, memory_backend.REGISTRATION])
        place = {"location": f"memory://{uuid.uuid4().hex}"}
    elif request.param == "milvus":
        place = request.getfixturevalue("on_milvus")
    elif request.param == "local mode":
        place = {"location": QdrantClient(":memory:")}
    else:
        place = request.getfixturevalue("on_server")
        if request.param == "rest":
            client = QdrantClient(place["location"], api_key=place["api_key"], check_compatibility=False, timeout=120)
            place = {"location": client, "collection": place["collection"]}
    opened = []

    def open_index(**options):
        opened.append(PageIndex(**place, **{"model": encoder, "image_size": 64, **options}))
        if request.param in ("grpc", "rest"):
            assert opened[-1]._store._backend._transport.grpc == (request.param == "grpc")
        return opened[-1]

    open_index.kind = request.param
    yield open_index
    for index in opened:
        index.close()
