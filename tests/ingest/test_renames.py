"""What `sync` makes of renamed files, of files that are only partly there, and of disks that ignore case."""

import os
import sys
from types import SimpleNamespace

import pytest

from colpali_rag import InputError, PageIndex
from colpali_rag.reading import sources
from tests.support.colours import pdf, write

pytestmark = pytest.mark.slow


@pytest.fixture
def docs(tmp_path):
    return tmp_path / "docs"


def labels(index):
    return {document.source: document.metadata for document in index.documents()}


@pytest.mark.parametrize("name", ["b.pdf", "deep/a.pdf", "deep/b.pdf"])
def test_a_renamed_file_keeps_its_metadata_and_vectors(index, encoder, docs, name):
    index.sync(write(docs / "a.pdf", 1).parent, root=docs)
    index.update_metadata("a.pdf", {"team": "ops"})
    (docs / "deep").mkdir()
    (docs / "a.pdf").rename(docs / name)
    index.sync(docs, root=docs)
    assert labels(index) == {name: {"team": "ops"}} and encoder.embedded == [1]


def test_renamed_copies_keep_their_own_metadata_and_a_doubt_is_named(index, docs):
    for name in ("acme/a.pdf", "globex/a.pdf", "x/1.pdf", "x/2.pdf"):
        index.add(write(docs / name, 2 if "x/" in name[:2] else 1), root=docs, metadata={"was": name})
    for old, new in {"acme/a.pdf": "acme/b.pdf", "globex/a.pdf": "globex/b.pdf", "x/1.pdf": "x/3.pdf"}.items():
        (docs / old).rename(docs / new)
    (docs / "x/2.pdf").unlink()
    report = index.sync(docs, root=docs)
    assert labels(index) == {
        "acme/b.pdf": {"was": "acme/a.pdf"},
        "globex/b.pdf": {"was": "globex/a.pdf"},
        "x/3.pdf": {},
    }
    assert [entry.source for entry in report.warnings] == ["x/3.pdf"]


@pytest.mark.parametrize("others", [0, 1])
def test_a_file_that_icloud_has_taken_away_stays(index, docs, others):
    write(docs / "my report.pdf", 1)
    for key in range(others):
        write(docs / "other.pdf", 2 + key)
    index.sync(docs, root=docs, metadata={"team": "ops"})
    (docs / "my report.pdf").unlink()
    (docs / ".my report.pdf.icloud").write_bytes(b"bplist00")
    report = index.sync(docs, root=docs)
    assert not (report.removed or report.failed) and labels(index)["my report.pdf"] == {"team": "ops"}
    (docs / ".my report.pdf.icloud").unlink()
    assert index.sync(docs, root=docs, allow_empty=True).removed


def test_downloads_in_progress_are_passed_over(index, docs):
    write(docs / "spare.part" / "a.pdf", 1)
    for name in ("b.pdf.part", "Unconfirmed 1.crdownload", "c.PDF.FILEPART", "d.pdf.download/d.pdf"):
        write(docs / name, 2)
    (docs / "half.pdf.crdownload").write_bytes(pdf(3)[:400])
    (docs / "b.pdf").touch()
    report = index.sync(docs, root=docs)
    assert list(labels(index)) == ["spare.part/a.pdf"] and not report.failed and len(report.skipped) == 6
    assert index.add(docs / "b.pdf.part").added


@pytest.fixture
def ignore_case(monkeypatch):
    """Make a name answer to other cases too, as on Windows and macOS: by links that no listing shows."""
    listdir = os.listdir
    hidden = set()

    def visible(path):
        return [name for name in listdir(path) if os.path.join(os.path.realpath(path), name) not in hidden]

    monkeypatch.setattr(os, "listdir", visible)

    def add(path):
        for name in {path.name.lower(), path.name.upper(), path.name.swapcase()} - {path.name}:
            path.with_name(name).symlink_to(path)
            hidden.add(str(path.with_name(name)))

    return add


def test_a_folder_typed_in_another_case_is_the_same_folder(index, tmp_path, ignore_case):
    path = write(tmp_path / "Reports" / "a.pdf", 1)
    ignore_case(path.parent)
    assert index.add(tmp_path / "reports").added and index.sync(tmp_path / "REPORTS").unchanged
    assert index.delete(tmp_path / "reports" / "a.pdf").source == str(path) and not index.documents()
    assert index.add(tmp_path / "Reports", root=tmp_path / "reports").added[0].source == "a.pdf"


def test_a_path_that_an_earlier_release_stored_in_another_case_is_not_duplicated(index, tmp_path, ignore_case, mocker):
    path = write(tmp_path / "Reports" / "a.pdf", 1)
    ignore_case(path.parent)
    ignore_case(path)
    as_typed = mocker.patch.object(sources, "as_cased_on_disk", str)
    index.add(tmp_path / "reports", metadata={"team": "ops"})
    mocker.stop(as_typed)
    index.sync(tmp_path / "reports")
    assert labels(index) == {str(path): {"team": "ops"}}


@pytest.mark.own_folder
def test_a_collection_in_another_case_is_refused(index, tmp_path, ignore_case):
    ignore_case(tmp_path / "index" / "pages")
    with pytest.raises(InputError, match="only in case"):
        PageIndex(tmp_path / "index", collection="PAGES")


def test_on_windows_a_file_that_was_just_edited_is_young(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert sources.last_change(SimpleNamespace(st_ctime=1.0, st_mtime=9.0)) == 9
