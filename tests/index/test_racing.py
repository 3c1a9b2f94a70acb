"""Closing, and first writes, while other threads and handles are at work."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from qdrant_client import QdrantClient

from colpali_rag import ModelError, PageIndex, StoreError
from colpali_rag.store.store import Store
from tests.support.colours import ColourEncoder, pdf, vectors

pytestmark = pytest.mark.slow


class OtherEncoder(ColourEncoder):
    name = "other"

    def encode_queries(self, texts):
        return [vectors(999)[:3] for _ in texts]


def close_during_searches(index):
    started = threading.Barrier(7)

    def search():
        index.search("1")
        started.wait(60)
        with pytest.raises(StoreError, match="closed"):
            while True:
                index.search("1")

    with ThreadPoolExecutor(6) as pool:
        searches = [pool.submit(search) for _ in range(6)]
        started.wait(60)
        index.close()
    for each in searches:
        each.result()


@pytest.mark.own_folder
@pytest.mark.parametrize("attempt", range(2))
def test_closing_a_folder_during_searches_leaves_no_engine(index, tmp_path, attempt):
    index.add_vectors("a", [vectors(1)])
    close_during_searches(index)
    held = [file.path for child in psutil.Process().children() for file in child.open_files()]
    assert not [path for path in held if path.startswith(str(tmp_path))]
    subprocess.run([sys.executable, "-m", "colpali_rag", "info", "--index", tmp_path / "index"], check=True, timeout=60)


def test_closing_a_connection_during_searches(on_server):
    index = PageIndex(**on_server, model=ColourEncoder())
    index.add_vectors("a", [vectors(1)])
    close_during_searches(index)


@pytest.fixture(params=["local mode", "server"])
def place(request):
    return request.getfixturevalue("on_server") if request.param == "server" else {"location": QdrantClient(":memory:")}


@pytest.mark.parametrize(
    ("rival", "refusal"),
    [
        ({"model": OtherEncoder()}, ModelError),
        ({"model": ColourEncoder(), "compression": "compact"}, StoreError),
        ({"model": ColourEncoder()}, None),
    ],
    ids=["another model", "another compression", "the same"],
)
def test_of_two_first_writers_one_decides(place, mocker, rival, refusal):
    """The rival gets in after this writer has looked for settings, and before it records its own."""
    swap = Store.swap_settings
    with PageIndex(**place, model=ColourEncoder()) as late, PageIndex(**place, **rival) as first:

        def overtaken(store, *arguments):
            patch.side_effect = swap
            first.add(pdf(1), name="first.pdf")
            return swap(store, *arguments)

        patch = mocker.patch.object(Store, "swap_settings", autospec=True, side_effect=overtaken)
        if refusal:
            with pytest.raises(refusal, match=r"built with|Another writer"):
                late.add(pdf(2), name="late.pdf")
        else:
            late.add(pdf(2), name="late.pdf")
    with PageIndex(**place) as index:
        assert (index.info()["model"], index.count()) == (rival["model"].name, 1 if refusal else 2)
