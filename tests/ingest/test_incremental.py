import asyncio
import os
import shutil
import threading

import numpy as np
import pytest

from colpali_rag import InputError, NotFoundError, PageIndex, read_pages
from colpali_rag.reading.render import Renderer
from tests.support.colours import contents, write


@pytest.fixture
def docs(tmp_path):
    write(tmp_path / "docs" / "a.pdf", 1, 2)
    write(tmp_path / "docs" / "deep" / "a.pdf", 3)
    return tmp_path / "docs"


def test_an_unchanged_file_costs_no_rendering_and_no_model(index, docs, tmp_path, mocker):
    index.add(docs)
    index.close()
    rendering = mocker.spy(Renderer, "_call")
    with PageIndex(tmp_path / "index") as again:  # With no encoder to be had, loading one would raise.
        assert str(again.add(docs)) == "2 unchanged"
    assert not rendering.called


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


def test_two_files_that_swap_names_cost_no_embedding(index, docs, encoder):
    index.add(docs, root=docs)
    write(docs / "a.pdf", 3)
    write(docs / "deep" / "a.pdf", 1, 2)
    index.add(docs, root=docs)
    assert contents(index) == {"a.pdf": [3], "deep/a.pdf": [1, 2]} and len(encoder.embedded) == 3


def test_an_edit_that_keeps_the_size_and_time_is_seen(index, tmp_path, monkeypatch):
    monkeypatch.setattr("colpali_rag.reading.sources._SETTLE_SECONDS", -1)
    path = write(tmp_path / "a.pdf", 1)
    os.truncate(path, 4000)
    before = path.stat()
    index.add(path)
    os.truncate(write(path, 2), 4000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    index.add(path)
    assert contents(index) == {str(path): [2]}


def test_namesakes_stay_distinct(index, docs):
    index.add(docs)
    with pytest.raises(InputError, match="ambiguous"):
        index.delete("a.pdf")
    index.delete("deep/a.pdf")
    assert contents(index) == {str(docs / "a.pdf"): [1, 2]}


def test_sync_removes_what_left_and_nothing_else(index, docs, tmp_path):
    index.add([docs, write(tmp_path / "docs-2" / "b.pdf", 4), write(docs / "broken.pdf", 5)])
    index.add(b"%PDF", name="ignored")
    index.add_vectors(str(docs / "given.pdf"), [np.ones((2, 16))])
    (docs / "a.pdf").unlink()
    (docs / "broken.pdf").write_text("<html>")
    report = index.sync(docs)
    assert [entry.source for entry in report.removed] == [str(docs / "a.pdf")]
    assert len(index.documents()) == 4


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


def test_with_root_the_folder_can_move(index, docs, encoder):
    index.sync(docs, root=docs)
    moved = docs.rename(docs.with_name("moved"))
    (moved / "deep" / "a.pdf").unlink()
    assert str(index.sync(moved, root=moved)) == "1 unchanged, 1 removed"


@pytest.mark.parametrize(
    "metadata", [{"source": "x"}, {"score": 1}, {"n": float("nan")}, {"n": 2**70}, {"b": b""}, {1: 2}, {"s": "\ud800"}]
)
def test_metadata_that_cannot_be_stored_is_refused_up_front(index, docs, encoder, metadata):
    with pytest.raises(InputError, match="metadata"):
        index.add(docs, metadata=metadata)
    assert not encoder.embedded and not index.documents()


@pytest.mark.parametrize("bad", [np.full((2, 16), np.nan), np.zeros((2, 16)), np.ones((2, 8)), np.ones(16)])
def test_one_bad_page_of_vectors_writes_nothing(index, bad):
    with pytest.raises(InputError):
        index.add_vectors("a", [np.ones((2, 16)), bad])
    assert index.count() == 0


def test_pages_that_were_read_can_be_added(index, docs):
    assert str(index.add_pages(read_pages(docs, root=docs))) == "2 added"
    assert str(index.add_pages(read_pages(docs, root=docs))) == "2 unchanged"
    assert contents(index) == {"a.pdf": [1, 2], "deep/a.pdf": [3]}


async def test_cancelling_aadd_stops_it_and_keeps_finished_pages(index, tmp_path, encoder):
    path, started, cancelled = write(tmp_path / "a.pdf", *range(100)), threading.Event(), threading.Event()
    task = asyncio.create_task(index.aadd(path, progress=lambda _: (started.set(), cancelled.wait(60))))
    await asyncio.to_thread(started.wait, 60)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()
    assert str(await index.aadd(path)) == "1 added"
    assert sorted(encoder.embedded) == list(range(100))
