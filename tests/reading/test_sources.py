import io
import os
import signal
import zipfile

import fsspec
import pytest

from colpali_rag import InputError, Limits, PageIndex, ReadError, read_pages
from colpali_rag.ipc.worker import WorkerProcess
from tests.support import INPUTS
from tests.support.colours import contents, pdf, write


def test_bytes_file_objects_and_pairs(index, tmp_path):
    index.add(pdf(1), name="bytes.pdf")
    index.add([("a.pdf", io.BytesIO(pdf(2))), ("no-suffix", pdf(3))])
    with write(tmp_path / "open.pdf", 4).open("rb") as file:
        index.add(file)
    assert contents(index) == {"bytes.pdf": [1], "a.pdf": [2], "no-suffix": [3], str(tmp_path / "open.pdf"): [4]}
    with pytest.raises(InputError, match="need a name"):
        index.add(pdf(5))


def test_an_fsspec_folder_is_added_and_synced(index, tmp_path):
    memory = fsspec.filesystem("memory")
    url = f"memory://{tmp_path.name}"
    memory.pipe({f"{url}/a.pdf": pdf(1), f"{url}/deep/b.pdf": pdf(2), f"{url}/._a.pdf": b"litter"})
    assert str(index.sync(url)) == "2 added, 1 skipped"
    memory.rm(f"{url}/a.pdf")
    assert str(index.sync(url)) == "1 unchanged, 1 removed, 1 skipped"
    assert contents(index) == {f"{url}/deep/b.pdf": [2]}


def test_odd_entries_are_reported_and_the_rest_is_read(index, tmp_path, caplog):
    docs = write(tmp_path / "docs" / "good.pdf", 1).parent
    (docs / "loop").symlink_to(docs)
    (docs / "dangling.pdf").symlink_to(docs / "nowhere")
    os.mkfifo(docs / "pipe.pdf")
    zipfile.ZipFile(docs / "notes.docx", "w").close()
    write(docs / os.fsdecode(b"caf\xe9.pdf"), 2)
    report = index.add([docs, docs / "absent.pdf"], root=docs)
    assert sorted(contents(index).values()) == [[1], [2]]
    assert {entry.source for entry in report.skipped} == {"loop", "pipe.pdf", "notes.docx"}
    assert {entry.source for entry in report.failed} == {"dangling.pdf", "absent.pdf"}
    assert "absent.pdf: It does not exist" in caplog.text
    with pytest.raises(ReadError, match=r"dangling\.pdf"):
        report.raise_for_failures()


def test_an_unreadable_file(index, tmp_path, mocker):
    paths = [write(tmp_path / "locked.pdf", 1), write(tmp_path / "open.pdf", 2)]
    real = open

    def guarded(path, *args):  # Permissions do not stop root.
        if "locked" in os.path.basename(path):
            raise PermissionError(13, "Permission denied")
        return real(path, *args)

    mocker.patch("colpali_rag.reading.sources.open", guarded, create=True)
    report = index.add(paths)
    assert "Permission denied" in report.failed[0].reason and len(report.added) == 1


@pytest.mark.slow
def test_a_file_that_changes_while_it_is_read_keeps_its_old_pages(index, tmp_path):
    path = write(tmp_path / "a.pdf", 1)
    index.add(path)
    write(path, *range(100, 160))
    report = index.add(path, progress=lambda now: now.pages_done == 1 and write(path, *range(200, 260)))
    assert "changed while it was being read" in report.failed[0].reason
    assert contents(index) == {str(path): [1]}
    index.add(path)
    assert contents(index) == {str(path): list(range(200, 260))}


@pytest.mark.parametrize(
    ("limit", "name"),
    [({"max_bytes": 100}, "clean.pdf"), ({"max_pages": 2}, "clean3.pdf"), ({"max_pixels": 10**6}, "huge_1bit.tif")],
)
def test_a_limit_names_itself(limit, name):
    with pytest.raises(ReadError, match=rf"{name}.*over the limit.*Limits\({next(iter(limit))}="):
        list(read_pages(INPUTS / name, limits=Limits(**limit)))


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "message"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "timed out")])
def test_a_file_that_crashes_or_hangs_the_renderer_fails_alone(tmp_path, encoder, mocker, fault, message):
    exchange = WorkerProcess._exchange

    def faulty(child, process, request, *rest):
        if request[0] == "render" and request[1][0].path.endswith("bad.pdf"):
            process.send_signal(fault)
        return exchange(child, process, request, *rest)

    mocker.patch.object(WorkerProcess, "_exchange", faulty)
    paths = [write(tmp_path / f"{name}.pdf", key) for key, name in enumerate(["a", "bad", "c"])]
    with PageIndex(tmp_path / "index", model=encoder, limits=Limits(max_seconds=4)) as index:
        report = index.add(paths, root=tmp_path)
        assert contents(index) == {"a.pdf": [0], "c.pdf": [2]}
    assert report.failed[0].source == "bad.pdf" and message in report.failed[0].reason


def test_a_password_for_each_file(index):
    paths = [INPUTS / "user_password.pdf", INPUTS / "clean.pdf"]
    assert "password is wrong" in index.add(paths, password="nope").failed[0].reason
    assert not index.add(paths, password=lambda source: "lantern" if "user" in source else None).failed
    assert index.count() == 2
