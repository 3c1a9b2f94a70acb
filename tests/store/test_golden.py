"""What a release stored must open, whole, in every later one."""

import tarfile

import pytest

from colpali_rag import PageIndex
from colpali_rag.store.backends.base import FORMAT_VERSION
from tests.store.golden import COMPRESSIONS
from tests.support import DATA
from tests.support.colours import ColourEncoder, key_of, pdf

METADATA = {"year": 2025, "tags": ["Übersicht"], "day": "2025-03-01"}
BULK = range(100, 360)


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def golden(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    with tarfile.open(DATA / f"golden-{request.param}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder


def check_document(index):
    where = {"year": {"$gte": 2025}, "tags": "Übersicht", "day": {"$lt": "2026-01-01"}}
    hit = index.search("2", where=where)[0]
    assert (hit.page.id, hit.page.metadata, key_of(hit.page.image())) == ("a.pdf#page=2", METADATA, 2)
    assert hit.score == pytest.approx(1, abs=0.01)
    assert [hit.page.number for hit in index.search("w1", mode="text")] == [1]
    index.add(pdf(7), name="new.pdf")
    assert index.search("7")[0].page.source == "new.pdf"


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_index(golden, compression, monkeypatch):
    monkeypatch.setattr("colpali_rag.index.page_index.candidates_for", lambda *_: 8)
    with PageIndex(golden, collection=compression, model=ColourEncoder(), create=False) as index:
        bulk = BULK if compression == "none" else []
        assert index.count() == 2 + len(bulk) and index.info()["compression"] == compression
        for number, key in list(enumerate(bulk, 1))[::20]:
            assert index.search(str(key), 1)[0].page.id == f"bulk#page={number}"
        check_document(index)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_archive(golden, compression, tmp_path):
    with PageIndex(tmp_path, model=ColourEncoder()) as index:
        index.import_archive(golden / f"{compression}.zip")
        check_document(index)
