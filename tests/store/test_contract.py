"""What every store does. Without a real Qdrant server, only qdrant-client's local mode stands in for one."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from colpali_rag import InputError, NotFoundError, PageIndex
from colpali_rag.store.backends.base import Point
from colpali_rag.store.payloads import document_key
from colpali_rag.util.vectors import Sparse
from tests.support.colours import ColourEncoder, contents, key_of, pdf, picture, vectors, write
from tests.support.limits import lower_limits

METADATA = {
    "a": {"year": 2023, "tags": ["x", "y"], "owner": {"name": "Åsa"}, "day": "2024-01-31", 'odd key."[]': 1},
    "b": {"year": 2024.0, "tags": ["y"], "public": True, "day": "2024-02-01T10:00:00+02:00"},
    "c": {"year": "2024", "public": 1, "note": None},
}
FILTERS = [
    ({"year": 2024}, "b"),
    ({"year": "2024"}, "c"),
    ({"year": {"$ne": 2023}}, "bc"),
    ({"year": {"$gt": 2023}}, "b"),
    ({"year": {"$gte": 2023, "$lt": 2024}}, "a"),
    ({"year": {"$lte": 2024}, "tags": "x"}, "a"),
    ({"year": {"$in": [2023, "2024"]}}, "ac"),
    ({"year": {"$in": []}}, ""),
    ({"tags": {"$nin": ["x"]}}, "bc"),
    ({"public": True}, "b"),
    ({"public": None}, "a"),
    ({"owner.name": "Åsa"}, "a"),
    ({'odd key."[]': {"$gt": 0}}, "a"),
    ({"day": {"$gte": date(2024, 2, 1)}}, "b"),
    ({"absent": {"$gt": 1}}, ""),
    ({"$or": [{"source": "a"}, {"$and": [{"page_number": {"$lt": 2}}, {"file_name": "c"}]}]}, "ac"),
    ({"$not": {"page_id": "b#page=1"}}, "ac"),
]


def ids(hits):
    return [hit.page.id for hit in hits]


@pytest.mark.slow
def test_a_documents_life(opener, tmp_path):
    with pytest.raises(NotFoundError, match="no index"):
        opener(create=False)
    index = opener()
    assert (index.count(), index.documents(), index.search("1")) == (0, [], [])
    path = write(tmp_path / "docs" / "a.pdf", 1, 2, 3)
    index.add(path, root=path.parent, metadata={"year": 2025})
    path.unlink()
    index.close()

    index = opener(create=False)
    hit = index.search("2")[0]
    assert (hit.page.id, hit.page.text, hit.page.metadata) == ("a.pdf#page=2", "sheet w2", {"year": 2025})
    assert key_of(hit.page.image()) == 2 and hit.score == pytest.approx(1, abs=1e-3)
    assert index.get(hit.page.id) == hit.page

    write(path, 4)
    write(path.with_name("b.pdf"), 5)
    assert str(index.sync(path.parent, root=path.parent)) == "2 added"
    assert contents(index) == {"a.pdf": [4], "b.pdf": [5]} and len(index.search("2", 10)) == 2
    with pytest.raises(NotFoundError, match="replaced or deleted"):
        hit.page.image()
    with pytest.raises(NotFoundError, match="no page 2"):
        index.get("a.pdf#page=2")
    index.delete("b.pdf")
    assert ids(index.search("5")) == ["a.pdf#page=1"]
    with pytest.raises(NotFoundError):
        index.delete("b.pdf")


@pytest.mark.slow
def test_filters(opener):
    index = opener()
    for key, (name, metadata) in enumerate(METADATA.items()):
        index.add_vectors(name, [vectors(key)], texts=["sheet"], metadata=metadata)
    assert {document.source: document.metadata for document in index.documents()} == METADATA
    for where, expected in FILTERS:
        for mode in ("visual", "text", "hybrid"):
            found = index.search("sheet", where=where, mode=mode)
            assert "".join(sorted(hit.page.source for hit in found)) == expected, (where, mode)
    for where in ({"year": {"$like": 1}}, {"year": [1]}, {"year": {"$gt": "x"}}, {"$or": []}, {"score": 1}, "year"):
        with pytest.raises(InputError):
            index.search("sheet", where=where)


@pytest.mark.slow
def test_kinds_of_search(opener, encoder):
    index = opener()
    index.add([("a", pdf(1, 1, 1, 2)), ("b", pdf(3, 1))])
    assert ids(index.search("w3", 1, mode="text")) == ids(index.search("w3", 1, mode="hybrid")) == ["b#page=1"]
    assert [ids(hits) for hits in index.search_many(["2", picture(3), vectors(2)], 1)] == [
        ["a#page=4"],
        ["b#page=1"],
        ["a#page=4"],
    ]
    assert sorted(hit.page.source for hit in index.search("1", 4, max_per_document=1)) == ["a", "b"]
    encoder.embedded.clear()
    assert ids(index.rerank("2", ["b#page=1", "a#page=4"])) == ["a#page=4", "b#page=1"] and not encoder.embedded


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "compact"])
def test_the_fast_search_after_training(opener, compression, monkeypatch):
    monkeypatch.setattr("colpali_rag.search.searcher.candidates_for", lambda *_: 20)
    monkeypatch.setattr("colpali_rag.quantization.budget._WASTE", float("inf"))
    index, reader = opener(compression=compression), opener()
    index.add_vectors("many", [vectors(key) for key in range(300)], metadata={"big": True})
    index.add_vectors("late", [vectors(1000)])
    assert ids(reader.search("1000", 1)) == ["late#page=1"] and len(reader._codebooks.live) == 1
    for key in range(0, 300, 60):
        assert ids(reader.search(str(key), 1)) == [f"many#page={key + 1}"]
    assert ids(reader.search("5", where={"big": None})) == ["late#page=1"]


@pytest.mark.slow
def test_pages_larger_than_one_request(opener):
    if opener.kind == "local mode":
        pytest.skip("local mode has no requests")
    index, pages = opener(), [np.tile(vectors(key, 2000), 8) for key in range(8)]
    index.add_vectors("large", pages)
    assert ids(index.search(pages[5][:3], 1)) == ["large#page=6"]
    with pytest.raises(InputError, match="the store takes"):
        index.add_vectors("huge", [np.ones((8200, 128))])


@pytest.mark.slow
def test_several_writers_and_a_reader_at_once(opener):
    """A search never sees two versions of a document, or part of one."""
    if opener.kind == "local mode":
        pytest.skip("local mode takes one handle at a time")

    def writer(name):
        index = opener()
        for version in range(4):
            index.add_vectors(name, [vectors(version * 10 + at) for at in range(10)], texts=[str(version)] * 10)

    reader = opener()
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(writer, name) for name in "abc"]
        while not all(each.done() for each in writers):
            hits = reader.search("1", 100)
            for name in "abc":
                texts = [hit.page.text for hit in hits if hit.page.source == name]
                assert len(texts) in (0, 10) and len(set(texts)) < 2
        assert not any(each.exception() for each in writers), [each.exception() for each in writers]
    assert {hit.page.text for hit in reader.search("1", 100)} == {"3"} and reader.count() == 30


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "balanced"])
def test_export_and_import_there_and_back(opener, tmp_path, compression):
    def snapshot(index):
        hits = sorted(index.search("1", 10), key=lambda hit: hit.page.id)
        pages = [(hit.page, hit.page.has_image and hit.page.jpeg()) for hit in hits]
        originals = [index.original(name) for name in ("a.pdf", "Ü #1.pdf")]
        by_text = ids(index.search("w2", mode="text"))
        return (index.documents(), index.info(), pages, originals, by_text), [hit.score for hit in hits]

    with PageIndex(tmp_path / "first", model=ColourEncoder(), image_size=64, compression=compression) as first:
        first.add([("a.pdf", pdf(1, 2)), ("Ü #1.pdf", pdf(3))], metadata=METADATA["a"])
        first.add_vectors("bare", [vectors(4, 300)], texts=["no image"])
        first.export(tmp_path / "out.zip")
        expected, scores = snapshot(first)
    there = opener()
    there.import_archive(tmp_path / "out.zip")
    there.export(tmp_path / "back.zip")
    with PageIndex(tmp_path / "last", model=ColourEncoder()) as back:
        back.import_archive(tmp_path / "back.zip")
        for index in (there, back):
            assert snapshot(index) == (expected, pytest.approx(scores, abs=1e-3 if compression == "none" else 0.01))
    assert str(there.add(pdf(3), name="Ü #1.pdf")) == "1 unchanged"


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "compact"])
def test_pages_of_real_size(opener, tmp_path, compression):
    """1,030 vectors of 128, which a server built with debug assertions refuses."""
    pages = np.random.default_rng(0).standard_normal((3, 1030, 128))
    index = opener(compression=compression, model=None)
    index.add_vectors("real", pages, texts=["one", "two", "three"], metadata={"ratio": 0.1 + 0.2, "none": None})
    assert ids(index.search(pages[1][:20], 1)) == ["real#page=2"]
    assert str(index.verify()) == "1 unchanged" and str(index.export(tmp_path / "out.zip")) == "1 added"


@pytest.mark.slow
def test_damage_is_named_and_mended(opener, tmp_path, encoder):
    index = opener(originals=False)
    for key, name in enumerate(["image", "record", "sound", "text", "vectors", "words"], 1):
        index.add(write(tmp_path / "docs" / name, key, key + 10), root=tmp_path / "docs", metadata={"year": 2025})
    before = index.documents(), contents(index)
    backend, documents = index._store._backend, index._store.documents
    first = {name: documents.find_page(f"{name}#page=1") for name in ("image", "text", "vectors", "words")}
    backend.blobs.put_images([(first["image"].version, 1, b"not a JPEG")])
    backend.catalog.upsert([Point(document_key("record"), {"kind": "document", "value": "{}", "checksum": 0})])
    backend.pages.amend([Point(first["text"].key, {"text": "altered"})])
    backend.pages.amend([Point(first["words"].key, {"label": "1"}, sparse={"words": Sparse([1], [1.0])})])
    (point,) = backend.pages.retrieve([first["vectors"].key], True, ["visual", "words"])
    backend.pages.upsert([replace(point, vectors=vectors(99))])

    assert sorted(entry.source for entry in index.verify().failed) == ["image", "record", "text", "vectors", "words"]
    encoder.embedded.clear()
    assert str(index.repair()) == "5 added, 1 unchanged" and sorted(encoder.embedded) == [4, 5]
    assert not index.verify().failed and (index.documents(), contents(index)) == before
    assert ids(index.search("w6", mode="text", where={"year": 2025})) == ["words#page=1"]


@pytest.mark.slow
def test_keys_that_hold_numbers_are_limited_and_freed(opener, monkeypatch):
    index = opener()
    if not index._store._backend.field_indexes:
        pytest.skip("it keeps no indexes")
    lower_limits(index, monkeypatch, max_range_keys=3)  # page_number is one.
    index.add_vectors("a", [vectors(1)], metadata={"a": 1, "b": "2025-01-01"})
    with pytest.raises(InputError, match="the limit is 3"):
        index.add_vectors("c", [vectors(2)], metadata={"c": 1})
    assert "the limit is 3" in index.add(pdf(3), name="c", metadata={"c": 1}).failed[0].reason
    index.delete("a")
    index.add_vectors("c", [vectors(2)], metadata={"c": 1})
    assert ids(index.search("2", where={"c": {"$gt": 0}})) == ["c#page=1"]
    assert sum(name.startswith(("number_", "time_")) for name in index._store._backend.pages.indexed_fields()) == 2


def test_a_text_search_goes_as_deep_as_it_is_asked(opener):
    index = opener()
    index.add_vectors("a", map(vectors, range(20)), texts=["word " + "filler " * (3 + at) for at in range(20)])
    assert [hit.page.number for hit in index.search("word", 18, mode="text")] == list(range(1, 19))
