import asyncio
import os
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

from colpali_rag import InputError, NotFoundError, PageIndex, StoreError, read_pages
from colpali_rag.reading.render import Renderer
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.pages import Pages
from tests.support.colours import contents, pdf, vectors, write
from tests.support.limits import lower_limits


@pytest.fixture
def docs(tmp_path):
    write(tmp_path / "docs" / "a.pdf", 1, 2)
    write(tmp_path / "docs" / "deep" / "a.pdf", 3)
    return tmp_path / "docs"


@pytest.mark.own_folder
@pytest.mark.slow
def test_an_unchanged_file_costs_no_rendering_and_no_model(index, docs, tmp_path, mocker):
    index.add(docs)
    index.close()
    rendering = mocker.spy(Renderer, "_call")
    with PageIndex(tmp_path / "index") as again:  # With no encoder to be had, loading one would raise.
        assert str(again.add(docs)) == "2 unchanged"
    assert not rendering.called


@pytest.mark.slow
def test_renames_copies_and_new_metadata_cost_no_embedding(index, docs, encoder):
    index.add(docs, root=docs, metadata={"year": 2024})
    shutil.copy(docs / "a.pdf", docs / "copy.pdf")
    (docs / "deep" / "a.pdf").rename(docs / "renamed.pdf")
    index.sync(docs, root=docs)
    assert index.get("a.pdf#page=1").metadata == {"year": 2024}
    index.add(docs, root=docs, metadata=lambda source: {"name": source})
    assert contents(index) == {"a.pdf": [1, 2], "copy.pdf": [1, 2], "renamed.pdf": [3]}
    assert [hit.page.id for hit in index.search("2", 1, where={"name": "copy.pdf"})] == ["copy.pdf#page=2"]
    assert sorted(encoder.embedded) == [1, 2, 3]


@pytest.mark.slow
def test_two_files_that_swap_names_cost_no_embedding(index, docs, encoder):
    index.add(docs, root=docs)
    write(docs / "a.pdf", 3)
    write(docs / "deep" / "a.pdf", 1, 2)
    index.add(docs, root=docs)
    assert contents(index) == {"a.pdf": [3], "deep/a.pdf": [1, 2]} and len(encoder.embedded) == 3


@pytest.mark.slow
def test_an_edit_that_keeps_the_size_and_time_is_seen(index, tmp_path, monkeypatch):
    monkeypatch.setattr("colpali_rag.reading.sources._RECENT_SECONDS", -1)
    path = write(tmp_path / "a.pdf", 1)
    os.truncate(path, 4000)
    before = path.stat()
    index.add(path)
    os.truncate(write(path, 2), 4000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    index.add(path)
    assert contents(index) == {str(path): [2]}


@pytest.mark.slow
def test_namesakes_stay_distinct(index, docs):
    index.add(docs)
    with pytest.raises(InputError, match="ambiguous"):
        index.delete("a.pdf")
    index.delete("deep/a.pdf")
    assert contents(index) == {str(docs / "a.pdf"): [1, 2]}


@pytest.mark.slow
def test_sync_removes_what_left_and_nothing_else(index, docs, tmp_path):
    index.add([docs, write(tmp_path / "docs-2" / "b.pdf", 4), write(docs / "broken.pdf", 5)])
    index.add(b"%PDF", name="ignored")
    index.add_vectors(str(docs / "given.pdf"), [np.ones((2, 16))])
    (docs / "a.pdf").unlink()
    (docs / "broken.pdf").write_text("<html>")
    report = index.sync(docs)
    assert [entry.source for entry in report.removed] == [str(docs / "a.pdf")]
    assert len(index.documents()) == 4


@pytest.mark.slow
def test_a_missing_or_unmounted_folder_removes_nothing(index, docs):
    index.sync(docs)
    shutil.rmtree(docs)
    with pytest.raises(NotFoundError, match="Nothing was removed"):
        index.sync(docs)
    docs.mkdir()
    with pytest.raises(NotFoundError, match="mounted"):
        index.sync(docs)
    assert index.count() == 3
    assert str(index.sync(docs, allow_empty=True)) == "2 removed"


@pytest.mark.slow
def test_with_root_the_folder_can_move(index, docs, encoder):
    index.sync(docs, root=docs)
    moved = docs.rename(docs.with_name("moved"))
    (moved / "deep" / "a.pdf").unlink()
    assert str(index.sync(moved, root=moved)) == "1 unchanged, 1 removed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "metadata", [{"source": "x"}, {"score": 1}, {"n": float("nan")}, {"n": 2**70}, {"b": b""}, {1: 2}, {"s": "\ud800"}]
)
def test_metadata_that_cannot_be_stored_is_refused_up_front(index, docs, encoder, metadata):
    with pytest.raises(InputError, match="metadata"):
        index.add(docs, metadata=metadata)
    assert not encoder.embedded and not index.documents()


