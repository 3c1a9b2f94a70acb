import re
import zipfile

import pytest

from colpali_rag import InputError, ModelError, NotFoundError, PageIndex, ReadError, StoreError
from tests.support.colours import ColourEncoder, contents, pdf, vectors


@pytest.fixture
def archive(index, tmp_path):
    index.add([("a.pdf", pdf(1, 2)), ("b.pdf", pdf(3))])
    index.export(tmp_path / "out.zip")
    return tmp_path / "out.zip"


def test_it_holds_only_plain_formats_and_is_never_overwritten(index, archive):
    assert {re.split("[./]", name)[-1] for name in zipfile.ZipFile(archive).namelist()} == {"json", "npy", "file"}
    with pytest.raises(InputError, match="already exists"):
        index.export(archive)


@pytest.mark.slow
def test_a_damaged_page_fails_its_document_alone(archive, tmp_path):
    data = bytearray(archive.read_bytes())
    data[data.index(b"\x93NUMPY") + 200] ^= 0xFF
    archive.write_bytes(data)
    with PageIndex(tmp_path / "new") as new:
        assert [entry.source for entry in new.import_archive(archive).failed] == ["a.pdf"]
        assert contents(new) == {"b.pdf": [3]}
        archive.write_bytes(data[:500])
        with pytest.raises(ReadError, match="damaged"):
            new.import_archive(archive)


@pytest.mark.slow
def test_it_does_not_mix_with_another_models_index(archive, tmp_path):
    class Other(ColourEncoder):
        def encode_queries(self, texts):
            return [vectors(999)[:3] for _ in texts]

    with PageIndex(tmp_path / "new", model=Other(), image_size=64) as new:
        new.add(pdf(9), name="c.pdf")
        with pytest.raises(ModelError, match="archive was built with"):
            new.import_archive(archive)
        assert new.count() == 1


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"source": 1}', b'{"pages": [{"number": "x"}]}', b"[" * 9999])
@pytest.mark.long
def test_a_bad_description_fails_its_document_alone(archive, tmp_path, content):
    with zipfile.ZipFile(archive) as good, zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad:
        for name in good.namelist():
            data = content if name == "documents/0/document.json" else good.read(name)
            if data is not None:
                bad.writestr(name, data)
    with PageIndex(tmp_path / "new") as new:
        assert [entry.source for entry in new.import_archive(tmp_path / "bad.zip").failed] == ["a.pdf"]
        assert contents(new) == {"b.pdf": [3]}


def test_a_folder_or_a_path_through_a_file(index, archive, tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        index.export(tmp_path)
    with pytest.raises(ReadError, match="is a folder"):
        index.import_archive(tmp_path)
    with pytest.raises(StoreError, match="Cannot write"):
        index.export(archive / "out.zip")


@pytest.mark.slow
def test_a_removed_name_stays_removed(index, tmp_path):
    index.add([("a.pdf", pdf(1)), ("deep/a.pdf", pdf(2))])
    index.delete("a.pdf")
    index.export(tmp_path / "out.zip")
    with PageIndex(tmp_path / "new") as new:
        new.import_archive(tmp_path / "out.zip")
        with pytest.raises(NotFoundError):
            new.get("a.pdf#page=1")
