import zipfile

import pytest

from colpali_rag import InputError, ModelError, PageIndex, ReadError
from tests.support.colours import ColourEncoder, contents, pdf, vectors


@pytest.fixture
def archive(index, tmp_path):
    index.add([("a.pdf", pdf(1, 2)), ("b.pdf", pdf(3))])
    index.export(tmp_path / "out.zip")
    return tmp_path / "out.zip"


def test_it_holds_only_plain_formats_and_is_never_overwritten(index, archive):
    assert {name.rsplit(".")[-1] for name in zipfile.ZipFile(archive).namelist()} == {"json", "npy", "jpg"}
    with pytest.raises(InputError, match="already exists"):
        index.export(archive)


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


def test_it_does_not_mix_with_another_models_index(archive, tmp_path):
    class Other(ColourEncoder):
        def encode_queries(self, texts):
            return [vectors(999)[:3] for _ in texts]

    with PageIndex(tmp_path / "new", model=Other(), image_size=64) as new:
        new.add(pdf(9), name="c.pdf")
        with pytest.raises(ModelError, match="archive was built with"):
            new.import_archive(archive)
        assert new.count() == 1
