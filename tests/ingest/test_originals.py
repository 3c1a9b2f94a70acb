"""An index keeps each file, and draws pages from it."""

import json
import zipfile

import numpy as np
import pytest

from colpali_rag import InputError, NotFoundError, PageIndex, StoreError, read_pages
from colpali_rag.store.backends.conditions import HasId
from tests.support import INPUTS
from tests.support.colours import contents, pdf, picture, vectors, write
from tests.support.damage import flip

pytestmark = pytest.mark.slow


def stored_files(folder):
    return sorted(folder.glob("pages/originals/*/*")), sorted(folder.rglob("*.jpg"))


def test_a_page_is_drawn_as_it_was_once_stored(tmp_path, encoder):
    names = ["form_filled.pdf", "junk_prefix_2k.pdf", "owner_password.pdf", "rotate90.pdf", "sliver.pdf", "exif6.jpg"]
    names += ["multipage_1bit.tif", "missing_page.pdf"]
    pages = []
    for originals in (True, False):
        with PageIndex(tmp_path / str(originals), model=encoder, originals=originals) as index:
            report = index.add([INPUTS / name for name in names], wait=not originals)
            pages.append((report, [page for name in names for page in index.pages(name)]))
    (report, drawn), (expected, stored) = pages
    assert [each.source for each in report.warnings] == [each.source for each in expected.warnings] and drawn == stored
    assert [page.jpeg() for page in drawn] == [page.jpeg() for page in stored]
    assert (len(stored_files(tmp_path / "True")[0]), stored_files(tmp_path / "True")[1]) == (len(names), [])


def test_a_larger_size_is_sharp_only_from_an_original(index):
    index.add(INPUTS / "clean.pdf")
    index.add_pages(read_pages(INPUTS / "clean.pdf", root=INPUTS, image_size=64))
    (expected,) = read_pages(INPUTS / "clean.pdf", image_size=900)
    drawn, scaled = (index.pages(source)[0].image(900) for source in (INPUTS / "clean.pdf", "clean.pdf"))
    assert np.array_equal(drawn, expected.image()) and max(scaled.size) == 900 and scaled != drawn
    for size in (0, 10**5):
        with pytest.raises(InputError, match="size"):
            index.pages("clean.pdf")[0].image(size)


@pytest.mark.own_folder
def test_where_there_is_no_original(index, tmp_path, encoder):
    index.add(INPUTS / "user_password.pdf", password="lantern")
    index.add_vectors("given", [vectors(1)], images=[picture(1)])
    for source in ("user_password.pdf", "given"):
        with pytest.raises(NotFoundError, match="no original"):
            index.original(source)
    assert [len(files) for files in stored_files(tmp_path / "index")] == [0, 2]
    with PageIndex(tmp_path / "bare", model=encoder, image_size=None) as bare:
        bare.add(pdf(1), name="a.pdf")
    assert stored_files(tmp_path / "bare") == ([], [])
    with pytest.raises(InputError, match="keeps no originals"):
        PageIndex(tmp_path / "other", image_size=None, originals=True)
    with pytest.raises(InputError, match="built with originals=True"):
        PageIndex(tmp_path / "index", originals=False)


def test_pages_that_join_a_file_leave_it_whole(index):
    index.add(pdf(1, 2), name="a.pdf")
    (third,) = read_pages(pdf(3), name="a.pdf", image_size=64)
    index.add_pages([type(third)("a.pdf", 3, loader=third.loader)])
    assert contents(index) == {"a.pdf": [1, 2, 3]} and not index.verify().failed


@pytest.mark.own_folder
@pytest.mark.parametrize("harm", [lambda path: flip(path, 700), lambda path: path.unlink()], ids=["altered", "lost"])
def test_a_damaged_original_is_named_left_out_and_mended(index, tmp_path, encoder, harm):
    index.add(write(tmp_path / "a.pdf", 1, 2))
    harm(stored_files(tmp_path / "index")[0][0])
    for call in (lambda: index.original("a.pdf"), lambda: index.get("a.pdf#page=1").image(99)):
        with pytest.raises((StoreError, NotFoundError), match="repair"):
            call()
    assert "original file" in index.verify().failed[0].reason
    assert index.export(tmp_path / "out.zip").failed
    with PageIndex(tmp_path / "new", model=encoder) as new:
        new.import_archive(tmp_path / "out.zip")
        assert [page.has_image for page in new.pages("a.pdf")] == [False, False]
    assert str(index.repair()) == "1 added" and encoder.embedded == [1, 2]
    assert index.original("a.pdf") == pdf(1, 2)


def test_lost_pages_are_read_again_from_the_original(index):
    index.add(pdf(1, 2), name="a.pdf")
    store = index._store
    store._backend.pages.delete(HasId([store.documents.find_page("a.pdf#page=2").key]))
    assert str(index.repair()) == "1 added" and contents(index) == {"a.pdf": [1, 2]}


@pytest.mark.parametrize("originals", [None, False])
def test_an_export_carries_each_original_once(index, tmp_path, encoder, originals):
    index.add([("a.pdf", pdf(1, 2)), ("b.pdf", pdf(1, 2))])
    index.export(tmp_path / "out.zip")
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert [archive.read(name) for name in archive.namelist() if name.startswith("originals/")] == [pdf(1, 2)]
    with PageIndex(tmp_path / "new", model=encoder, originals=originals) as new:
        assert str(new.import_archive(tmp_path / "out.zip")) == "2 added" and contents(new) == contents(index)
    assert [len(files) for files in stored_files(tmp_path / "new")] == ([1, 0] if originals is None else [0, 4])


def test_an_export_cannot_choose_where_its_original_goes(index, tmp_path, encoder):
    index.add(pdf(1), name="a.pdf")
    index.export(tmp_path / "good.zip")
    with zipfile.ZipFile(tmp_path / "good.zip") as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in good.namelist():
            data = good.read(name)
            bad.writestr(name, json.dumps(json.loads(data) | {"content": "../x"}) if "document.j" in name else data)
    with PageIndex(tmp_path / "new", model=encoder) as new:
        assert str(new.import_archive(tmp_path / "bad.zip")) == "1 failed"
