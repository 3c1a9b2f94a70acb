"""Each option, as the answer server receives it."""

import json

import pytest
from llama_index.core import Settings
from llama_index.core.query_engine import SubQuestionQueryEngine
from llama_index.core.question_gen import LLMQuestionGenerator
from pydantic import BaseModel

from colpali_rag import InputError, PageIndex
from llamaindex_colpali import ColPaliRetriever
from tests.support.colours import key_of, write
from tests.support.llm import ANSWER


class Sheet(BaseModel):
    name: str


@pytest.fixture(params=["sync", "async"])
def call(request):
    async def call(engine, method, text):
        return getattr(engine, method)(text) if request.param == "sync" else await getattr(engine, f"a{method}")(text)

    return call


def keys(llm):
    return [key_of(picture) for _, picture in llm.images()]


async def test_images_are_as_large_as_was_asked(call, client, llm, encoder, tmp_path):
    with PageIndex(tmp_path / "index", model=encoder, image_size=2000) as index:
        index.add(write(tmp_path / "a.pdf", 4))
        for size in (2000, 1800):
            await call(ColPaliRetriever(index).as_query_engine(client, max_image_size=size), "query", "4")
            assert [picture.width for _, picture in llm.images()] == [size]


async def test_the_models_system_prompt_is_sent(call, library, client, llm):
    client.system_prompt = "Answer in {French}."
    retriever = ColPaliRetriever(library, 1)
    await call(retriever.as_query_engine(client), "query", "12")
    assert llm.requests[-1]["messages"][0] == {"role": "system", "content": "Answer in {French}."}
    await call(retriever.as_chat_engine(client, system_prompt="Be brief."), "chat", "12")
    assert llm.requests[-1]["messages"][0] == {"role": "system", "content": "Answer in {French}.\n\nBe brief."}


async def test_settings_llm_is_used_only_if_it_was_set(call, library, client, llm, monkeypatch):
    retriever = ColPaliRetriever(library, 1)
    monkeypatch.setattr(Settings, "_llm", None)
    with pytest.raises(InputError, match=r"Settings\.llm"):
        retriever.as_query_engine()
    Settings.llm = client
    assert str(await call(retriever.as_query_engine(), "query", "12")) == ANSWER and keys(llm) == [12]
    assert str(await call(retriever.as_chat_engine(), "chat", "20")) == ANSWER and keys(llm) == [20]


@pytest.mark.parametrize("through", ["output_cls", "the model"])
async def test_structured_output(call, library, client, llm, through):
    retriever = ColPaliRetriever(library, 1)
    if through == "output_cls":
        engine = retriever.as_query_engine(client, output_cls=Sheet)
    else:
        engine = retriever.as_query_engine(client.as_structured_llm(Sheet))
    llm.script = ['{"name": "w12 [1]"}']
    response = await call(engine, "query", "{12}")
    assert response.response == Sheet(name="w12 [1]") and len(response.citations) == 1 and keys(llm) == [12]
    assert "name" in llm.requests[-1]["response_format"]["json_schema"]["schema"]["properties"]


async def test_sub_answers_name_their_pages(call, library, client, llm):
    tool = ColPaliRetriever(library, 1).as_tool(client)
    generator = LLMQuestionGenerator.from_defaults(client)
    engine = SubQuestionQueryEngine.from_defaults([tool], client, generator, use_async=False, verbose=False)
    parts = [{"sub_question": words, "tool_name": "search_pages"} for words in ("12", "148")]
    llm.script = [f"```json\n{json.dumps({'items': parts})}\n```"]
    await call(engine, "query", "Compare them.")
    assert "[old.pdf, page 2]" in llm.text() and "[new.pdf, page 3]" in llm.text() and "[1]" not in llm.text()
