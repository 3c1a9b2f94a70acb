import logging
import shutil
import threading
import time
from contextlib import ExitStack

import pytest

from colpali_rag import InputError, NotFoundError, PageIndex
from colpali_rag.ingest.indexer import Indexer
from colpali_rag.ingest.sync import debounce, watch
from tests.support.colours import contents, pdf, write
from tests.support.servers import wait_until

QUIET = 0.3


@pytest.fixture
def docs(tmp_path):
    return write(tmp_path / "docs" / "a.pdf", 1).parent


@pytest.fixture
def follow(monkeypatch, docs):
    monkeypatch.setattr(debounce, "QUIET_SECONDS", QUIET)
    monkeypatch.setattr(watch, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(watch, "POLL_SECONDS", 600)  # So that only events can explain what is noticed.
    stop = threading.Event()
    with ExitStack() as stack:

        def start(index, **options):
            reports = []
            changes = index.watch(docs, root=docs, stop=stop, **options)
            thread = threading.Thread(target=reports.extend, args=(changes,))
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            return reports

        yield start


def shows(index, *sources):
    wait_until(lambda: [document.source for document in index.documents()] == list(sources), 20)


def entries(reports, kind):
    return [entry.source for report in reports for entry in getattr(report, kind)]


@pytest.mark.slow
def test_it_follows_additions_changes_renames_and_removals(index, encoder, docs, follow):
    reports = follow(index, metadata={"team": "north"})
    shows(index, "a.pdf")
    write(docs / "deep" / "b.pdf", 2)
    write(docs / "a.pdf", 3)
    wait_until(lambda: sorted(entries(reports, "added")) == ["a.pdf", "a.pdf", "deep/b.pdf"], 20)
    index.wait()
    (docs / "deep" / "b.pdf").rename(docs / "c.pdf")
    shows(index, "a.pdf", "c.pdf")
    index.wait()
    assert contents(index) == {"a.pdf": [3], "c.pdf": [2]}
    assert encoder.embedded.count(2) == 1
    (docs / "a.pdf").unlink()
    shows(index, "c.pdf")
    assert index.documents()[0].metadata == {"team": "north"}


@pytest.mark.slow
def test_a_paused_copy_and_a_busy_file_wait_alone(index, docs, follow):
    whole = pdf(4, 5, 6)
    (docs / "slow.pdf").write_bytes(whole[:-40])
    time.sleep(QUIET)
    reports = follow(index)
    wait_until(lambda: write(docs / "busy.pdf", 7) and index.documents(), 20)
    write(docs / "b.pdf", 2)
    wait_until(lambda: write(docs / "busy.pdf", 7) and index.count() == 2, 20)
    assert entries(reports, "failed") == []
    shows(index, "a.pdf", "b.pdf", "busy.pdf")
    (docs / "slow.pdf").write_bytes(whole)
    shows(index, "a.pdf", "b.pdf", "busy.pdf", "slow.pdf")
    assert contents(index)["slow.pdf"] == [4, 5, 6] and entries(reports, "failed") == []


@pytest.mark.slow
def test_saving_by_rename_keeps_the_document_and_its_metadata(index, docs, follow, monkeypatch):
    write(docs / "b.pdf", 2)
    index.sync(docs, root=docs, metadata={"year": 2025})
    monkeypatch.setattr(debounce, "QUIET_SECONDS", 1)
    reports = follow(index)
    wait_until(lambda: entries(reports, "unchanged") or time.sleep(1) or reports)
    write(docs / "a.pdf.tmp", 3)
    (docs / "a.pdf").unlink()
    time.sleep(0.2)
    (docs / "a.pdf.tmp").rename(docs / "a.pdf")
    wait_until(lambda: entries(reports, "added"), 20)
    assert (entries(reports, "added"), entries(reports, "removed")) == (["a.pdf"], [])
    assert index.documents()[0].metadata == {"year": 2025}


@pytest.mark.slow
@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_a_drive_that_goes_away_removes_nothing_and_is_followed_again(
    index, docs, follow, caplog, leaves_a_mount_point
):
    reports = follow(index)
    shows(index, "a.pdf")
    away = docs.rename(docs.with_name("away"))
    if leaves_a_mount_point:
        docs.mkdir()
    wait_until(lambda: "Nothing was removed" in caplog.text, 20)
    write(away / "b.pdf", 2)
    shutil.rmtree(docs, ignore_errors=True)
    away.rename(docs)
    shows(index, "a.pdf", "b.pdf")
    write(docs / "c.pdf", 3)
    shows(index, "a.pdf", "b.pdf", "c.pdf")
    assert entries(reports, "removed") == []


@pytest.mark.slow
def test_an_index_inside_the_folder_makes_no_loop(encoder, docs, follow, mocker, monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.1)
    sync = mocker.spy(Indexer, "sync")
    with PageIndex(docs / "index", model=encoder) as index:
        reports = follow(index)
        wait_until(lambda: entries(reports, "added"), 20)
        calls = sync.call_count
        index.wait()
        (docs / "service.log").write_text("Not a document.")
        time.sleep(3 * QUIET)
        assert sync.call_count == calls


@pytest.mark.slow
def test_a_failure_is_tried_again_but_told_once(index, docs, follow, caplog, monkeypatch):
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(debounce, "PATIENCE_SECONDS", QUIET)
    (docs / "bad.pdf").write_bytes(b"%PDF-1.4 and no more")
    (docs / "link.pdf").symlink_to("nowhere")
    reports = follow(index)
    shows(index, "a.pdf")
    write(docs / "b.pdf", 2)
    shows(index, "a.pdf", "b.pdf")
    assert sorted(entries(reports, "failed")) == ["bad.pdf", "link.pdf"]
    assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 2
    write(docs / "bad.pdf", 3)
    shows(index, "a.pdf", "b.pdf", "bad.pdf")


@pytest.mark.slow
def test_a_drive_that_sends_no_events_is_noticed(index, docs, follow, monkeypatch, mocker):
    def silence(*_, **__):
        while True:
            time.sleep(0.05)
            yield set()

    mocker.patch("watchfiles.watch", silence)
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.2)
    follow(index)
    shows(index, "a.pdf")
    write(docs / "b.pdf", 2)
    shows(index, "a.pdf", "b.pdf")


