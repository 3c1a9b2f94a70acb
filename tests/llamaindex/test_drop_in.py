"""Apps as LlamaIndex's own docs write them."""

import pickle
import subprocess
import sys

import pytest
from fastapi.encoders import jsonable_encoder
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from llama_index.core import Document, MockEmbedding, PromptTemplate, SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine.types import ChatMode
from llama_index.core.prompts import ChatPromptTemplate
from llama_index.core.query_engine import RouterQueryEngine, SubQuestionQueryEngine
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.response_synthesizers import ResponseMode
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.selectors import LLMSingleSelector
from llama_index.core.tools import QueryEngineTool

from colpali_rag import InputError
from llamaindex_colpali import ColPaliIndex
from tests.support import ROOT
from tests.support.colours import contents, key_of, write

pytestmark = pytest.mark.slow

OWN = PromptTemplate("Speak Dutch. {context_str} Q: {query_str}")


def keys_seen(llm, at=-1):
    return [key_of(image) for _, image in llm.images(at)]


@pytest.fixture
def ours(library):
    return ColPaliIndex(library)


@pytest.mark.parametrize("is_ours", [False, True])
def test_an_app_changes_its_index(is_ours, index, client, llm, tmp_path):
    documents = SimpleDirectoryReader(write(tmp_path / "data" / "a.pdf", 4, 12, 20).parent).load_data()
    if is_ours:
        made = ColPaliIndex.from_documents(documents, index, show_progress=True)
    else:
        made = VectorStoreIndex(documents, embed_model=MockEmbedding(embed_dim=4), show_progress=True)
    engine = made.as_query_engine(llm=client, similarity_top_k=1, response_mode="compact", text_qa_template=OWN)
    response = engine.query("Where is {12}?")

    assert "Speak Dutch." in llm.text() and "Q: Where is {12}?" in llm.text()
    assert keys_seen(llm) == ([12] if is_ours else [])
    assert jsonable_encoder(response)["response"] == pickle.loads(pickle.dumps(response)).response == str(response)
    assert JsonPlusSerializer().dumps_typed(response)[0] == "msgpack"


@pytest.mark.parametrize("template", [None, OWN])
@pytest.mark.parametrize(
    ("mode", "images"),
    [
        ("compact", [2]),
        (ResponseMode.SIMPLE_SUMMARIZE, [2]),
        ("refine", [1, 1, 1]),
        ("tree_summarize", [2, 1, 0]),
        ("accumulate", [1, 1, 1]),
        ("compact_accumulate", [2, 1]),
    ],
)
async def test_each_mode_shows_pages_under_their_own_numbers(ours, client, llm, mode, images, template):
    engine = ours.as_query_engine(
        client, similarity_top_k=3, max_images=2, response_mode=mode, text_qa_template=template
    )
    answers = [f"Reply{at} [{at + 1}]." for at in range(len(images))]
    llm.script = answers * 2
    response = engine.query("4")
    assert [len(llm.images(at)) for at in range(len(llm.requests))] == images
    labels = [label[:3] for at in range(len(images)) for label, _ in llm.images(at)]
    assert labels == ["[1]", "[2]", "[3]"][: sum(images)]
    assert all(("Speak Dutch" in llm.text(at)) == bool(template) for at in range(len(images)))
    assert answers[-1] in str(response) and response.citations[-1].number == len(images)
    assert all(each in str(response) + llm.text() for each in answers[-2:])
    assert str(await engine.aquery("4")) == str(response)


def test_refine_streams_its_last_call_with_the_users_template(ours, client, llm):
    refining = PromptTemplate("Was: {existing_answer} Now: {context_msg} {query_str}")
    options = {"response_mode": "refine", "refine_template": refining, "streaming": True}
    llm.script = ["First.", "Second one."]
    assert list(ours.as_query_engine(client, similarity_top_k=2, **options).query("4").response_gen)[:2] == [
        "Second ",
        "one.",
    ]
    assert "Was: First. Now: [2] " in llm.text()


def test_prompts_can_be_read_and_updated(ours, client, llm):
    engine = ours.as_query_engine(client, similarity_top_k=1)
    name = "response_synthesizer:text_qa_template"
    assert "{context_str}" in engine.get_prompts()[name].get_template()
    own = ChatPromptTemplate.from_messages([("system", "Use {context_str}"), ("user", "{query_str}!")])
    engine.update_prompts({name: own})
    engine.query("12")
    assert llm.requests[-1]["messages"][0]["content"].startswith("Use [1] old.pdf, page 2")
    assert keys_seen(llm) == [12] and engine.get_prompts()[name].get_template() == own.get_template()


