import os
import uuid

import pytest

from colpali_rag import PageIndex, load_encoder
from tests.support import MODEL, SAMPLE
from tests.support.colours import ColourEncoder, picture, write
from tests.support.llm import RecordingLlm
from tests.support.servers import Qdrant

for name in [name for name in os.environ if name.startswith("COLPALI_RAG_")]:
    del os.environ[name]  # A developer's own settings must not aim a test at their index.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


def pytest_addoption(parser):
    parser.addoption("--vidore", action="store_true", help="download and run the four vidore checkpoints")


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):  # Workers inherit this before they import numpy.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def tiny():
    """The real, trained model."""
    return load_encoder(MODEL, resolution=512, device="cpu")


@pytest.fixture(scope="session")
def sample(tiny, tmp_path_factory):
    """The sample report under the real model. Tests only read it."""
    with PageIndex(tmp_path_factory.mktemp("sample"), model=tiny) as index:
        index.add(SAMPLE, metadata={"year": 2025}).raise_for_failures()
        yield index


@pytest.fixture(scope="session")
def sample_archive(sample, tmp_path_factory):
    """For tests that need the sample index in another place or process."""
    path = tmp_path_factory.mktemp("archive") / "sample.zip"
    sample.export(path)
    return path


@pytest.fixture
def encoder():
    return ColourEncoder()


@pytest.fixture
def index(tmp_path, encoder):
    with PageIndex(tmp_path / "index", model=encoder, image_size=64) as index:
        yield index


@pytest.fixture
def llm():
    server = RecordingLlm()
    yield server
    server.close()


@pytest.fixture(scope="session")
def qdrant(tmp_path_factory):
    """How to reach a real server: the one at QDRANT_URL, or one started from the `qdrant` on PATH."""
    if url := os.environ.get("QDRANT_URL"):
        grpc_port = int(os.environ.get("QDRANT_GRPC_PORT", 6334))
        yield {"location": url, "api_key": os.environ.get("QDRANT_API_KEY"), "grpc_port": grpc_port}
        return
    node = Qdrant(tmp_path_factory.mktemp("qdrant"))
    yield node.options
    node.kill()


@pytest.fixture
def on_server(qdrant):
    """Arguments for `PageIndex` that name a new collection, which is dropped afterwards."""
    from qdrant_client import QdrantClient

    name = f"test-{uuid.uuid4().hex}"
    yield {**qdrant, "collection": name}
    client = QdrantClient(qdrant["location"], api_key=qdrant["api_key"], check_compatibility=False)
    for each in client.get_collections().collections:
        if each.name.startswith(name):
            client.delete_collection(each.name)
    client.close()


@pytest.fixture(scope="session")
def tiled():
    """The real model at a resolution that cuts a slide into four tiles."""
    return load_encoder(MODEL, resolution=1024, device="cpu")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A folder of PDFs and its index, under the cheap encoder. Tests only read them."""
    folder = tmp_path_factory.mktemp("library")
    with PageIndex(folder / "index", model=ColourEncoder(), image_size=256) as index:
        index.add(write(folder / "docs" / "old.pdf", 4, 12, 20, 28), metadata={"year": 2023, "tags": ["x", "y"]})
        index.add(write(folder / "docs" / "new.pdf", 132, 140, 148), metadata={"year": 2025, "tags": ["y"]})
        for name, key in (("scan-a.png", 260), ("scan-b.png", 268)):  # These have no text.
            picture(key).save(folder / "docs" / name)
            index.add(folder / "docs" / name)
        index.docs = folder / "docs"
        yield index
