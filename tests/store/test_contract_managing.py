"""Listing, relabelling, deleting by filter and dropping, on every store."""

import json
import signal
import subprocess
import sys

import pytest

from colpali_rag import ColPaliRagError, InputError, NotFoundError, Page, PageIndex, list_collections
from tests.support import ROOT
from tests.support.colours import contents, picture, write

pytestmark = pytest.mark.slow

# Dies part of the way: after some of a folder's files, or after one of a server's three collections.
KILLED_DROP = """
import itertools, json, os, sys
from qdrant_client import QdrantClient
from colpali_rag import PageIndex

def dying(call, fatal):
    calls = itertools.count(1)
    return lambda *args, **options: os.kill(os.getpid(), 9) if next(calls) == fatal else call(*args, **options)

index = PageIndex(**json.loads(sys.argv[1]))
os.rmdir = dying(os.rmdir, 5)
QdrantClient.delete_collection = dying(QdrantClient.delete_collection, 2)
index.drop()
"""


def sources(items):
    return [item.source for item in items]


def test_documents_are_listed_counted_and_deleted_by_filter(opener):
    index = opener()
    for key, (source, tenant) in enumerate(zip("dbca", ["x", "y", "x", "x"], strict=True)):
        index.add_pages(Page(source, n, metadata={"tenant": tenant}, loader=picture(key).copy) for n in (1, 2))
    assert sources(index.documents({"tenant": "x"}, limit=2)) == ["a", "c"]
    assert sources(index.documents({"tenant": "x"}, after="c")) == ["d"]
    assert sources(index.documents(limit=1, after="a")) == ["b"]
    assert index.count({"tenant": "x", "page_number": 2}) == 3

    with pytest.raises(InputError, match="every document"):
        index.delete_where({})
    partly = index.delete_where({"tenant": "y", "page_number": 1})
    assert sources(partly.skipped) == ["b"] and not partly.removed
    assert sources(index.delete_where({"tenant": "x"}).removed) == ["a", "c", "d"]
    assert contents(index) == {"b": [1, 1]} and index._store.pages.count() == 2


def test_metadata_changes_with_neither_the_file_nor_the_model(opener, encoder, tmp_path):
    index = opener()
    path = write(tmp_path / "a.pdf", 4, 12)
    data = path.read_bytes()
    index.add(path, metadata={"year": 2024, "team": "ops"})
    scores = [hit.score for hit in index.search("12")]
    path.unlink()

    assert index.update_metadata("a.pdf", {"year": 2025}).metadata == {"year": 2025, "team": "ops"}
    assert [hit.score for hit in index.search("12", where={"year": {"$gt": 2024}})] == pytest.approx(scores, abs=1e-3)
    assert index.count({"year": 2024}) == 0 and len(index.search("w12", mode="text")) == 1
    assert index.update_metadata("a.pdf", {"new": 1}, merge=False).metadata == {"new": 1}
    with pytest.raises(InputError):
        index.update_metadata("a.pdf", {"source": "b.pdf"})
    with pytest.raises(NotFoundError):
        index.update_metadata("b.pdf", {"year": 1})
    assert index.original("a.pdf") == data and contents(index) == {str(path): [4, 12]} and not index.verify().failed

    path.write_bytes(data)
    assert index.add(path, metadata={"new": 1}).unchanged and encoder.embedded == [4, 12]


def test_a_pages_own_metadata_outlives_a_merge(opener):
    index = opener()
    index.add_pages(Page("a", n, metadata={"part": n, "year": 1}, loader=picture(n).copy) for n in (1, 2))
    index.update_metadata("a", {"year": 2})
    assert [page.metadata for page in index.pages("a")] == [{"part": 1, "year": 2}, {"part": 2, "year": 2}]


def test_a_dropped_collection_is_gone_and_its_name_is_free(opener, tmp_path):
    index = opener()
    index.add(write(tmp_path / "a.pdf", 4))
    other = opener()
    name = index.collection
    assert name in list_collections(index)
    index.drop()
    with pytest.raises(ValueError if opener.kind == "local mode" else ColPaliRagError):
        other.count()
    other.close()
    with pytest.raises(NotFoundError):
        opener(create=False)
    again = opener()
    assert again.add(write(tmp_path / "b.pdf", 12)).added and list(contents(again).values()) == [[12]]


@pytest.mark.parametrize("server", [False, True], ids=["embedded", "server"])
def test_a_killed_drop_is_finished_by_the_next_opening(server, request, encoder, tmp_path):
    place = request.getfixturevalue("on_server") if server else {"location": str(tmp_path / "index")}
    with PageIndex(**place, model=encoder) as index:
        index.add(write(tmp_path / "a.pdf", 4))
        name = index.collection
    assert (
        subprocess.run([sys.executable, "-c", KILLED_DROP, json.dumps(place)], cwd=ROOT).returncode == -signal.SIGKILL
    )
    assert name not in list_collections(place["location"], api_key=place.get("api_key"))
    with pytest.raises(NotFoundError):
        PageIndex(**place, create=False)
    assert not list(tmp_path.glob("index/*/"))
    with PageIndex(**place, model=encoder) as index:
        assert index.count() == 0 and not index._store._backend.blobs.owners()