@pytest.mark.own_folder
def test_what_cannot_be_watched_is_refused_at_the_call(index, docs, tmp_path):
    for folder in (docs / "absent", docs / "a.pdf", tmp_path / "index"):
        with pytest.raises(NotFoundError, match="Cannot watch"):
            index.watch(folder)
    for folder, options in [("memory://docs", {}), (docs, {"root": docs / "x"}), (docs, {"metadata": {"source": 1}})]:
        with pytest.raises(InputError):
            index.watch(folder, **options)


def test_closing_the_index_ends_the_watch(index, docs):
    reports = index.watch(docs)
    next(reports)
    index.close()
    assert list(reports) == []


@pytest.mark.slow
@pytest.mark.parametrize("leaves", ["nothing", "a mount point"])
def test_a_folder_that_is_away_for_a_while_loses_nothing(index, encoder, docs, follow, tmp_path, monkeypatch, leaves):
    for key in (2, 3):
        write(docs / "deep" / f"{key}.pdf", key)
    follow(index)
    shows(index, "a.pdf", "deep/2.pdf", "deep/3.pdf")
    index.update_metadata("deep/2.pdf", {"team": "ops"})
    (docs / "deep").rename(tmp_path / "away")
    if leaves == "a mount point":
        (docs / "deep").mkdir()
    time.sleep(3 * QUIET)
    write(docs / "later.pdf", 4)
    shows(index, "a.pdf", "deep/2.pdf", "deep/3.pdf", "later.pdf")

    (tmp_path / "away").rename(docs / "renamed")
    shows(index, "a.pdf", "later.pdf", "renamed/2.pdf", "renamed/3.pdf")
    assert index.wait(60) and index.count({"team": "ops"}) == 1 and sorted(encoder.embedded) == [1, 2, 3, 4]

    monkeypatch.setattr(debounce, "AWAY_SECONDS", QUIET)
    shutil.rmtree(docs / "renamed")
    shows(index, "a.pdf", "later.pdf")
