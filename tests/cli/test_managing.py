import pytest

from colpali_rag import PageIndex
from tests.support.colours import write


@pytest.mark.slow
def test_an_index_is_managed_with_no_model(cli, encoder, tmp_path):
    for collection in ("pages", "other"):
        with PageIndex(tmp_path / "colpali-index", collection=collection, model=encoder) as index:
            index.add([write(tmp_path / "a.pdf", 1, 2), write(tmp_path / "b.pdf", 3)], root=tmp_path)
    assert cli("update-metadata", "a.pdf", '{"year": 2025}', "--json")["metadata"] == {"year": 2025}
    assert cli("count", "--where", '{"year": 2025}') == "2\n"
    assert [each["source"] for each in cli("documents", "--after", "a.pdf", "--json")] == ["b.pdf"]
    assert cli("delete", "--where", '{"year": 2025}') == "1 removed\n"
    assert "a.pdf" not in cli("documents")

    assert cli("collections", "--json") == ["other", "pages"]
    cli("drop", "--yes")
    assert cli("collections") == "other\n" and cli("count", "--collection", "other") == "3\n"
    assert "no index" in cli("drop", "--yes", code=1)
