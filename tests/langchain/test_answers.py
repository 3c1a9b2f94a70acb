"""What the answer server receives."""

import pytest
from langchain.agents import create_agent
from langchain_classic.chains import create_retrieval_chain
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tracers.context import collect_runs
from langgraph.checkpoint.memory import InMemorySaver

from langchain_colpali import (
    ColPaliMiddleware,
    ColPaliRetriever,
    ColPaliSearchTool,
    create_multimodal_documents_chain,
    create_multimodal_rag_chain,
    documents_to_content,
)
from tests.support import DOOR, SAMPLE
from tests.support.llm import ANSWER, has_base64

each_way = pytest.mark.parametrize("method", ["invoke", "ainvoke", "stream", "astream"])


def pages(index, query, k):
    return [hit.page for hit in index.search(query, k)]


async def run(runnable, method, *args):
    """The outputs, as a list."""
    result = getattr(runnable, method)(*args)
    if method == "astream":
        return [chunk async for chunk in result]
    return list(result) if method == "stream" else [await result if method == "ainvoke" else result]


@pytest.mark.slow
def test_the_scanned_page_reaches_the_model(sample, client, llm):
    result = create_multimodal_rag_chain(ColPaliRetriever(index=sample, k=1), client).invoke({"input": DOOR})
    assert result["answer"] == ANSWER and result["context"][0].metadata["page_number"] == 4
    llm.assert_saw([sample.get(f"{SAMPLE}#page=4")])


@each_way
@pytest.mark.parametrize("stock", [False, True])
async def test_chains(library, client, llm, method, stock):
    retriever = ColPaliRetriever(index=library, k=5).with_config(tags=["pages"])
    ours = create_multimodal_rag_chain(retriever, client)
    chain = create_retrieval_chain(retriever, create_multimodal_documents_chain(client)) if stock else ours
    tokens = [chunk["answer"] for chunk in await run(chain, method, {"input": "{12}"}) if "answer" in chunk]
    assert "".join(tokens) == ANSWER and (len(tokens) > 2) == ("stream" in method)
    llm.assert_saw(pages(library, "12", 5))
    assert "Question: {12}" in llm.text()


@each_way
async def test_chat_history(library, client, llm, method):
    chain = create_multimodal_rag_chain(ColPaliRetriever(index=library, k=2), client, system_prompt="Be brief.")
    llm.script = ["140"]
    chunks = await run(chain, method, {"input": "And next?", "chat_history": [("human", "12"), ("ai", "First.")]})
    assert "".join(chunk.get("answer", "") for chunk in chunks) == ANSWER
    llm.assert_saw(pages(library, "140", 2))
    assert [message["role"] for message in llm.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]


def test_documents_as_message_content(library, client, llm):
    client.invoke([HumanMessage(documents_to_content(ColPaliRetriever(index=library, k=3).invoke("12"), "Why?"))])
    llm.assert_saw(pages(library, "12", 3))


@pytest.mark.slow
def test_a_prompt_made_from_a_repr_holds_no_base64(sample, client, llm):
    ({"context": ColPaliRetriever(index=sample)} | ChatPromptTemplate.from_template("{context}") | client).invoke(DOOR)
    assert "sample-report.pdf" in llm.text() and not has_base64(llm.text())


@each_way
@pytest.mark.slow
async def test_an_agent_sees_pages_and_checkpoints_hold_ids(sample, client, llm, method):
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    tool = ColPaliSearchTool(retriever=ColPaliRetriever(index=sample, k=1))
    middleware = ColPaliMiddleware(sample)
    agent = create_agent(client, [tool], middleware=[middleware], checkpointer=saver)
    llm.script = [{"query": DOOR}, "7391", {"query": "revenue by region"}, "North"]
    scan, chart = (sample.get(f"{SAMPLE}#page={number}") for number in (4, 2))
    await run(agent, method, {"messages": [("user", "The code?")]}, thread)
    llm.assert_saw([scan])
    await run(agent, method, {"messages": [("user", "The best region?")]}, thread)
    llm.assert_saw([chart])  # The earlier turn's page is not sent again.
    assert [message["role"] for message in llm.requests[-1]["messages"]][-2:] == ["tool", "user"]
    stored = repr([saver.storage, saver.blobs, saver.writes])
    assert scan.id in stored and not has_base64(stored)


def test_tracing_sees_the_retriever(library, client):
    def kinds(run):
        return {run.run_type}.union(*map(kinds, run.child_runs))

    with collect_runs() as collector:
        create_multimodal_rag_chain(ColPaliRetriever(index=library), client).invoke("12")
    assert {"retriever", "llm"} <= kinds(collector.traced_runs[0])
