import hashlib
from contextlib import nullcontext

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as run_indexing
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from langchain_text_splitters import RecursiveCharacterTextSplitter

from colpali_rag import InputError, PageIndex
from colpali_rag.reading.typesetting import typeset
from langchain_colpali import ColPaliLoader, ColPaliVectorStore
from tests.support import RELEASE_CHECK
from tests.support.colours import contents, pdf, vectors, write

pytestmark = pytest.mark.slow

LONG = "".join(f"Line {number} of a  long\ttext, with <b>{{braces}}</b> and café.\r\n" for number in range(70)) + " "


class DrawnTextEncoder:
    """A query matches the page on which just that text is drawn. The real model takes seconds for each."""

    def encode_pages(self, images):
        return [vectors(int(hashlib.sha256(image.tobytes()).hexdigest()[:8], 16)) for image in images]

    def encode_queries(self, texts):
        return self.encode_pages([typeset("query", text, {})[0].image() for text in texts])


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, in_folder, request):
        model = request.getfixturevalue("tiny") if RELEASE_CHECK else DrawnTextEncoder()
        with PageIndex(**in_folder, model=model) as index, request.getfixturevalue("remembering")():
            yield ColPaliVectorStore(index)

    @pytest.fixture
    def remembering(self, request):
        return request.getfixturevalue("embed_once") if RELEASE_CHECK else nullcontext


@pytest.fixture
def store(index):
    return ColPaliVectorStore(index)


def load(path, *keys):
    return ColPaliLoader(write(path, *keys), root=path.parent).load()


def test_a_text_comes_back_whole_once_and_as_it_was_given(store):
    metadata = {"source": "notes/a.txt", "score": 3, "page_number": 7, "tags": ["x"]}
    given = [Document(LONG, id="long", metadata=metadata), Document("", id="empty"), Document("日本語", id="other")]
    store.add_documents(given)
    assert store.index.count() > 4
    assert store.get_by_ids(["long", "empty", "gone", "other"]) == given
    assert sorted(each.id for each in store.similarity_search("1", k=3)) == ["empty", "long", "other"]
    assert store.similarity_search("1", filter={"source": "notes/a.txt", "score": {"$gt": 2}}) == given[:1]
    assert len(store.similarity_search("1", filter={"$not": {"source": "notes/a.txt"}})) == 2

    store.add_texts(["short"], ids=["long"])
    assert (store.index.count(), store.get_by_ids(["long"])) == (3, [Document("short", id="long")])


def test_every_line_of_a_text_is_drawn_within_its_page():
    for text in ("bar", LONG, "x" * 3000, "a few words " * 30):
        pages = typeset("a", text, {})
        assert "".join(page.text for page in pages) == text
        for page in pages:
            ink = np.asarray(page.image().convert("L")) < 128
            assert ink.sum() == ink[20:-20, 20:-20].sum() > 0


def test_one_page_goes_by_its_id_and_the_rest_are_not_embedded_again(store, encoder, tmp_path):
    pages = load(tmp_path / "a.pdf", 4, 12, 20)
    assert store.add_documents(pages, ids=["x", "y", None]) == ["x", "y", "a.pdf#page=3"]
    ((found, score),) = store.similarity_search_with_relevance_scores("12", k=1, filter={"source": "a.pdf"})
    assert (found.id, found.page_content, round(score, 2)) == ("y", pages[1].page_content, 1)
    assert "image_base64" in found.metadata and not any("ids" in key for key in found.metadata)

    store.delete(["y", "a.pdf#page=1"])
    assert contents(store.index) == {"a.pdf": [4, 20]}
    store.add_documents([Document("now a text")], ids=["x"])
    assert contents(store.index)["a.pdf"] == [20]
    store.delete(["x", "a.pdf#page=3"])
    assert store.index.documents() == [] and not store.index.verify().failed
    assert [key for key in encoder.embedded if key in (4, 12, 20)] == [4, 12, 20]


def test_deleting_a_page_of_an_added_file_removes_the_original_that_holds_it(store):
    store.index.add(pdf(4, 12), name="a.pdf", metadata={"year": 2025})
    store.delete(["a.pdf#page=1"])
    assert contents(store.index) == {"a.pdf": [12]}
    assert store.index.documents()[0].metadata == {"year": 2025}
    with pytest.raises(LookupError, match="no original"):
        store.index.original("a.pdf")
    store.index.add(pdf(4, 12), name="a.pdf")
    assert contents(store.index) == {"a.pdf": [4, 12]}


def test_the_chunks_of_a_page_are_that_page_over_several_calls(store):
    (page,) = ColPaliLoader(pdf(4, words="alpha beta gamma delta"), name="a.pdf").load()
    chunks = RecursiveCharacterTextSplitter(chunk_size=16, chunk_overlap=0).split_documents([page])
    ids = [str(at) for at in range(len(chunks))]
    store.add_documents(chunks[:1], ids[:1])
    store.add_documents(chunks[1:], ids[1:])
    (found,) = store.similarity_search("4")
    assert found.page_content.split()[:6] == page.page_content.split()[:6]
    store.delete(ids[1:])
    assert [each.id for each in store.get_by_ids(ids)] == ["0"]
    store.delete(["0"])
    assert store.index.count() == 0


@pytest.mark.parametrize("cleanup", ["incremental", "full"])
def test_the_indexing_api_follows_changes(store, tmp_path, cleanup):
    records = InMemoryRecordManager("test")

    def run(*documents):
        options = {"cleanup": cleanup, "source_id_key": "source", "batch_size": 2, "key_encoder": "sha256"}
        return run_indexing(documents, records, store, **options)

    other = load(tmp_path / "b.pdf", 100)
    assert run(*load(tmp_path / "a.pdf", 4, 12, 20), *other)["num_added"] == 4
    run(*load(tmp_path / "a.pdf", 4, 12, 20), *other)
    assert contents(store.index) == {"a.pdf": [4, 12, 20], "b.pdf": [100]}
    run(*load(tmp_path / "a.pdf", 4, 28))
    assert contents(store.index) == {"a.pdf": [4, 28]} | ({"b.pdf": [100]} if cleanup == "incremental" else {})
    assert len(store.get_by_ids(records.list_keys())) == store.index.count()


def test_its_retriever_takes_search_options_and_refuses_the_rest_at_once(library):
    store = ColPaliVectorStore(library)
    retriever = store.as_retriever(search_kwargs={"k": 2, "filter": {"year": 2025}})
    assert [each.metadata["file_name"] for each in retriever.invoke("4")] == ["new.pdf"] * 2
    sure = store.as_retriever(search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.9})
    assert len(sure.invoke("4")) == 1

    for options, advice in (
        ({"search_type": "mmr"}, "max_per_document"),
        ({"search_kwargs": {"fetch_k": 3}}, "fetch_k"),
        ({"search_kwargs": {"filter": {"year": {"$near": 1}}}}, "near"),
        ({"k": 3}, "search_kwargs"),
    ):
        with pytest.raises(InputError, match=advice):
            store.as_retriever(**options)
    for call in (
        lambda: store.from_documents([], FakeEmbeddings(size=2)),
        lambda: store.from_texts([], embedding=FakeEmbeddings(size=2)),
    ):
        with pytest.raises(InputError, match="needs no embedding"):
            call()
    with pytest.raises(InputError, match="list of ids"):
        store.delete()