@pytest.mark.parametrize(
    ("mode", "requests", "messages"),
    [("best", 3, 3), (ChatMode.CONDENSE_PLUS_CONTEXT, 3, 3), ("context", 2, 3), ("condense_question", 3, 1)],
)
def test_each_chat_mode(ours, client, llm, mode, requests, messages):
    engine = ours.as_chat_engine(mode, client, similarity_top_k=1)
    llm.script = ["Yes.", "20", "No."]
    engine.chat("4")
    engine.chat("And 12?")
    assert (len(llm.requests), len(llm.requests[-1]["messages"])) == (requests, messages)
    assert keys_seen(llm) == ([12] if mode == "context" else [20])


def test_what_cannot_work_is_refused_at_once_by_name(ours, client):
    for mode in ("no_text", "context_only", "generation", "other"):
        with pytest.raises(InputError, match=mode):
            ours.as_query_engine(client, response_mode=mode)
    for mode in ("simple", "react", "openai"):
        with pytest.raises(InputError, match=f"{mode}.*FunctionAgent"):
            ours.as_chat_engine(llm=client, chat_mode=mode)
    for options, advice in (
        ({"top_k": 1}, "similarity_top_k.*response_mode"),
        ({"text_qa_template": PromptTemplate("{tone}")}, "tone"),
        ({"refine_template": OWN}, "uses no refine_template"),
        ({"response_mode": "accumulate", "streaming": True}, "several answers"),
    ):
        with pytest.raises(InputError, match=advice):
            ours.as_query_engine(client, **options)
    with pytest.raises(InputError, match="saved in its folder"):
        ours.storage_context.persist()
    with pytest.raises(InputError, match="embed_model"):
        ColPaliIndex.from_documents([], embed_model=object())


async def test_documents_are_listed_updated_and_deleted(index, tmp_path):
    first, _, third = SimpleDirectoryReader(write(tmp_path / "data" / "a.pdf", 4, 12, 20).parent).load_data()
    source = str(tmp_path / "data" / "a.pdf")
    ours = ColPaliIndex.from_documents([first, third, Document(text="A memo.", id_="memo", metadata={"a": 1})], index)
    assert contents(index)[source] == [4, 20]
    assert ours.ref_doc_info[source].node_ids == [f"{source}#page=1", f"{source}#page=3"]
    assert ours.ref_doc_info["memo"].metadata == {"a": 1}
    assert ours.refresh_ref_docs([first, Document(text="Changed.", id_="memo")]) == [False, True]

    part_of = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id="book")}
    await ours.ainsert_nodes([TextNode(text=text, relationships=part_of) for text in ("One.", "Two.")])
    assert len(ours.ref_doc_info["book"].node_ids) == 2
    ours.update_ref_doc(Document(text="Whole.", id_="book"))
    assert [index.get(each).text for each in ours.ref_doc_info["book"].node_ids] == ["Whole."]

    ours.delete_nodes([f"{source}#page=1", "unknown"])
    assert contents(index)[source] == [20]
    for name in (third.id_, "memo", "book"):
        ours.delete_ref_doc(name)
    assert ours.ref_doc_info == {}


async def test_under_a_router_sub_questions_and_an_agent(ours, client, llm):
    engine = ours.as_query_engine(client, similarity_top_k=1)
    tools = [QueryEngineTool.from_defaults(engine, name="pages", description="The pages.")]

    llm.script = ['[{"choice": 1, "reason": "It fits."}]']
    RouterQueryEngine(LLMSingleSelector.from_defaults(client), tools, llm=client).query("4")
    assert keys_seen(llm) == [4]

    llm.script = ['```json\n{"items": [{"sub_question": "12", "tool_name": "pages"}]}\n```']
    generator = LLMQuestionGenerator.from_defaults(client)
    await SubQuestionQueryEngine.from_defaults(tools, client, generator, verbose=False).aquery("Compare.")
    assert keys_seen(llm, -2) == [12]

    llm.script = [{"input": "20"}]
    await FunctionAgent(tools=tools, llm=client).run("Look.")
    assert keys_seen(llm, -2) == [20]


WITHOUT_NLTK = """
import sys
sys.modules["nltk"] = None
from llama_index.llms.openai_like import OpenAILike
from colpali_rag import PageIndex
from llamaindex_colpali import ColPaliIndex, ColPaliReader
from tests.support.colours import ColourEncoder, pdf
pages = ColPaliReader(name="a.pdf").load_data(pdf(4, 12))
index = ColPaliIndex.from_documents(pages, PageIndex(sys.argv[1], model=ColourEncoder()))
llm = OpenAILike(model="vlm", api_base=sys.argv[2], api_key="none")
print(index.as_query_engine(llm, response_mode="refine").query("4"), index.as_chat_engine(llm).chat("4"))
"""


def test_no_step_needs_nltk(llm, tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_NLTK, tmp_path / "index", llm.url], cwd=ROOT, check=True)
    assert len(llm.requests) == 3
