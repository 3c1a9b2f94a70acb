"""A reranker, a phrase and an image as the question, through both frameworks and MCP."""

import base64
import inspect

import pytest
import typer
from fastapi.testclient import TestClient
from langchain_openai import ChatOpenAI
from llama_index.core import QueryBundle
from llama_index.llms.openai_like import OpenAILike
from mcp import Client

import langchain_colpali as lc
import llamaindex_colpali as li
from colpali_rag import PageIndex, ask
from colpali_rag.cli import app
from colpali_rag.mcp import create_server
from colpali_rag.service import ServiceConfig, create_app
from colpali_rag.service.schemas import AskRequest, SearchRequest
from colpali_rag.types import SearchOptions
from colpali_rag.util.images import to_png
from tests.mcp.test_server import pictures
from tests.support.colours import key_of, picture
from tests.support.rerankers import LastPageFirst

pytestmark = pytest.mark.slow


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


async def test_every_way_to_search_takes_every_option(library):
    functions = [PageIndex.search, PageIndex.asearch, PageIndex.search_many, ask, li.ColPaliRetriever]
    functions += [li.ColPaliRetriever.from_files, lc.ColPaliRetriever.from_files]
    taken = {each.__qualname__ + each.__module__: set(inspect.signature(each).parameters) for each in functions}
    taken |= {each.__name__: set(each.model_fields) for each in (lc.ColPaliRetriever, SearchRequest, AskRequest)}
    taken["vector store"] = {"k", *lc.vectorstore.StoreSearchOptions.__annotations__}
    commands = typer.main.get_command(app).commands
    taken |= {name: {each.name for each in commands[name].params} for name in ("search", "ask")}
    tools = {tool.name: tool for tool in await create_server(library).list_tools()}
    # MCP's reranker is chosen when it starts.
    taken["mcp"] = {*tools["search_pages"].input_schema["properties"], "reranker"}

    same = {"filter": "where", "filters": "where", "similarity_top_k": "k", "rerank": "reranker"}
    for name, options in taken.items():
        assert {same.get(each, each) for each in options} >= SearchOptions.__annotations__.keys(), name


def test_a_cap_holds_over_the_readings_of_a_follow_up(library, llm):
    options = {"base_url": llm.url, "model": "vlm", "exact": True, "max_per_document": 1}
    answer = ask(library, "and 2?", history=[("1", "Yes.")], k=4, **options)
    assert len({page.source for page in answer.pages}) == len(answer.pages) == 4


async def test_a_picture_or_a_page_is_a_query_for_mcp_and_the_service(library):
    image = base64.b64encode(to_png(picture(140))).decode()
    page_id = library.search("140", 1)[0].page.id
    async with Client(create_server(library, {"year": 2025})) as client:
        found = pictures(await client.call_tool("search_pages", {"image": image, "k": 1, "query": "null"}))
        assert [key_of(each) for _, each in found] == [140]
        found = pictures(await client.call_tool("search_pages", {"like": page_id}))
        assert {key_of(each) for _, each in found} == {132, 148}
        assert (await client.call_tool("search_pages", {"like": "old.pdf#page=1"})).is_error

    keys = {"new": {"scope": {"year": 2025}}, "old": {"scope": {"year": 2023}}}
    service = TestClient(create_app(library, ServiceConfig(keys=keys)))
    mine, other = (
        service.post("/search", json={"like": page_id}, headers={"Authorization": f"Bearer {key}"}) for key in keys
    )
    assert (sorted(hit["page_number"] for hit in mine.json()["hits"]), other.status_code) == ([1, 3], 404)