@pytest.mark.slow
@pytest.mark.parametrize("bad", [np.full((2, 16), np.nan), np.zeros((2, 16)), np.ones((2, 8)), np.ones(16)])
def test_one_bad_page_of_vectors_writes_nothing(index, bad):
    with pytest.raises(InputError):
        index.add_vectors("a", [np.ones((2, 16)), bad])
    assert index.count() == 0


@pytest.mark.slow
def test_pages_that_were_read_can_be_added(index, docs):
    assert str(index.add_pages(read_pages(docs, root=docs))) == "2 added"
    assert str(index.add_pages(read_pages(docs, root=docs))) == "2 unchanged"
    assert contents(index) == {"a.pdf": [1, 2], "deep/a.pdf": [3]}


@pytest.mark.slow
async def test_cancelling_aadd_stops_it_and_keeps_finished_pages(index, tmp_path, encoder):
    path, started, cancelled = write(tmp_path / "a.pdf", *range(100)), threading.Event(), threading.Event()
    task = asyncio.create_task(index.aadd(path, progress=lambda _: (started.set(), cancelled.wait(60))))
    await asyncio.to_thread(started.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    assert str(await index.aadd(path)) == "1 added"
    assert sorted(encoder.embedded) == list(range(100))


@pytest.fixture
def oversized(index, monkeypatch):
    """The page with the key 99 gets more vectors than a page may have."""
    lower_limits(index, monkeypatch, max_page_floats=200)
    monkeypatch.setattr("tests.support.colours.vectors", lambda key: vectors(key, 400 if key == 99 else 6))


@pytest.mark.slow
def test_a_page_with_too_many_vectors_fails_its_file_alone_and_leaves_nothing(index, oversized):
    index.add(pdf(1), name="old.pdf")
    bad = pdf(*range(80, 100))
    report = index.add([("old.pdf", bad), ("new.pdf", bad), ("good.pdf", pdf(2))])
    assert len(report.failed) == 2 and "the store takes" in report.failed[0].reason
    with pytest.raises(InputError, match="the store takes"):
        index.add_vectors("given", [vectors(1), vectors(2, 400)])
    assert contents(index) == {"old.pdf": [1], "good.pdf": [2]}
    assert index._store.pages.count() == len(list(index._store.documents.all())) == 2


def test_a_failed_repair_keeps_the_pages_that_were_visible(index):
    index.add(pdf(1, 2), name="a.pdf")
    documents = index._store.documents
    before = documents.get("a.pdf")
    documents.begin(before)
    documents.abandon("a.pdf")
    assert documents.get("a.pdf") == before and contents(index) == {"a.pdf": [1, 2]}


@pytest.mark.slow
def test_metadata_past_the_limit_of_keys_fails_its_file_alone(index, encoder, tmp_path, monkeypatch):
    index.add([(name, pdf(key)) for key, name in enumerate("xyz")], metadata=lambda source: {source: 1})
    index.export(tmp_path / "old.zip")
    for name in "xyz":
        index.delete(name)
    index.optimize()
    assert len(index._store.pages.ranges._known) <= 1
    lower_limits(index, monkeypatch, max_range_keys=2)
    encoder.embedded.clear()
    report = index.add([(name, pdf(key)) for key, name in enumerate("abc")], metadata=lambda source: {source: 1})
    assert "the limit is 2" in report.failed[-1].reason and 0 in encoder.embedded and 2 not in encoder.embedded
    with pytest.raises(InputError, match="the limit is 2"):
        index.add_vectors("d", [vectors(1)], metadata={"d": 1})
    assert str(index.import_archive(tmp_path / "old.zip")) == "3 added"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["abandon", "delete", "sync"])
