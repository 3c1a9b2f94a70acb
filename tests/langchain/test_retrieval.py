import json

import pytest
from langchain_classic.retrievers import ContextualCompressionRetriever, EnsembleRetriever, MultiQueryRetriever
from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableField, RunnableLambda

from colpali_rag import InputError, ReadError
from colpali_rag.reading.render import Renderer
from langchain_colpali import ColPaliLoader, ColPaliRerank, ColPaliRetriever, create_multimodal_rag_chain
from tests.support import INPUTS
from tests.support.colours import ColourEncoder, contents, picture


def names(documents):
    return [document.metadata["file_name"] for document in documents]


def saw_context(llm, library, result):
    llm.assert_saw([library.get(each.metadata["page_id"]) for each in result["context"] if "page_id" in each.metadata])


def test_documents_are_plain(library):
    (document,) = ColPaliRetriever(index=library, k=1).invoke("260")
    assert type(document) is Document and "scan-a.png" in document.page_content
    assert (
        json.loads(json.dumps(document.metadata))["image_mime_type"] == "image/jpeg" and "page" not in document.metadata
    )


async def test_filter_and_k_at_construction_per_call_and_by_configuration(library, client, llm):
    retriever = ColPaliRetriever(index=library, k=2, filter={"year": 2023})
    assert names(retriever.invoke("140")) == ["old.pdf"] * 2
    assert names(retriever.invoke("140", k=1, filter=None)) == ["new.pdf"]
    assert names(await retriever.ainvoke("4", k=9, filter={"year": {"$gt": 2023}})) == ["new.pdf"] * 3
    configurable = retriever.configurable_fields(k=ConfigurableField(id="k"), filter=ConfigurableField(id="filter"))
    settings = {"configurable": {"k": 1, "filter": {"page_number": 3, "year": 2025}}}
    create_multimodal_rag_chain(configurable, client).invoke({"input": "4"}, settings)
    llm.assert_saw([library.get("new.pdf#page=3")])


def test_misspelt_arguments_are_refused(library):
    with pytest.raises(ValueError, match="top_k"):
        ColPaliRetriever(index=library, top_k=1)
    with pytest.raises(InputError, match="filters"):
        ColPaliRetriever(index=library).invoke("4", filters={})


async def test_an_image_as_the_query(library, client, llm):
    retriever = ColPaliRetriever(index=library, k=1)
    assert names(retriever.invoke(picture(268))) == names(await retriever.ainvoke(picture(268))) == ["scan-b.png"]
    create_multimodal_rag_chain(RunnableLambda(lambda _: picture(268)) | retriever, client).invoke("What is this?")
    llm.assert_saw(library.pages("scan-b.png"))


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_reranking_a_text_pipeline(library, client, llm, asynchronous):
    path = str(library.docs / "old.pdf")
    chunks = [
        Document("as PyPDFLoader has it", metadata={"source": path, "page": 0, "page_label": "1"}),
        Document("From the wiki.", metadata={"source": "wiki", "page": 0}),
        Document("as PyMuPDFLoader has it", metadata={"file_path": path, "source": path, "page": 2}),
        Document("the same page again", metadata={"source": path, "page": 2}),
        Document("A namesake.", metadata={"source": "/elsewhere/old.pdf", "page": 1}),
    ]
    embedded = len(library.encoder._inner.embedded)
    retriever = ContextualCompressionRetriever(
        base_compressor=ColPaliRerank(index=library), base_retriever=RunnableLambda(lambda _: chunks)
    )
    chain = create_multimodal_rag_chain(retriever, client)
    await chain.ainvoke("20") if asynchronous else chain.invoke("20")
    llm.assert_saw([library.get(f"old.pdf#page={number}") for number in (3, 1)])
    assert "From the wiki." in llm.text() and "A namesake." in llm.text()
    assert len(library.encoder._inner.embedded) == embedded


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_an_ensemble_keeps_both_scans(library, client, llm, asynchronous):
    scans = ColPaliRetriever(index=library, filter={"year": None})
    ensemble = EnsembleRetriever(retrievers=[scans, ColPaliRetriever(index=library, mode="text"), scans])
    chain = create_multimodal_rag_chain(ensemble, client)
    result = await chain.ainvoke("w12") if asynchronous else chain.invoke("w12")
    assert sorted(names(result["context"])) == ["old.pdf", "scan-a.png", "scan-b.png"]
    saw_context(llm, library, result)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_multi_query_sends_each_page_once(library, client, llm, asynchronous):
    llm.script = ["260\n268\n261"]
    retriever = MultiQueryRetriever.from_llm(ColPaliRetriever(index=library, k=1, filter={"year": None}), client)
    chain = create_multimodal_rag_chain(retriever, client)
    result = await chain.ainvoke("scans") if asynchronous else chain.invoke("scans")
    assert names(result["context"]) == ["scan-a.png", "scan-b.png"]
    saw_context(llm, library, result)


def test_the_loader_is_lazy_and_its_output_can_be_indexed(library, index, client, llm, mocker):
    loader, rendering = ColPaliLoader(library.docs / "new.pdf"), mocker.spy(Renderer, "render")
    assert next(loader.lazy_load()).metadata["page_number"] == rendering.call_count == 1
    index.add_pages(loader.lazy_load())
    assert list(contents(index).values()) == [[132, 140, 148]] and index.get("new.pdf#page=1").text == "sheet w132"
    create_multimodal_rag_chain(ColPaliRetriever(index=index, k=1), client).invoke("140")
    llm.assert_saw([index.get("new.pdf#page=2")])


def test_from_files(library):
    retriever = ColPaliRetriever.from_files(library.docs / "new.pdf", model=ColourEncoder(), k=1)
    assert [document.metadata["page_number"] for document in retriever.invoke("148")] == [3]
    with pytest.raises(ReadError, match="empty"):
        ColPaliRetriever.from_files(INPUTS / "empty.pdf", index=retriever.index)


@pytest.mark.slow
def test_the_loaders_documents_add_up_in_batches(library, index, encoder):
    loaded = ColPaliLoader(library.docs / "old.pdf", root=library.docs).load()
    documents = [Document(**json.loads(each.model_dump_json())) for each in loaded]
    for batch in (documents[:2], documents[2:]):
        assert str(index.add_pages(batch)) == "1 added"
    assert str(index.add_pages(documents[:2])) == "1 unchanged"
    assert contents(index) == {"old.pdf": [4, 12, 20, 28]} and encoder.embedded == [4, 12, 20, 28]
    assert index.get("old.pdf#page=1").metadata == {}
    other = ColPaliLoader(("old.pdf", (library.docs / "new.pdf").read_bytes())).load()
    assert "another file" in index.add_pages(other[1:]).warnings[0].reason


def test_a_filter_that_is_too_deep(library):
    where = {"year": 2025}
    for _ in range(3000):
        where = {"$not": where}
    with pytest.raises(ValueError, match="16 deep"):
        ColPaliRetriever(index=library, filter=where)
    with pytest.raises(InputError, match="16 deep"):
        ColPaliRetriever(index=library).invoke("4", filter=where)
