"""Apps as LangChain's own docs write them."""

from typing import TypedDict

import pytest
from fastapi.encoders import jsonable_encoder
from langchain.agents import create_agent
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.embeddings import FakeEmbeddings
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder, PromptTemplate
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_text_splitters import RecursiveCharacterTextSplitter
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from colpali_rag import InputError, read_pages
from langchain_colpali import (
    ColPaliLoader,
    ColPaliMiddleware,
    ColPaliPageTool,
    ColPaliRetriever,
    ColPaliSearchTool,
    ColPaliVectorStore,
    create_multimodal_documents_chain,
    create_multimodal_rag_chain,
)
from tests.support.colours import key_of, write

pytestmark = pytest.mark.slow

PROMPT = ChatPromptTemplate(
    [("system", "Speak {language}. Use: {context}"), MessagesPlaceholder("chat_history"), ("human", "Q: {input}")]
)
THREAD = {"configurable": {"thread_id": "1"}}


def keys_seen(llm):
    return [key_of(image) for _, image in llm.images()]


@pytest.mark.parametrize("is_ours", [False, True])
def test_an_app_changes_its_loader_and_its_store(is_ours, index, client, llm, tmp_path):
    path = write(tmp_path / "a.pdf", 4, 12, 20)
    documents = ColPaliLoader(path).load() if is_ours else [Document(page.text) for page in read_pages(path)]
    chunks = RecursiveCharacterTextSplitter(chunk_size=30, chunk_overlap=10).split_documents(documents)
    if is_ours:
        store = ColPaliVectorStore.from_documents(chunks, index)
    else:
        store = InMemoryVectorStore.from_documents(chunks, FakeEmbeddings(size=4))
    chain = create_multimodal_rag_chain(store.as_retriever(search_kwargs={"k": 1}), client, prompt=PROMPT)
    result = chain.invoke({"input": "Where is {12}?", "language": "Dutch"})

    system, question = llm.requests[-1]["messages"]
    assert system["content"].startswith("Speak Dutch. Use: [1] ")
    assert llm.text().endswith("Q: Where is {12}?") and question["role"] == "user"
    assert keys_seen(llm) == ([12] if is_ours else [])
    assert is_ours or "sheet w" in system["content"]
    assert result["answer"] and jsonable_encoder(result)["citations"][0]["number"] == 1


def test_a_plain_template_fits_the_documents_chain(library, client, llm):
    pages = ColPaliRetriever(index=library, k=2).invoke("4")
    chain = create_multimodal_documents_chain(
        client, PromptTemplate.from_template("{context}|{question}"), max_images=1
    )
    chain.invoke({"context": [*pages, Document("A memo.")], "question": "Why?"})
    assert keys_seen(llm) == [4]
    assert llm.text().endswith("[3] Passage:\nA memo.|Why?")
    with pytest.raises(InputError, match="context"):
        create_multimodal_documents_chain(client, PromptTemplate.from_template("{input}"))


async def test_with_no_pages_the_model_is_not_asked(library, client, llm):
    chain = create_multimodal_rag_chain(ColPaliRetriever(index=library, min_score=0.99), client)
    streamed = "".join([chunk.get("answer", "") async for chunk in chain.astream("999")])
    assert streamed == chain.invoke("999")["answer"] == "Nothing in these documents is relevant to the question."
    assert llm.requests == []


@pytest.mark.filterwarnings("ignore:RunnableWithMessageHistory", "ignore:.*InMemoryChatMessageHistory")
async def test_message_history_and_events(library, client, llm):
    history = InMemoryChatMessageHistory()
    chain = RunnableWithMessageHistory(
        create_multimodal_rag_chain(ColPaliRetriever(index=library, k=1), client, prompt=PROMPT, condense=False),
        lambda: history,
        input_messages_key="input",
        history_messages_key="chat_history",
        output_messages_key="answer",
    )
    chain.invoke({"input": "4", "language": "Dutch"})
    events = [event async for event in chain.astream_events({"input": "12", "language": "Dutch"})]
    assert [message["role"] for message in llm.requests[-1]["messages"]] == ["system", "user", "assistant", "user"]
    assert keys_seen(llm) == [12] and len(history.messages) == 4
    assert sum(event["event"] == "on_chat_model_stream" for event in events) > 2


def test_a_scope_on_a_stores_retriever_cannot_be_widened(library):
    retriever = ColPaliVectorStore(library).as_retriever(search_kwargs={"scope": {"year": 2025}})
    found = ColPaliSearchTool(retriever=retriever).invoke({"query": "4", "filter": {"year": 2023}})
    assert found == "No pages were found."


def test_a_graph_keeps_the_chains_output_over_a_restart(library, client, tmp_path):
    class State(TypedDict):
        question: str
        result: dict

    chain = create_multimodal_rag_chain(ColPaliRetriever(index=library, k=1), client)
    graph = StateGraph(State).add_node("rag", lambda state: {"result": chain.invoke(state["question"])})
    graph.add_edge(START, "rag")
    with SqliteSaver.from_conn_string(tmp_path / "db") as saver:
        before = graph.compile(saver).invoke({"question": "12"}, THREAD)
    with SqliteSaver.from_conn_string(tmp_path / "db") as saver:
        after = graph.compile(saver).get_state(THREAD).values
    assert after == before
    assert key_of(after["result"]["citations"][0].page.image()) == 12


def test_an_agent_is_restarted_and_looks_at_the_same_page_again(library, client, llm, tmp_path):
    def turn(question):
        retriever = ColPaliRetriever(index=library, k=1)
        tools = [ColPaliSearchTool(retriever=retriever), ColPaliPageTool(retriever=retriever)]
        with SqliteSaver.from_conn_string(tmp_path / "db") as saver:
            agent = create_agent(client, tools, middleware=[ColPaliMiddleware(library)], checkpointer=saver)
            return agent.invoke({"messages": [("user", question)]}, THREAD)["messages"][-1].text

    llm.script = [{"query": "12"}, "On page 2.", {"file_name": "old.pdf", "page_number": 2}, "It is dark."]
    assert (turn("Where is 12?"), keys_seen(llm)) == ("On page 2.", [12])
    assert (turn("What colour is that page?"), keys_seen(llm)) == ("It is dark.", [12])
    assert "old.pdf, page 2" in llm.text(-2)
