"""`verify` names damage, `export` gets round it, and `repair` mends it."""

import shutil

import numpy as np
import pytest

from colpali_rag import PageIndex, StoreError
from tests.support.colours import ColourEncoder, contents, pdf, vectors, write
from tests.support.damage import digest, flip

WHOLE = {"a.pdf": [1, 2, 3], "b.pdf": [4]}


@pytest.fixture(params=["none"])
def folder(request, tmp_path):
    """A closed index of two files."""
    for name, keys in WHOLE.items():
        write(tmp_path / "docs" / name, *keys)
    with PageIndex(
        tmp_path / "index", model=ColourEncoder(), image_size=64, compression=request.param, originals=False
    ) as index:
        index.add(tmp_path / "docs", root=tmp_path / "docs", metadata={"year": 2025})
        assert str(index.verify()) == "2 unchanged"
    return tmp_path / "index"


def failed(report):
    return {entry.source: entry.reason for entry in report.failed}


def image_file(folder, number=2):
    (path,) = folder.glob(f"pages/images/*/{number}.jpg")
    return path


def spoil_vectors(folder, key):
    (path,) = folder.glob("pages/pages/segments/*/vector_storage-visual/vectors/*.mmap")
    with path.open("rb") as file:
        flip(path, file.read(1 << 16).index(vectors(key).astype("<f2").tobytes()), mask=1)


@pytest.mark.slow
def test_a_changed_vector_is_named_and_only_its_page_is_embedded_again(folder, encoder):
    spoil_vectors(folder, 2)
    with PageIndex(folder, model=encoder) as index:
        assert "vectors of page 2" in failed(index.verify())["a.pdf"]
        assert str(index.verify()) == "1 unchanged, 1 failed" and not encoder.embedded
        assert str(index.repair()) == "1 added, 1 unchanged" and encoder.embedded == [2]
        assert str(index.verify()) == "2 unchanged"
        assert index.search("2", 1, where={"year": 2025})[0].page.id == "a.pdf#page=2"


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["compact"], indirect=True)
def test_the_least_change_in_eight_bit_vectors_is_named(folder):
    (path,) = folder.glob("pages/pages/segments/*/vector_storage-visual/tq_vectors/*.mmap")
    flip(path, 5, mask=1)
    with PageIndex(folder, model=ColourEncoder()) as index:
        assert ["vectors of page" in reason for reason in failed(index.verify()).values()] == [True]
        assert not index.repair().failed and not index.verify().failed


@pytest.mark.slow
def test_without_its_file_a_page_is_embedded_from_its_image(folder, tmp_path, encoder):
    spoil_vectors(folder, 2)
    write(tmp_path / "docs" / "a.pdf", 7, 8, 9)  # Another file by now.
    with PageIndex(folder, model=encoder) as index:
        report = index.repair()
        assert not report.failed and "stored image" in report.warnings[0].reason
        assert encoder.embedded == [2] and contents(index) == WHOLE


@pytest.mark.slow
def test_damage_is_not_copied_to_a_twin_and_a_twin_mends_it(folder, tmp_path, encoder):
    spoil_vectors(folder, 2)
    with PageIndex(folder, model=encoder) as index:
        index.add(pdf(1, 2, 3), name="twin.pdf")
        assert encoder.embedded == [2] and list(failed(index.verify())) == ["a.pdf"]
    shutil.rmtree(tmp_path / "docs")
    with PageIndex(folder) as index:  # With no model to be had.
        assert str(index.repair()) == "1 added, 2 unchanged"
        assert index.get("a.pdf#page=2").metadata == {"year": 2025}


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["lost", "altered"])
def test_an_image_is_drawn_again_with_no_model(folder, harm):
    if harm == "lost":
        image_file(folder).unlink()
    else:
        flip(image_file(folder), 650)
    with PageIndex(folder) as index:
        with pytest.raises((StoreError, LookupError), match="repair"):
            index.get("a.pdf#page=2").image()
        assert "image of page 2" in failed(index.verify())["a.pdf"]
        assert not index.repair().failed and contents(index) == WHOLE


