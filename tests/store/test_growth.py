"""`info`, and `sync` of one folder, cost the same however much else the index holds."""

from dataclasses import replace

import pytest

from colpali_rag import PageIndex
from colpali_rag.store import payloads
from colpali_rag.store.models import DocumentRecord, StoredPage
from tests.support.colours import picture, vectors


@pytest.fixture(params=["folder", "server"])
def anywhere(request, encoder):
    if request.param == "folder":
        yield request.getfixturevalue("index")
    else:
        with PageIndex(**request.getfixturevalue("on_server"), model=encoder) as index:
            yield index


def sources_read(mocker, action):
    spy = mocker.spy(payloads, "value_of")
    action()
    mocker.stop(spy)
    return {value["source"] for value in spy.spy_return_list}


def fill(folder, first, count=3):
    folder.mkdir(parents=True)
    for number in range(count):
        picture(first + number).save(folder / f"{number}.png")
    return folder


def totals(index):
    info = index.info()
    return info["documents"], info["pages"], info["unfinished"]


@pytest.mark.slow
def test_info_reads_only_unsettled_records_and_counts_what_is_visible(anywhere, mocker):
    store = anywhere._store
    assert totals(anywhere) == (0, 0, [])
    for source in ("kept", "replaced", "deleted"):
        anywhere.add_vectors(source, [vectors(1), vectors(2)])
    anywhere.delete("deleted")
    assert sources_read(mocker, anywhere.info) == set()
    for source in ("new", "replaced"):
        record = DocumentRecord(source, f"{source}-2", content="other", pages=3)
        store.documents.begin(record)
        store.pages.write([(record, StoredPage(number, vectors(number))) for number in (1, 2, 3)])
    assert totals(anywhere) == (2, 4, ["new", "replaced"])
    store.documents.commit(record)  # The old version's pages are still there.
    assert totals(anywhere) == (2, 5, ["new"])
    assert sources_read(mocker, anywhere.info) == {"new", "replaced"}


def test_info_answers_while_writers_never_pause(index, mocker):
    index.add_vectors("kept", [vectors(1), vectors(2)])
    documents = index._store.documents
    unsettled = documents.unsettled

    def after_another_begins():
        found = unsettled()
        documents.begin(DocumentRecord(f"new-{len(found)}", f"version-{len(found)}"))
        return found

    mocker.patch.object(documents, "unsettled", after_another_begins)
    assert totals(index)[:2] == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["no root", "one root", "own roots"])
def test_sync_reads_no_record_of_another_folder(anywhere, tmp_path, mocker, layout):
    ours = fill(tmp_path / "docs" / "a", 10)
    other = fill(tmp_path / "docs" / "ab", 20)  # The same file names.
    roots = {"no root": (None, None), "one root": (ours.parent, ours.parent), "own roots": (ours, ours.parent)}
    our_root, other_root = roots[layout]
    anywhere.add(other, root=other_root)
    theirs = {document.source for document in anywhere.documents()}
    assert not theirs & sources_read(mocker, lambda: anywhere.sync(ours, root=our_root))
    (ours / "0.png").unlink()
    assert not theirs & sources_read(mocker, lambda: anywhere.sync(ours, root=our_root))
    assert anywhere.info()["documents"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("root", [None, "elsewhere"])
def test_one_shared_file_does_not_make_sync_read_its_folder(index, tmp_path, mocker, root):
    ours = fill(tmp_path / "a", 10, count=1)
    index.sync(ours, root=root and ours)
    (first,) = index._store.documents.all()
    index.delete(first.source)
    place = "" if root else f"{tmp_path}/gone/"
    for number in range(5):
        record = replace(first, source=f"{place}{number}.png", version=f"v{number}", pages=0)
        index._store.documents.put(replace(record, root=str(tmp_path / root) if root else ""))
    read = sources_read(mocker, lambda: index.sync(ours, root=root and ours))
    assert read <= {f"{place}0.png", first.source}


@pytest.mark.slow
@pytest.mark.parametrize("rooted", [False, True])
def test_a_move_is_followed_without_reading_other_folders(anywhere, tmp_path, mocker, rooted):
    anywhere.add(fill(tmp_path / "other", 20))
    theirs = {document.source for document in anywhere.documents()}
    old = fill(tmp_path / "old", 10)
    anywhere.sync(old, root=old if rooted else None)
    new = old.rename(tmp_path / "new")
    (new / "0.png").unlink()
    assert not theirs & sources_read(mocker, lambda: anywhere.sync(new, root=new if rooted else None))
    expected = {name if rooted else str(new / name) for name in ("1.png", "2.png")}
    assert {document.source for document in anywhere.documents()} == theirs | expected
