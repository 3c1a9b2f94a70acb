"""A name never comes to mean another document, and another spelling of it means the same one."""

import shutil

import pytest

from colpali_rag import InputError, NotFoundError, PageIndex, read_pages
from colpali_rag.store.catalog.documents import Documents
from tests.store.golden import DECOMPOSED, SIGNED, unpack
from tests.support.colours import ColourEncoder, contents, pdf, vectors, write

COMPOSED = "F\u00e4hrplan.pdf"


def fill(folder, **keys):
    for name, key in keys.items():
        write(folder / f"{name}.pdf", key)
    return folder


def sources(entries):
    return [entry.source for entry in entries]


@pytest.mark.slow
@pytest.mark.parametrize("rooted", [True, False], ids=["a source", "a path from here"])
def test_a_removed_name_does_not_fall_to_a_namesake(index, tmp_path, monkeypatch, rooted):
    docs = fill(tmp_path / "docs", **{"a": 1, "deep/a": 2, "deep/b": 3})
    monkeypatch.chdir(docs)
    root = docs if rooted else None
    index.add(docs, root=root)
    index.delete("a.pdf")
    for call in (index.delete, index.pages, lambda name: index.get(f"{name}#page=1")):
        with pytest.raises(NotFoundError, match=r"was removed.*deep/a\.pdf"):
            call("a.pdf")
    with pytest.raises(NotFoundError, match="was removed"):
        index.rerank("1", ["a.pdf#page=1"])
    assert index.get("b.pdf#page=1").text == "sheet w3"
    index.add(docs, root=root)
    assert index.get("a.pdf#page=1").text == "sheet w1" and not index._store.documents.removed.hashes()


@pytest.mark.slow
def test_an_unfinished_name_does_not_fall_to_a_namesake(index):
    index.add(pdf(1), name="deep/a.pdf")
    with pytest.raises(ZeroDivisionError):
        index.add(pdf(*range(20)), name="a.pdf", progress=lambda now: 1 / 0)
    with pytest.raises(NotFoundError, match=r"not finished.*deep/a\.pdf"):
        index.pages("a.pdf")
    index.delete("a.pdf")
    with pytest.raises(NotFoundError):
        index.delete("a.pdf")
    assert contents(index) == {"deep/a.pdf": [1]} and index._store.pages.count() == 1


@pytest.mark.slow
@pytest.mark.parametrize("shared", [1, 9], ids=["the same file", "another file"])
def test_a_shared_name_does_not_make_a_move(index, tmp_path, shared):
    one = fill(tmp_path / "one", a=1, b=2, c=3)
    two = fill(tmp_path / "two", a=shared, d=4)
    index.sync(one, root=one)
    shutil.rmtree(one)
    report = index.sync(two, root=two)
    assert sources(report.failed) == ([] if shared == 1 else ["a.pdf"])
    assert all(str(one) in entry.reason and "delete" in entry.reason for entry in report.failed)
    (two / "a.pdf").unlink()
    index.sync(two, root=two)
    assert contents(index) == {"a.pdf": [1], "b.pdf": [2], "c.pdf": [3], "d.pdf": [4]}


def test_add_replaces_another_roots_document_and_says_so(index, tmp_path):
    one = fill(tmp_path / "one", a=1)
    two = fill(tmp_path / "two", a=2)
    index.add(one, root=one)
    assert str(one) in index.add(two, root=two).warnings[0].reason
    assert contents(index) == {"a.pdf": [2]}


@pytest.mark.slow
def test_a_moved_root_takes_its_edits_and_losses_along(index, tmp_path):
    old = fill(tmp_path / "old", a=1, b=2, c=3, d=4, e=5)
    index.sync(old, root=old)
    new = fill(old.rename(tmp_path / "new"), d=6)
    (new / "e.pdf").unlink()
    assert str(index.sync(new, root=new)) == "1 added, 3 unchanged, 1 removed"


def test_a_copy_of_a_root_takes_nothing_that_is_still_there(index, tmp_path):
    one = fill(tmp_path / "one", a=1, b=2, c=3, d=4, e=5)
    two = fill(tmp_path / "two", a=1, b=2, c=3, d=6)
    index.sync(one, root=one)
    assert str(index.sync(two, root=two)) == "3 unchanged, 1 failed"


