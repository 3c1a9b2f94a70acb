"""What a release stored must open, whole, in every later one."""

import json
from contextlib import closing

import pytest
from qdrant_client import QdrantClient

from colpali_rag import PageIndex
from tests.store.golden import BULK, COMPRESSIONS, DECOMPOSED, MEMO, METADATA, SIGNED, restore, unpack
from tests.support.colours import ColourEncoder, key_of, pdf, vectors
from tests.support.effort import spy_on_rescoring
from tests.support.office import docx

GOLDEN = ["golden-1-full", "golden-2-full"]


@pytest.fixture(params=GOLDEN)
def golden(request, tmp_path):
    return unpack(request.param, tmp_path / request.param)


def check_documents(index, golden, compression):
    link = SIGNED if golden.name == "golden-1-full" else SIGNED.partition("?")[0]  # Only release 1 kept signatures.
    documents = {document.source: (document.pages, document.metadata) for document in index.documents()}
    assert documents == {
        "a.pdf": (2, METADATA),
        DECOMPOSED: (1, {}),
        link: (1, {}),
        "long": (1, {}),
        "bulk": (len(BULK), {"bulk": True}),
    }
    pictures = {
        "a.pdf#page=1": 1,
        "a.pdf#page=2": 2,
        f"{DECOMPOSED}#page=1": 3,
        f"{link}#page=1": 4,
        "long#page=1": 9,
    }
    assert {page_id: key_of(index.get(page_id).image()) for page_id in pictures} == pictures
    for query, expected in json.loads((golden / "answers.json").read_text())[compression].items():
        hits = index.search(query, 3, exact=True)
        assert {hit.page.id: hit.score for hit in hits} == pytest.approx(expected, abs=5e-3)
    where = {"year": {"$gte": 2025}, "tags": "Übersicht", "day": {"$lt": "2026-01-01"}, "town": METADATA["town"]}
    assert [hit.page.id for hit in index.search("2", where=where)] == ["a.pdf#page=2", "a.pdf#page=1"]
    assert [hit.page.id for hit in index.search("w1", mode="text")] == ["a.pdf#page=1"]


def check_first_stage(index, mocker):
    """A search with poor estimates scores more pages, or all, which would hide broken codes."""
    mocker.patch("colpali_rag.search.searcher.candidates_for", return_value=20)
    pages_scored = spy_on_rescoring(mocker)
    for number, key in list(enumerate(BULK, 1))[::10]:
        assert index.search(str(key), 1)[0].page.id == f"bulk#page={number}"
    assert pages_scored() < len(BULK) / 3


def check_it_takes_more(index):
    assert str(index.add(pdf(1, 2), name="a.pdf")) == "1 unchanged"
    index.add(pdf(7), name="new.pdf")
    assert index.search("7")[0].page.source == "new.pdf"


@pytest.mark.slow
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_folder(golden, compression, mocker):
    with PageIndex(golden / "index", collection=compression, model=ColourEncoder(), create=False) as index:
        assert index.info()["compression"] == compression
        check_first_stage(index, mocker)
        check_documents(index, golden, compression)
        check_it_takes_more(index)


@pytest.mark.slow
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_export(golden, compression, tmp_path):
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as index:
        assert str(index.import_archive(golden / f"{compression}.zip")) == "5 added"
        assert index.info()["compression"] == compression
        check_documents(index, golden, compression)
        check_it_takes_more(index)


def check_pending(index):
    assert index.pending() == 3 and str(index.verify()) == "4 unchanged"
    assert index.original("open.pdf").startswith(b"%PDF") and index.original("memo.docx") == docx(MEMO)
    memo = index.search("harbour dues", mode="text")[0].page
    assert memo.source == "memo.docx" and len(memo.find("payable")) == 1
    assert [hit.page.id for hit in index.search("w3", 1, where={"year": 2025})] == ["open.pdf#page=2"]
    assert index.wait(120) and not index.verify().failed
    for key, page_id in enumerate(["done.pdf#page=1", "open.pdf#page=1", "open.pdf#page=2", "locked.pdf#page=1"], 1):
        (hit,) = index.search(str(key), 1)
        assert (hit.page.id, key_of(hit.page.image())) == (page_id, key)
        assert hit.score == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("golden", GOLDEN[1:], indirect=True)
def test_originals_and_pending_pages(golden, tmp_path):
    with PageIndex(golden / "index", collection="pending", model=ColourEncoder(), create=False) as index:
        check_pending(index)
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as index:
        assert str(index.import_archive(golden / "pending.zip")) == "4 added"
        check_pending(index)


@pytest.mark.slow
@pytest.mark.parametrize("golden", GOLDEN[1:], indirect=True)  # The migration's tests cover release 1's.
@pytest.mark.parametrize("dumped", ["pages", "pending"])
@pytest.mark.parametrize("server", [False, True], ids=["local mode", "server"])
def test_the_collections(golden, dumped, server, request):
    if server:
        place = request.getfixturevalue("on_server")
        client = QdrantClient(place["location"], api_key=place["api_key"], check_compatibility=False)
    else:
        client = QdrantClient(":memory:")
        place = {"location": client, "collection": "restored"}
    with closing(client):
        restore(client, place["collection"], golden, dumped, indexes=server)
        with PageIndex(**place, model=ColourEncoder(), create=False) as index:
            if dumped == "pending":
                check_pending(index)
            else:
                check_documents(index, golden, "none")
                check_it_takes_more(index)


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["missing", "another page's"])
@pytest.mark.long
def test_broken_codes_would_be_noticed(golden, broken, mocker):
    with PageIndex(golden / "index", collection="none", model=ColourEncoder()) as index:
        (book,) = index._codebooks.refresh()
        codes = book.page_codes(vectors(0), 768)
        if broken == "missing":
            codes = codes._replace(indices=[0], weights=[1.0])
        pages = index._store.pages
        pages.set_codes(dict.fromkeys(pages.sample(1000), codes), book.generation)
        with pytest.raises(AssertionError):
            check_first_stage(index, mocker)


@pytest.mark.slow
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_small_golden_files(compression, tmp_path):
    folder = unpack("golden-1", tmp_path / "golden")
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as imported:
        imported.import_archive(folder / f"{compression}.zip")
        with PageIndex(folder, collection=compression, model=ColourEncoder(), create=False) as opened:
            for index in (imported, opened):
                hit = index.search("2", where={"year": {"$gte": 2025}, "tags": "Übersicht"})[0]
                assert (hit.page.id, key_of(hit.page.image())) == ("a.pdf#page=2", 2)
                assert hit.score == pytest.approx(1, abs=0.01)
