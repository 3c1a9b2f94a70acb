"""What the answer server receives."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.query_engine import CitationQueryEngine, RetrieverQueryEngine
from llama_index.llms.openai_like import OpenAILike

from colpali_rag import InputError
from llamaindex_colpali import ColPaliRetriever, ColPaliSynthesizer
from tests.support import DOOR, SAMPLE
from tests.support.colours import vectors
from tests.support.llm import ANSWER, has_base64


def pages(index, query, k):
    return [hit.page for hit in index.search(query, k)]


@pytest.mark.parametrize("stock", [False, True])
@pytest.mark.slow
def test_the_scanned_page_reaches_the_model(sample, client, llm, stock):
    retriever = ColPaliRetriever(sample, similarity_top_k=1)
    engine = (
        RetrieverQueryEngine.from_args(retriever, client, multimodal=True)
        if stock
        else retriever.as_query_engine(client)
    )
    assert str(engine.query(DOOR)) == ANSWER
    llm.assert_saw([sample.get(f"{SAMPLE}#page=4")])


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("window", [512, 3900, 128_000])
async def test_labels_are_right_at_any_context_window(library, llm, streaming, asynchronous, window):
    client = OpenAILike(model="vlm", api_base=llm.url, api_key="none", context_window=window)  # Not even a chat model.
    engine = ColPaliRetriever(library, similarity_top_k=5).as_query_engine(client, streaming=streaming)
    response = await engine.aquery("{12}") if asynchronous else engine.query("{12}")
    if streaming:
        tokens = [t async for t in response.async_response_gen()] if asynchronous else list(response.response_gen)
        assert len(tokens) > 2
    assert ("".join(tokens) if streaming else str(response)) == ANSWER
    assert len(llm.requests) == 1 and "Question: {12}" in llm.text()
    llm.assert_saw([library.get(node.node_id) for node in response.source_nodes])
    llm.assert_saw(pages(library, "12", 5))


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_the_stock_citation_engine(library, client, llm, asynchronous):
    retriever = ColPaliRetriever(library, similarity_top_k=5)
    engine = CitationQueryEngine(retriever, client, response_synthesizer=ColPaliSynthesizer(client), multimodal=True)
    response = await engine.aquery("12") if asynchronous else engine.query("12")
    llm.assert_saw(pages(library, "12", 5))
    assert [node.metadata["page_id"] for node in response.source_nodes] == [page.id for page in pages(library, "12", 5)]


def test_no_chunk_of_a_page_without_an_image_is_lost(index, client, llm):
    index.add_vectors("notes", [vectors(1)], texts=["First words. " + "More of the same. " * 300 + "Last words."])
    synthesizer = ColPaliSynthesizer(client)
    CitationQueryEngine(ColPaliRetriever(index), client, synthesizer, multimodal=True).query("1")
    assert "First words." in llm.text() and "Last words." in llm.text()


def test_a_text_only_engine_gets_the_text_layer_or_a_stand_in(library, client, llm):
    RetrieverQueryEngine.from_args(ColPaliRetriever(library, similarity_top_k=9), client).query("12")
    assert not llm.images() and "sheet w12" in llm.text() and "scan-a.png, page 1" in llm.text()


@pytest.mark.slow
@pytest.mark.parametrize("stock", [False, True])
def test_a_page_without_an_image_is_sent_as_text(index, client, llm, stock):
    index.add_vectors("notes", [vectors(1)], texts=["only words"])
    retriever = ColPaliRetriever(index)
    engine = (
        RetrieverQueryEngine.from_args(retriever, client, multimodal=True)
        if stock
        else retriever.as_query_engine(client)
    )
    engine.query("1")
    assert not llm.images() and "only words" in llm.text()


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat", "astream_chat"])
async def test_chat_keeps_images_labels_and_history(library, client, llm, method):
    engine = ColPaliRetriever(library, similarity_top_k=2).as_chat_engine(client, system_prompt="Be brief.")

    async def say(message):
        response = await getattr(engine, method)(message) if method[0] == "a" else getattr(engine, method)(message)
        if method == "astream_chat":
            return "".join([token async for token in response.async_response_gen()])
        return "".join(response.response_gen) if method == "stream_chat" else response.response

    llm.script = ["First answer.", "140"]
    assert await say("12") == "First answer."
    llm.assert_saw(pages(library, "12", 2))
    assert await say("And the next?") == ANSWER
    llm.assert_saw(pages(library, "140", 2))
    assert all(words in llm.text() for words in ("Be brief.", "First answer.", "Question: And the next?"))
    assert [message.content for message in engine.chat_history] == ["12", "First answer.", "And the next?", ANSWER]


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_function_agent(library, client, llm, streaming):
    tool = ColPaliRetriever(library, similarity_top_k=2).as_tool(client)
    llm.script = [{"input": "260"}, "It is green [1].", "Green."]
    assert str(await FunctionAgent(tools=[tool], llm=client, streaming=streaming).run("Which colour?")) == "Green."
    llm.assert_saw(pages(library, "260", 2), at=1)
    assert "It is green [1].\n\n[1] scan-a.png, page 1" in llm.text() and not llm.images()


@pytest.mark.slow
def test_callbacks_fire_and_no_repr_holds_base64(sample, client):
    handler = LlamaDebugHandler(print_trace_on_end=False)
    client.callback_manager = manager = CallbackManager([handler])
    response = ColPaliRetriever(sample, callback_manager=manager).as_query_engine(client).query(DOOR)
    events = handler.get_events()
    assert {CBEventType.RETRIEVE, CBEventType.SYNTHESIZE, CBEventType.LLM} <= {event.event_type for event in events}
    assert not has_base64(repr(response) + repr(events) + str(response.source_nodes[0]))


def test_no_model_is_chosen_unasked(library):
    with pytest.raises(InputError, match="Pass llm="):
        ColPaliRetriever(library).as_query_engine(None)