@pytest.mark.slow
@pytest.mark.parametrize("added_first", [False, True])
def test_sync_follows_a_folder_that_had_no_root(index, tmp_path, encoder, mocker, added_first):
    old = fill(tmp_path / "old", **{"a": 1, "deep/b": 2, "c": 3})
    index.add(old, metadata={"year": 2024})
    new = old.rename(tmp_path / "new")
    (new / "c.pdf").unlink()
    if added_first:
        listing = mocker.spy(Documents, "all")
        warning = index.add(new).warnings[0].reason
        assert str(old / "a.pdf") in warning and "sync" in warning and not listing.called
    report = index.sync(new)
    assert len(report.removed) == 3 and not report.warnings and len(encoder.embedded) == 3
    assert {doc.source: doc.metadata for doc in index.documents()} == {
        str(new / name): {"year": 2024} for name in ("a.pdf", "deep/b.pdf")
    }


def test_weak_evidence_only_warns_and_a_copy_is_no_move(index, tmp_path):
    old = fill(tmp_path / "old", a=1, b=2, c=3)
    index.sync(old)
    assert str(index.sync(shutil.copytree(old, tmp_path / "copy"))) == "3 added"
    shutil.rmtree(old)
    report = index.sync(fill(tmp_path / "new", a=1, d=4))
    assert not report.removed and str(old / "a.pdf") in report.warnings[0].reason


@pytest.mark.slow
def test_the_report_says_what_was_replaced(index):
    assert index.add(pdf(1, 2, 3), name="a.pdf").added[0].reason is None
    assert index.add(pdf(1, 2, 3), name="a.pdf", metadata={"n": 1}).added[0].reason is None
    report = index.add(pdf(4), name="a.pdf")
    assert report.added[0].reason == "Replaced an earlier version of 3 pages." and str(report) == "1 added"


@pytest.mark.slow
def test_pages_that_add_up_replace_nothing(index):
    pages = list(read_pages(pdf(1, 2, 3), name="a.pdf", image_size=64))
    assert [index.add_pages(part).added[0].reason for part in (pages[:1], pages[1:2], pages[1:])] == [None] * 3
    report = index.add_pages(read_pages(pdf(4), name="a.pdf", image_size=64))
    assert report.added[0].reason == "Replaced an earlier version of 3 pages."


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "typed"), [(DECOMPOSED, COMPOSED), (COMPOSED, DECOMPOSED)])
def test_either_unicode_form_finds_and_replaces_a_document(index, tmp_path, encoder, stored, typed):
    path = write(tmp_path / "docs" / stored, 1)
    index.add(path, metadata={"year": 2024})
    assert index.get(f"{typed}#page=1").source == index.pages(path.with_name(typed))[0].source == str(path)
    path = path.rename(path.with_name(typed))
    assert str(index.sync(path.parent)) == "1 added"
    assert [(doc.source, doc.metadata) for doc in index.documents()] == [(str(path), {"year": 2024})]
    assert index.delete(stored).source == str(path) and encoder.embedded == [1]


@pytest.mark.slow
def test_two_files_that_differ_in_unicode_form_alone_stay_distinct(index, tmp_path):
    docs = write(tmp_path / "docs" / COMPOSED, 1).parent
    if (docs / DECOMPOSED).exists():
        pytest.skip("this file system takes them for one")
    index.add(docs, root=docs)
    index.add(write(docs / DECOMPOSED, 2), root=docs)
    index.delete(COMPOSED)
    with pytest.raises(NotFoundError, match="was removed"):
        index.delete(COMPOSED)
    assert contents(index) == {DECOMPOSED: [2]}


@pytest.mark.slow
def test_a_link_that_release_1_stored_signed(tmp_path):
    fresh = SIGNED.replace("1111", "2222")
    golden = unpack("golden-1-full", tmp_path / "golden")
    with PageIndex(golden / "index", collection="none", create=False, model=ColourEncoder()) as index:
        assert {index.pages(name)[0].source for name in (SIGNED, fresh, "ferry.pdf")} == {SIGNED}
        assert index.pages(SIGNED)[0].file_name == "ferry.pdf"
        assert "madeup" not in repr(index.add(pdf(7), name=fresh))
        assert [doc.source for doc in index.documents() if "ferry" in doc.source] == ["https://files.example/ferry.pdf"]
        assert index.pages(SIGNED)[0].text == "sheet w7"


def test_a_signed_name_is_never_stored_or_shown(index):
    assert sources(index.add_vectors(SIGNED, [vectors(1)]).added) == ["https://files.example/ferry.pdf"]
    index.delete(SIGNED)
    with pytest.raises(NotFoundError) as missing:
        index.delete(SIGNED)
    with pytest.raises(InputError) as malformed:
        index.get(SIGNED)
    assert "madeup" not in f"{missing.value} {malformed.value}"
