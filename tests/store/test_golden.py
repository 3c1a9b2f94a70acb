"""What a release stored must open, whole, in every later one."""

import json
import statistics

import pytest

from colpali_rag import PageIndex
from colpali_rag.search import visual
from tests.store.golden import BULK, COMPRESSIONS, DECOMPOSED, METADATA, SIGNED, unpack
from tests.support.colours import ColourEncoder, key_of, pdf, vectors

GOLDEN = ["golden-1-full"]


@pytest.fixture(params=GOLDEN)
def golden(request, tmp_path):
    return unpack(request.param, tmp_path / "golden")


def check_documents(index, answers):
    documents = {document.source: (document.pages, document.metadata) for document in index.documents()}
    assert documents == {
        "a.pdf": (2, METADATA),
        DECOMPOSED: (1, {}),
        SIGNED: (1, {}),
        "long": (1, {}),
        "bulk": (len(BULK), {"bulk": True}),
    }
    pictures = {
        "a.pdf#page=1": 1,
        "a.pdf#page=2": 2,
        f"{DECOMPOSED}#page=1": 3,
        f"{SIGNED}#page=1": 4,
        "long#page=1": 9,
    }
    assert {page_id: key_of(index.get(page_id).image()) for page_id in pictures} == pictures
    for query, expected in answers.items():
        hits = index.search(query, 3, exact=True)
        assert {hit.page.id: hit.score for hit in hits} == pytest.approx(expected, abs=5e-3)
    where = {"year": {"$gte": 2025}, "tags": "Übersicht", "day": {"$lt": "2026-01-01"}, "town": METADATA["town"]}
    assert [hit.page.id for hit in index.search("2", where=where)] == ["a.pdf#page=2", "a.pdf#page=1"]
    assert [hit.page.id for hit in index.search("w1", mode="text")] == ["a.pdf#page=1"]


def check_first_stage(index, mocker):
    """A search with poor estimates scores more pages, or all, which would hide broken codes."""
    mocker.patch("colpali_rag.search.searcher.candidates_for", return_value=20)
    searches = mocker.spy(visual, "best_pages")
    for number, key in list(enumerate(BULK, 1))[::10]:
        assert index.search(str(key), 1)[0].page.id == f"bulk#page={number}"
    assert statistics.median(best.effort for best in searches.spy_return_list) < len(BULK) / 3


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
        check_documents(index, json.loads((golden / "answers.json").read_text())[compression])
        check_it_takes_more(index)


@pytest.mark.slow
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_export(golden, compression, tmp_path):
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as index:
        assert str(index.import_archive(golden / f"{compression}.zip")) == "5 added"
        assert index.info()["compression"] == compression
        check_documents(index, json.loads((golden / "answers.json").read_text())[compression])
        check_it_takes_more(index)


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["missing", "another page's"])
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
