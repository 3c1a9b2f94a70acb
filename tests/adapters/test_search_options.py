"""A reranker, a phrase and an image as the question, through both frameworks and MCP."""

import pytest
from langchain_openai import ChatOpenAI
from llama_index.core import QueryBundle
from llama_index.llms.openai_like import OpenAILike
from mcp import Client

import langchain_colpali as lc
import llamaindex_colpali as li
from colpali_rag.mcp import create_server
from tests.mcp.test_server import pictures
from tests.support.colours import key_of, picture
from tests.support.rerankers import LastPageFirst


def by_langchain(index, llm, question, **options):
    client = ChatOpenAI(model="vlm", base_url=llm.url, api_key="none")
    chain = lc.create_multimodal_rag_chain(lc.ColPaliRetriever(index=index, k=1, **options), client, with_text=True)
    chain.invoke({"input": question})


def by_llamaindex(index, llm, question, **options):
    client = OpenAILike(model="vlm", api_base=llm.url, api_key="none", is_chat_model=True)
    engine = li.ColPaliRetriever(index, similarity_top_k=1, **options).as_query_engine(llm=client, with_text=True)
    if not isinstance(question, str):
        question.save("question.png")
        question = QueryBundle("", image_path="question.png")
    engine.query(question)


@pytest.mark.parametrize("answer", [by_langchain, by_llamaindex])
def test_each_option_reaches_the_model(answer, library, llm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def shown(question, **options):
        answer(library, llm, question, **options)
        return [key_of(image) for _, image in llm.images()]

    assert shown("4", reranker=LastPageFirst(), contains="sheet") == [28]
    assert shown("4", reranker=LastPageFirst(), candidates=1) == [4]
    assert shown("4", contains="W148") == [148] and "w148" in llm.text()
    assert shown(picture(140)) == [140, 140] and "PIL" not in llm.text()
    assert shown(f"{'and so on ' * 5000}") and llm.text().count("and so on") == 5000


async def test_mcp_reranks_and_takes_a_phrase(library):
    async with Client(create_server(library, reranker=LastPageFirst())) as client:
        for phrase, key in (("sheet", 28), ("w148", 148)):
            found = pictures(await client.call_tool("search_pages", {"query": "4", "k": 1, "contains": phrase}))
            assert [key_of(image) for _, image in found] == [key]
