"""One tenant's data never goes to, or goes with, another's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from qdrant_client import QdrantClient

from colpali_rag import InputError, NotFoundError, Page, PageIndex, list_collections
from colpali_rag.store.catalog import relabelling
from colpali_rag.store.originals import Originals
from colpali_rag.store.pages import Pages
from tests.support.colours import ColourEncoder, contents, pdf, picture, vectors

pytestmark = pytest.mark.slow


class KilledError(BaseException):
    """Stands for a kill, since nothing catches it."""


def sources(entries):
    return [entry.source for entry in entries]


@pytest.fixture(params=["local mode", "server"])
def place(request):
    if request.param == "server":
        return request.getfixturevalue("on_server")
    return {"location": QdrantClient(":memory:"), "collection": "acme"}


def open_index(place, suffix=""):
    return PageIndex(**{**place, "collection": place["collection"] + suffix}, model=ColourEncoder(), image_size=64)


@pytest.mark.parametrize("suffix", ["__images", "__records"])
@pytest.mark.parametrize("longer_first", [True, False])
def test_two_indexes_never_share_a_collection(place, suffix, longer_first):
    first, second = (suffix, "") if longer_first else ("", suffix)
    with open_index(place, first) as kept:
        kept.add(pdf(1, 2), name="a.pdf")
        with pytest.raises(InputError, match="would share the collection"):
            open_index(place, second).drop()
        assert contents(kept) == {"a.pdf": [1, 2]} and not kept.verify().failed
        assert [name for name in list_collections(kept) if name.startswith(place["collection"])] == [kept.collection]


def test_a_drop_spares_a_collection_that_an_earlier_release_let_two_indexes_share(place, mocker):
    mocker.patch("colpali_rag.store.backends.qdrant_server.backend.ServerBackend._refuse_clashes", create=True)
    with open_index(place, "__images") as kept:
        kept.add(pdf(1, 2), name="a.pdf")
        open_index(place).drop()
        assert contents(kept) == {"a.pdf": [1, 2]}


def test_an_exact_source_is_never_matched_by_its_ending(opener):
    index = opener()
    index.add(pdf(1), name="globex/acme/annual.pdf", metadata={"tenant": "globex"})
    calls = [index.original, index.pages, lambda name, **exact: index.update_metadata(name, {}, **exact), index.delete]
    for call in calls:
        with pytest.raises(NotFoundError) as refusal:
            call("acme/annual.pdf", exact=True)
        assert "globex" not in str(refusal.value)
    assert all(call("globex/acme/annual.pdf", exact=True) for call in calls)


@pytest.mark.parametrize("step", [(Originals, "releasing"), (Originals, "drop_drafts")], ids=["early", "late"])
def test_a_killed_delete_is_named_and_finished_by_repeating_it(opener, mocker, step):
    index = opener()
    index.add(pdf(1), name="a.pdf", metadata={"tenant": "acme"})
    index.add_vectors("b", [vectors(2)], metadata={"tenant": "globex"})
    killed = mocker.patch.object(*step, side_effect=KilledError)
    with pytest.raises(KilledError):
        index.delete_where({"tenant": "acme"})
    mocker.stop(killed)
    assert index.info()["unfinished"] == sources(index.verify().warnings) == ["a.pdf"]

    index.delete_where({"tenant": "acme"})
    store = index._store
    assert not store._backend.blobs.owners() and store.pages.count() == 1 and not index.info()["unfinished"]


def test_deleting_a_tenant_frees_or_names_its_unfinished_writes(opener, mocker):
    index = opener()
    killed = mocker.patch.object(type(index._store.documents), "commit", side_effect=KilledError)
    with pytest.raises(KilledError):
        index.add(pdf(1), name="a.pdf", metadata={"tenant": "acme"})
    mocker.stop(killed)
    assert str(index.delete_where({"tenant": "globex"})) == "nothing found"

    report = index.delete_where({"tenant": "acme"})
    if opener.kind == "embedded":
        assert sources(report.removed) == ["a.pdf"] and not index._store._backend.blobs.owners()
    else:
        assert sources(report.skipped) == ["a.pdf"]


def test_a_part_of_an_index_is_exported(opener, tmp_path):
    index = opener()
    index.add([("a.pdf", pdf(1)), ("gone.pdf", pdf(5))], metadata={"tenant": "acme"})
    index.add(pdf(2, words="secret"), name="b.pdf", metadata={"tenant": "globex"})
    index.add_pages(Page("both", n, metadata={"tenant": t}, loader=picture(n).copy) for n, t in ((1, "acme"), (2, "x")))
    index.delete("gone.pdf")
    report = index.export(tmp_path / "acme.zip", where={"tenant": "acme"})
    assert (sources(report.added), sources(report.skipped), report.warnings) == (["a.pdf"], ["both"], [])
    assert pdf(2, words="secret") not in (tmp_path / "acme.zip").read_bytes()
    with PageIndex(QdrantClient(":memory:")) as restored:
        restored.import_archive(tmp_path / "acme.zip")
        assert contents(restored) == {"a.pdf": [1]} and not restored._store.documents.removed.hashes()


def test_new_metadata_reads_and_writes_no_vector(opener, mocker):
    index = opener()
    index.add_vectors("a", [vectors(1), vectors(2)], images=[picture(1), picture(2)], metadata={"year": 1, "old": 2})
    before = index.documents()[0].version
    table = index._store._backend.pages
    spies = [mocker.spy(table, "upsert"), mocker.spy(Pages, "load")]
    assert index.update_metadata("a", {"year": 2}, merge=False).version != before
    assert not any(spy.called for spy in spies)
    assert index.count({"year": {"$gt": 1}}) == 2 and index.count({"old": {"$gt": 0}}) == index.count({"old": 2}) == 0
    index.optimize()
    assert str(index.verify()) == "1 unchanged" and contents(index) == {"a": [1, 2]}


def test_adding_a_file_again_undoes_a_change_of_its_metadata(opener):
    index = opener()
    for _ in range(2):
        assert index.add(pdf(1, 2), name="a.pdf", metadata={"tenant": "acme"}).added
        assert index.add(pdf(1, 2), name="a.pdf", metadata={"tenant": "acme"}).unchanged
        assert index.count({"tenant": "acme"}) == index._store.pages.count() == 2
        index.update_metadata("a.pdf", {"tenant": "globex"})
        assert index.add(pdf(1, 2), name="a.pdf").unchanged and index.count({"tenant": "globex"}) == 2
    assert contents(index) == {"a.pdf": [1, 2]} and not index.verify().failed


READS = {
    "search": lambda index, where: len(index.search("1", 10, where=where)),
    "count": lambda index, where: index.count(where),
    "documents": lambda index, where: sum(each.pages for each in index.documents(where) if each.metadata == where),
    "pages": lambda index, where: sum(page.metadata == where for page in index.pages("a")),
}


@pytest.mark.parametrize("read", READS)
def test_a_reader_finishes_a_change_of_metadata_that_was_killed_half_way(opener, mocker, monkeypatch, read):
    monkeypatch.setattr(relabelling, "PATIENCE_SECONDS", 0.05)
    index = opener()
    index.add_vectors("a", map(vectors, range(4)), metadata={"tenant": "acme"})
    table = index._store._backend.pages
    amend = table.amend

    def half(points):
        amend(points[:2])
        raise KilledError

    killed = mocker.patch.object(table, "amend", half)
    with pytest.raises(KilledError):
        index.update_metadata("a", {"tenant": "globex"})
    mocker.stop(killed)
    assert [READS[read](index, {"tenant": tenant}) for tenant in ("acme", "globex")] == [0, 4]


def test_a_page_that_leaves_the_scope_during_a_search_is_not_shown(opener, mocker):
    index = opener()
    index.add_vectors("a", map(vectors, range(3)), texts=["word"] * 3, metadata={"tenant": "acme"})
    around = Pages.around

    def relabel_first(*arguments):
        index.update_metadata("a", {"tenant": "globex"})
        return around(*arguments)

    mocker.patch.object(Pages, "around", relabel_first)
    assert index.search("1", 1, where={"tenant": "acme"}, neighbours=1) == []


def test_searches_never_cross_a_scope_while_a_document_changes_hands(opener):
    if opener.kind == "local mode":
        pytest.skip("local mode takes one handle at a time")
    index, writer = opener(), opener()
    index.add_vectors("a", map(vectors, range(12)), texts=["word 1"] * 12, metadata={"tenant": "acme", "turn": 0})
    searched = threading.Event()

    def relabel():
        for turn in range(1, 13):
            writer.update_metadata("a", {"tenant": "globex" if turn % 2 else "acme", "turn": turn})
            assert searched.wait(60)
            searched.clear()

    with ThreadPoolExecutor(1) as pool:
        relabelling = pool.submit(relabel)
        while not relabelling.done():
            for mode in ("visual", "hybrid"):
                hits = index.search("word 1", 20, where={"tenant": "acme"}, mode=mode)
                searched.set()
                assert len(hits) in (0, 12) and len({str(hit.page.metadata) for hit in hits}) < 2
                assert all(hit.page.metadata["tenant"] == "acme" for hit in hits)
            assert all(each.metadata["tenant"] == "acme" for each in index.documents({"tenant": "acme"}))
        relabelling.result()