@pytest.mark.slow
def test_what_cannot_be_mended_is_named_and_kept(folder, tmp_path):
    image_file(folder).unlink()
    shutil.rmtree(tmp_path / "docs")
    with PageIndex(folder, model=ColourEncoder()) as index:
        assert "Put its file back" in failed(index.repair())["a.pdf"]
        assert index.search("2", 1)[0].page.id == "a.pdf#page=2" and list(failed(index.verify())) == ["a.pdf"]


@pytest.mark.slow
def test_export_takes_what_is_readable_and_names_the_rest(folder, tmp_path):
    image_file(folder, 3).unlink()
    spoil_vectors(folder, 2)
    with PageIndex(folder) as index:
        report = index.export(tmp_path / "out.zip")
    assert [entry.source for entry in report.added] == ["b.pdf"]
    assert all(part in failed(report)["a.pdf"] for part in ("vectors of page 2", "image of page 3"))
    with PageIndex(tmp_path / "new", model=ColourEncoder()) as new:
        assert "incomplete" in new.import_archive(tmp_path / "out.zip").warnings[0].reason
        assert [(page.number, page.has_image) for page in new.pages("a.pdf")] == [(1, True), (3, False)]
        assert str(new.add(tmp_path / "docs", root=tmp_path / "docs")) == "1 added, 1 unchanged"
        assert contents(new) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True], ids=["closed", "killed"])
@pytest.mark.parametrize("table", ["pages", "records"])
def test_a_segment_without_its_version_is_kept_and_read(folder, tmp_path, caplog, table, killed):
    (segment,) = folder.glob(f"pages/{table}/segments/*")
    (segment / "version.info").unlink()
    if killed:
        (folder / "pages" / "seal.json.gz").unlink()
    files = {path.relative_to(segment): digest(path) for path in segment.rglob("*") if path.is_file()}
    with PageIndex(folder, model=ColourEncoder()) as index:
        assert "were moved to" in caplog.text and contents(index) == WHOLE
        assert len(index.search("1", where={"year": {"$gte": 2025}})) == 4
        assert str(index.export(tmp_path / "out.zip")) == "2 added"
        assert str(index.verify()) == "2 unchanged, 1 warnings"
    (kept,) = folder.glob(f"pages/damaged/1/{table}/segments/*")
    assert {name: digest(kept / name) for name in files} == files


@pytest.mark.slow
def test_lost_records_are_made_again_from_the_pages(folder, tmp_path, encoder):
    shutil.rmtree(folder / "pages" / "records")
    with PageIndex(folder, model=encoder) as index:
        assert failed(index.verify()).keys() == WHOLE.keys()
        assert len(index.export(tmp_path / "out.zip").added) == 2
        assert str(index.repair()) == "2 added" and contents(index) == WHOLE
        assert str(index.sync(tmp_path / "docs", root=tmp_path / "docs")) == "2 unchanged" and not encoder.embedded


@pytest.mark.slow
def test_lost_pages_are_read_from_their_files(folder, encoder):
    shutil.rmtree(folder / "pages" / "pages")
    with PageIndex(folder, model=encoder) as index:
        assert "0 of its 3 pages" in failed(index.verify())["a.pdf"]
        assert str(index.repair()) == "2 added" and contents(index) == WHOLE


@pytest.mark.slow
def test_pages_whose_settings_are_lost_are_never_taken_for_an_empty_index(folder):
    shutil.rmtree(folder / "pages" / "records")
    (folder / "pages" / "spare-settings.json").unlink()
    with pytest.raises(StoreError, match="lost the record of its model"):
        PageIndex(folder)


@pytest.mark.slow
def test_an_unfinished_write_is_listed_and_freed(index, encoder, mocker):
    index.add(pdf(1), name="a.pdf")
    mocker.patch.object(encoder, "encode_pages", side_effect=[[vectors(2)] * 4, KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        index.add(pdf(*range(2, 10)), name="a.pdf")
    assert index.info()["unfinished"] == ["a.pdf"] and index.verify().warnings[0].source == "a.pdf"
    index.repair()
    assert index._store.pages.count() == 1 and contents(index) == {"a.pdf": [1]}
    assert np.isclose(index.search("1")[0].score, 1, atol=1e-3) and not index.info()["unfinished"]
