from langchain_openai import ChatOpenAI

from langchain_colpali import ColPaliRetriever, create_multimodal_rag_chain

ANSWER = "It is sheet 12 [1]. It is not 13 [1]."


async def test_the_chain_checks_its_citations(library, llm):
    retriever = ColPaliRetriever(index=library, k=1).with_config(run_name="mine")
    chain = create_multimodal_rag_chain(retriever, ChatOpenAI(model="vlm", base_url=llm.url, api_key="none"))
    llm.script = [ANSWER] * 3
    *_, last = chunks = list(chain.stream("12"))
    assert sum("answer" in each for each in chunks) > 2
    for result in (chain.invoke("12"), await chain.ainvoke("12"), last):
        found, missing = result["citations"]
        assert (found.status, len(found.boxes), missing.status) == ("found", 1, "missing")


async def test_neighbours_and_a_threshold(library):
    retriever = ColPaliRetriever(index=library, min_score=0.9, neighbours=1)
    for documents in (retriever.invoke("12"), await retriever.ainvoke("12")):
        assert [document.metadata["page_number"] for document in documents] == [2, 1, 3]
    assert len(retriever.invoke("12", neighbours=0)) == 1 and not retriever.invoke("999")
