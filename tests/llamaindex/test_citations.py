import pytest
from llama_index.llms.openai_like import OpenAILike

from colpali_rag import InputError
from llamaindex_colpali import ColPaliRetriever

ANSWER = "It is sheet 12 [1]. It is not 13 [1]."


async def test_every_kind_of_response_has_its_citations(library, llm):
    model = OpenAILike(model="vlm", api_base=llm.url, api_key="none")
    retriever = ColPaliRetriever(library, 1)
    engine = retriever.as_query_engine(model)
    streaming = retriever.as_query_engine(model, streaming=True)
    chat = retriever.as_chat_engine(model, condense=False)
    llm.script = [ANSWER] * 8
    responses = [engine.query("12"), await engine.aquery("12"), chat.chat("12"), await chat.achat("12")]
    for response in (streaming.query("12"), chat.stream_chat("12")):
        assert "".join(response.response_gen) == ANSWER
        responses.append(response)
    for response in (await streaming.aquery("12"), await chat.astream_chat("12")):
        assert "".join([piece async for piece in response.async_response_gen()]) == ANSWER
        responses.append(response)
    for response in responses:
        found, missing = response.citations
        assert (found.status, len(found.boxes), missing.status) == ("found", 1, "missing")


async def test_neighbours_and_a_threshold(library):
    retriever = ColPaliRetriever(library, min_score=0.9, neighbours=1)
    for nodes in (retriever.retrieve("12"), await retriever.aretrieve("12")):
        assert [node.metadata["page_number"] for node in nodes] == [2, 1, 3]
    assert not retriever.retrieve("999")
    with pytest.raises(InputError, match="min_score"):
        ColPaliRetriever(library, min_score=0.9, mode="text")