def test_an_interrupted_write_is_listed_and_can_be_freed(index, docs, way):
    index.sync(docs, root=docs)
    documents = index._store.documents
    name = "a.pdf" if way == "abandon" else "new.pdf"
    path = write(docs / name, *range(10, 30))
    with pytest.raises(ZeroDivisionError):
        index.add(path, root=docs, progress=lambda now: 1 / 0)
    assert index.info()["unfinished"] == [name] and index._store.pages.count() > 3
    path.unlink()
    {"abandon": documents.abandon, "delete": index.delete, "sync": lambda _: index.sync(docs, root=docs)}[way](name)
    assert not documents.unfinished() and index._store.pages.count() == 3
    assert contents(index) == {"a.pdf": [1, 2], "deep/a.pdf": [3]}


def test_a_run_that_indexes_nothing_says_why(index, tmp_path, caplog):
    docs = tmp_path / "docs"
    docs.mkdir()
    index.add(docs)
    assert "Nothing was indexed: no files were found" in caplog.text
    for name in (".a.pdf", ".b.pdf"):
        write(docs / name, 1)
    index.sync(docs)
    assert "every file was skipped. 2 files: A hidden or system file." in caplog.text


def test_reads_give_up_on_an_index_that_never_stops_changing(index, mocker):
    index.add(pdf(1), name="a.pdf")
    record = index._store.documents.get("a.pdf")
    turns = iter(map(str, range(1000)))
    mocker.patch.object(Documents, "hidden_versions", lambda _: {next(turns): "a.pdf"})
    mocker.patch.object(Documents, "resolve", lambda *_, **__: replace(record, version=next(turns)))
    for call in (index.count, lambda: index.pages("a.pdf"), lambda: index.get("a.pdf#page=1")):
        with pytest.raises(StoreError, match="kept changing"):
            call()


@pytest.mark.slow
def test_a_search_gives_up_on_pages_that_never_load(index, mocker):
    index.add_vectors("bulk", map(vectors, range(600)))
    mocker.patch("colpali_rag.quantization.budget._WASTE", float("inf"))
    mocker.patch.object(Pages, "get", return_value=[])
    with pytest.raises(StoreError, match="kept changing"):
        index.search("7", 1)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["vectors", "set_codes"], ids=["training", "recoding"])
async def test_cancelling_aadd_stops_a_retraining(index, mocker, step):
    index.add_vectors("bulk", map(vectors, range(255)))
    started = threading.Event()
    cancelled = threading.Event()
    real = getattr(Pages, step)
    mocker.patch.object(Pages, step, lambda *args: (started.set(), cancelled.wait(60), real(*args))[-1])
    coding = mocker.spy(Pages, "set_codes")
    task = asyncio.create_task(index.aadd(pdf(300), name="a.pdf"))
    await asyncio.to_thread(started.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    with index._store.training_lease.locked(wait=True):
        assert coding.call_count == (step == "set_codes")
    assert all(index.search(str(key), 1)[0].score > 0.99 for key in (0, 100, 254, 300))


@pytest.mark.slow
def test_a_codebook_that_cannot_be_loaded_is_trained_again(index):
    index.add_vectors("bulk", map(vectors, range(260)))
    books = index._store.codebooks
    books._values.drop(books.state().live[0].parts)
    index.optimize()
    (record,) = books.state().live
    assert books.load(record) is not None and index.search("7", 1)[0].page.number == 8
