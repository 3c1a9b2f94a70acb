"""`add_pages` with some of a document's pages."""

from dataclasses import replace

import pytest

from colpali_rag import InputError, Page, PageIndex, read_pages
from colpali_rag.ingest.inputs.base import DocumentInput
from tests.store.golden import METADATA, unpack
from tests.support.colours import ColourEncoder, contents, pdf, picture, write


def read(*keys):
    return list(read_pages(pdf(*keys), name="a.pdf", image_size=200))


def made(number, key, **metadata):
    return Page("a.pdf", number, metadata=metadata, loader=lambda: picture(key))


def warning(report):
    (entry,) = report.warnings
    return entry.reason


@pytest.mark.slow
def test_pages_of_one_file_add_up_and_are_embedded_once(index, encoder):
    pages = read(1, 2, 3, 4)
    assert pages[0].metadata == {} and pages[0] == replace(pages[0], file_digest=None)
    for batch in (pages[2:], pages[:1], pages[:3]):
        assert str(index.add_pages(batch)) == "1 added"
    for batch in (pages[:1], pages[1:3], pages):
        assert str(index.add_pages(batch)) == "1 unchanged"
    assert contents(index) == {"a.pdf": [1, 2, 3, 4]} and sorted(encoder.embedded) == [1, 2, 3, 4]
    assert index.search("3", 1)[0].page.id == "a.pdf#page=3"


@pytest.mark.slow
def test_pages_of_a_file_that_add_stored(index, encoder, tmp_path):
    path = write(tmp_path / "docs" / "a.pdf", 1, 2, 3)
    index.add(path, root=path.parent, metadata={"year": 2025})
    pages = list(read_pages(path, root=path.parent))
    for batch in (pages[:1], pages, index.pages("a.pdf")[:1]):
        assert str(index.add_pages(batch)) == "1 unchanged"
    assert str(index.add_pages([replace(pages[0], text="corrected")])) == "1 added"
    assert [page.text for page in index.pages("a.pdf")] == ["corrected", "sheet w2", "sheet w3"]
    assert index.documents()[0].metadata == {"year": 2025} and encoder.embedded == [1, 2, 3]
    index.add_pages([replace(pages[1], loader=lambda: picture(900))])
    assert contents(index) == {"a.pdf": [1, 900, 3]}
    path.unlink()
    assert str(index.sync(path.parent, root=path.parent, allow_empty=True)) == "1 removed"


@pytest.mark.slow
def test_each_page_keeps_its_metadata(index):
    index.add_pages([made(1, 1, year=2025, part=1)])
    index.add_pages([made(2, 2, year=2025, part=True)])
    index.add_pages([made(3, 3, year=2025)])
    assert str(index.add_pages([made(2, 2)])) == "1 unchanged"
    assert str(index.add_pages([made(3, 3, year=2025, part=3)])) == "1 added"
    assert [repr(page.metadata["part"]) for page in index.pages("a.pdf")] == ["1", "True", "3"]
    assert index.documents()[0].metadata == {"year": 2025}
    assert [hit.page.number for hit in index.search("1", where={"part": 3})] == [3]


@pytest.mark.parametrize("whole_file", [False, True])
@pytest.mark.slow
def test_pages_of_another_file_replace_the_document(index, whole_file):
    index.add(pdf(1, 2, 3, 4, 5), name="a.pdf") if whole_file else index.add_pages(read(1, 2, 3, 4, 5))
    new = read(1, 7, 8)
    assert "Pages 1, 3-5 were removed" in warning(index.add_pages(new[1:2]))
    assert str(index.add_pages(new[::2])) == "1 added"
    assert contents(index) == {"a.pdf": [1, 7, 8]}


def test_a_file_that_was_only_saved_again_becomes_the_documents_file(index):
    index.add_pages(read(1, 2))
    again = list(read_pages(pdf(1, 2) + b"\n", name="a.pdf", image_size=200))
    for batch in (again, again[1:]):
        assert str(index.add_pages(batch)) == "1 unchanged"


@pytest.mark.slow
def test_pages_of_no_known_file(index):
    index.add_pages([made(1, 1), made(2, 2)])
    assert str(index.add_pages([made(3, 3), made(4, 4)])) == "1 added"
    assert str(index.add_pages([made(1, 1), made(2, 2)])) == "1 unchanged"
    assert "Page 3 changed" in warning(index.add_pages([made(3, 9)]))
    assert contents(index) == {"a.pdf": [1, 2, 9, 4]}
    assert "Pages 3-4 were removed" in warning(index.add_pages([made(1, 1), made(2, 8)]))
    assert contents(index) == {"a.pdf": [1, 8]}


@pytest.mark.parametrize("image_size", [64, None])
@pytest.mark.slow
def test_pages_stored_with_no_digests_as_release_1_did(tmp_path, encoder, mocker, image_size):
    pages = read(1, 2, 3)
    with PageIndex(tmp_path, model=encoder, image_size=image_size) as index:
        mocker.patch("colpali_rag.ingest.inputs.pages.PagesInput.pixels_of", DocumentInput.pixels_of)
        index.add_pages(replace(page, file_digest=None) for page in pages)
        mocker.stopall()
        assert str(index.add_pages(pages[:1])) == ("1 unchanged" if image_size else "1 added, 1 warnings")
        assert len(index.pages("a.pdf")) == 3
        assert "Page 3 was removed" in warning(index.add_pages(read(1, 5)))


@pytest.mark.slow
def test_a_file_that_release_1_stored(tmp_path):
    folder = unpack("golden-1-full", tmp_path / "golden")
    with PageIndex(folder / "index", collection="none", model=ColourEncoder()) as index:
        for batch in (read(1, 2)[:1], read(1, 2)):
            assert str(index.add_pages(batch)) == "1 unchanged"
        assert index.get("a.pdf#page=2").metadata == METADATA


@pytest.mark.own_folder
def test_a_damaged_page_that_would_be_kept_fails_the_document_alone(index, tmp_path):
    pages = read(1, 2, 3)
    index.add_pages(pages[:2])
    (image,) = (tmp_path / "index").rglob("2.jpg")
    image.unlink()
    report = index.add_pages([pages[2], replace(made(1, 9), source="b.pdf")])
    assert [entry.source for entry in report.added] == ["b.pdf"]
    assert "Page 2" in report.failed[0].reason and "repair" in report.failed[0].reason
    assert [page.number for page in index.pages("a.pdf")] == [1, 2]
    assert str(index.add_pages(pages)) == "1 added" and contents(index)["a.pdf"] == [1, 2, 3]


def test_two_editions_in_one_call_are_refused(index):
    with pytest.raises(InputError, match="two different files"):
        index.add_pages([read(1, 2)[0], read(3, 4)[1]])
    assert not index.documents()
