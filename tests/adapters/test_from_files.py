"""`from_files` is the same in both frameworks, so each test runs on both."""

import pytest

import langchain_colpali
import llamaindex_colpali
from colpali_rag import InputError, PageIndex
from colpali_rag.errors import UnknownOptionError
from tests.support.colours import HeldEncoder, write


@pytest.fixture(params=[langchain_colpali, llamaindex_colpali], ids=["langchain", "llamaindex"])
def from_files(request):
    return request.param.ColPaliRetriever.from_files


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "docs" / "a.pdf", 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "option", [{"compression": "compact"}, {"image_size": None}, {"model": "other/model"}, {"device": "cpu"}]
)
def test_an_option_that_an_open_index_cannot_honour_is_refused(from_files, file, index, option):
    (name,) = option
    with pytest.raises(InputError, match=name):
        from_files(file, index=index, **option)
    with pytest.raises(InputError, match=name):
        from_files(file, index, **option)
    assert index.count() == 0


@pytest.mark.slow
def test_options_that_an_open_index_already_has_are_accepted(from_files, file, index):
    same = {"compression": "none", "image_size": 64, "model": "colours", "device": None, "create": False}
    assert from_files(file, index=index, metadata={"year": 2025}, **same).index is index
    assert [document.metadata for document in index.documents()] == [{"year": 2025}]


def test_two_places_are_refused(from_files, file, index, tmp_path):
    with pytest.raises(InputError, match="location and index"):
        from_files(file, tmp_path / "other", index=index)
    assert index.count() == 0


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["location", "index"])
def test_either_keyword_names_a_folder(from_files, file, encoder, tmp_path, keyword):
    places = {"location": None, "index": None, keyword: tmp_path / "kept"}
    from_files(file, model=encoder, **places).index.close()
    with PageIndex(tmp_path / "kept", model=encoder, create=False) as reopened:
        assert reopened.count() == 1


def test_a_misspelt_option_is_refused(from_files, file, index, tmp_path):
    for place in (index, tmp_path / "new"):
        with pytest.raises(UnknownOptionError, match="compresion"):
            from_files(file, place, compresion="none")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "option", "message"),
    [
        (langchain_colpali, {"k": 0}, "greater than or equal to 1"),
        (langchain_colpali, {"mode": "hybird"}, "hybird"),
        (langchain_colpali, {"filter": {"year": {"$after": 1}}}, "Unknown filter operator"),
        (llamaindex_colpali, {"similarity_top_k": 0}, "similarity_top_k"),
        (llamaindex_colpali, {"mode": "hybird"}, "hybird"),
        (llamaindex_colpali, {"max_per_document": 0}, "max_per_document"),
        (llamaindex_colpali, {"filters": {"year": {"$after": 1}}}, "Unknown filter operator"),
        (llamaindex_colpali, {"filters": "year = 1"}, "MetadataFilters"),
    ],
)
def test_a_bad_search_option_is_refused_before_any_indexing(package, option, message, file, encoder):
    with pytest.raises(ValueError, match=message):
        package.ColPaliRetriever.from_files(file, model=encoder, **option)
    assert encoder.embedded == []


@pytest.mark.slow
def test_without_waiting_pages_are_found_and_the_pending_ones_logged(from_files, file, caplog):
    encoder = HeldEncoder()
    retriever = from_files(file, model=encoder, wait=False, originals=False)
    retrieve = getattr(retriever, "invoke", None) or retriever.retrieve
    with retriever.index as index:
        assert len(retrieve("w4")) == 1 and "1 page is pending" in caplog.text
        encoder.allow()
        index.wait()
        caplog.clear()
        assert len(retrieve("w4")) == 1 and "ending" not in caplog.text
        assert index.info()["originals"] is False
