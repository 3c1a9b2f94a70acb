"""Each release's folder, export and server collection come through whole, also when the first try is killed."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from qdrant_client import QdrantClient

from colpali_rag import PageIndex
from tests.store.golden import restore, unpack
from tests.store.test_golden import check_documents, check_first_stage, check_it_takes_more
from tests.support import ROOT
from tests.support.colours import ColourEncoder

# Dies in the nth write: half way through the pages, or among the records, which go last.
KILLED = """
import itertools, json, os, sys
from colpali_rag import PageIndex
from colpali_rag.store.backends.qdrant_edge.tables import EdgeCatalog, EdgePages
from colpali_rag.store.backends.qdrant_server.tables import ServerPages, ServerTable

options, method, fatal, archive = json.loads(sys.argv[1])
calls = itertools.count(1)
for table in [each for each in (EdgeCatalog, EdgePages, ServerPages, ServerTable) if method in vars(each)]:
    def dying(*arguments, call=getattr(table, method)):
        if next(calls) == fatal:
            os.kill(os.getpid(), 9)
        return call(*arguments)
    setattr(table, method, dying)
index = PageIndex(**options)
if archive:
    index.import_archive(archive)
"""
KILLS = [
    pytest.param("golden-1-full", ("amend", 19), marks=pytest.mark.slow, id="1-amend"),
    pytest.param("golden-1-full", ("upsert", 3), marks=[pytest.mark.slow, pytest.mark.long], id="1-upsert"),
    pytest.param("golden-2-full", ("upsert", 3), marks=pytest.mark.slow, id="2-upsert"),
]


@pytest.fixture
def golden(request, tmp_path):
    name = getattr(request, "param", "golden-1-full")
    return unpack(name, tmp_path / name)


def kill_while_opening(options, method, fatal, archive=None):
    arguments = json.dumps([options, method, fatal, archive], default=str)
    assert subprocess.run([sys.executable, "-c", KILLED, arguments], cwd=ROOT).returncode == -signal.SIGKILL


def check(index, golden, compression, mocker):
    assert index.info()["format"] == 3 and str(index.verify()) == "5 unchanged"
    check_first_stage(index, mocker)
    check_documents(index, golden, compression)
    sources = [document.source for document in index.documents()]
    assert [document.source for document in index.documents(limit=2, after=sources[1])] == sources[2:4]
    assert [hit.page.number for hit in index.search("3", where={"file_name": "Fährplan.pdf"})] == [1]
    assert [hit.page.id for hit in index.search("48213", mode="text")] == ["long#page=1"]  # Release 1 dropped digits.
    check_it_takes_more(index)


@pytest.mark.slow
@pytest.mark.parametrize(("golden", "kill"), KILLS, indirect=["golden"])
@pytest.mark.parametrize("compression", ["none", "compact"])
def test_a_folder(golden, compression, kill, mocker):
    options = {"location": golden / "index", "collection": compression}
    kill_while_opening(options, *kill)
    assert json.loads((golden / "index" / "colpali-rag.json").read_text()) == {"format": 3}
    with PageIndex(**options, model=ColourEncoder()) as index:
        check(index, golden, compression, mocker)


@pytest.mark.slow
@pytest.mark.parametrize(
    "golden", [pytest.param("golden-1-full", marks=pytest.mark.long), "golden-2-full"], indirect=True
)
def test_an_export(golden, tmp_path, mocker):
    kill_while_opening({"location": tmp_path / "new"}, "upsert", 25, golden / "compact.zip")
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as index:
        assert index.info()["unfinished"] == ["bulk"]
        assert not index.import_archive(golden / "compact.zip").failed
        check(index, golden, "compact", mocker)


@pytest.mark.parametrize(("golden", "kill"), [("golden-1-full", None), *KILLS], indirect=["golden"])
def test_a_server(golden, on_server, kill, mocker):
    with closing(
        QdrantClient(on_server["location"], api_key=on_server["api_key"], check_compatibility=False)
    ) as client:
        restore(client, on_server["collection"], golden)
        if kill:
            kill_while_opening(on_server, *kill)
        with PageIndex(**on_server, model=ColourEncoder(), create=False) as index:
            check(index, golden, "none", mocker)
        assert client.get_collection(on_server["collection"]).config.metadata == {"colpali_rag_format": 3}


@pytest.mark.slow
def test_local_mode(golden, mocker):
    client = QdrantClient(":memory:")
    restore(client, "pages", golden, indexes=False)
    with PageIndex(client, model=ColourEncoder()) as index:
        check(index, golden, "none", mocker)


@pytest.mark.slow
def test_damage_from_before_does_not_stop_it(golden):
    next(golden.glob("index/none/images/*/2.jpg")).unlink()
    next(golden.glob("index/none/pages/segments/*/version.info")).unlink()
    with PageIndex(golden / "index", collection="none") as index:
        assert index.count() == 305
        (entry,) = index.verify().failed
        assert entry.source == "a.pdf" and "image of page 2" in entry.reason
