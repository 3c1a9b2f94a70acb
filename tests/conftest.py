import hashlib
import os
import pickle
import shutil
import uuid
from collections import defaultdict
from statistics import mean
from unittest import mock

import pytest
from filelock import FileLock

from colpali_rag import PageIndex, load_encoder
from tests.support import MODEL, RELEASE_CHECK, SAMPLE
from tests.support.colours import ColourEncoder, fill_library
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


def pytest_collection_modifyitems(config, items):
    """Workers take whole files in this order. With the quick ones last, none is left to finish alone."""
    if not RELEASE_CHECK:
        for item in items:
            if item.get_closest_marker("long"):
                item.add_marker(pytest.mark.skip(reason="a long run, which is left to `make release-check`"))
    if hasattr(config, "workerinput"):
        slow = defaultdict(list)
        for item in items:
            slow[item.path].append(item.get_closest_marker("slow") is not None)
        share = {path: mean(marks) for path, marks in slow.items()}
        items.sort(key=lambda item: -share[item.path])


@pytest.fixture(scope="session")
def tiny():
    """The real, trained model."""
    return load_encoder(MODEL, resolution=512, device="cpu")


@pytest.fixture(scope="session")
def embed_once(tiny, tmp_path_factory, pytestconfig):
    """Within `with embed_once():`, the real model embeds each page once in a run, whichever worker asks."""
    folder = tmp_path_factory.getbasetemp()
    if hasattr(pytestconfig, "workerinput"):
        folder = folder.parent
    encode = type(tiny).encode_prepared

    def recall(encoder, page):
        path = folder / f"vectors-{encoder.info.dtype}-{hashlib.sha256(pickle.dumps(page)).hexdigest()}"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                path.write_bytes(pickle.dumps(encode(encoder, [page])[0]))
            return pickle.loads(path.read_bytes())

    def encode_once(encoder, pages):
        return [recall(encoder, page) for page in pages]

    return lambda: mock.patch.object(type(tiny), "encode_prepared", encode_once)


@pytest.fixture(scope="session")
def sample(tiny, embed_once, tmp_path_factory):
    """The sample report under the real model. Tests only read it."""
    with PageIndex(tmp_path_factory.mktemp("sample"), model=tiny) as index:
        with embed_once():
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


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """A folder whose engine runs for as long as this worker does, since starting one costs more than most tests."""
    folder = tmp_path_factory.mktemp("shared")
    with PageIndex(folder, collection="keeper"):
        yield folder


@pytest.fixture
def in_folder(shared_folder):
    """Arguments for `PageIndex` that name a new collection, which is removed afterwards."""
    name = f"test-{uuid.uuid4().hex}"
    yield {"location": shared_folder, "collection": name}
    shutil.rmtree(shared_folder / name, ignore_errors=True)


@pytest.fixture
def index(request, tmp_path, encoder):
    """An empty index. In a test marked `own_folder`, it is at `tmp_path / "index"`, with an engine of its own."""
    if request.node.get_closest_marker("own_folder"):
        place = {"location": tmp_path / "index"}
    else:
        place = request.getfixturevalue("in_folder")
    with PageIndex(**place, model=encoder, image_size=64) as index:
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
def milvus(tmp_path_factory):
    """The address of Milvus Lite."""
    from tests.support.milvus import milvus_lite

    with milvus_lite(tmp_path_factory.mktemp("milvus")) as address:
        yield address


@pytest.fixture
def on_milvus(milvus):
    """Arguments for `PageIndex` that name a new index, behind a server's limits. It is dropped afterwards."""
    from tests.support.milvus import new_index_on

    with new_index_on(milvus) as place:
        yield place


@pytest.fixture(scope="session")
def tiled():
    """The real model at a resolution that cuts a slide into four tiles."""
    return load_encoder(MODEL, resolution=1024, device="cpu")


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """A folder of PDFs and its index, under the cheap encoder. Tests only read them."""
    folder = tmp_path_factory.mktemp("library")
    with PageIndex(folder / "index", model=ColourEncoder(), image_size=256) as index:
        fill_library(index, folder / "docs")
        yield index
