"""An option is honoured, or refused where it is given."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from colpali_rag import InputError
from colpali_rag.errors import UnknownOptionError
from langchain_colpali import (
    ColPaliLoader,
    ColPaliMiddleware,
    ColPaliRetriever,
    ColPaliSearchTool,
    create_multimodal_documents_chain,
    create_multimodal_rag_chain,
    documents_to_content,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "error"),
    [({"max_image": 1}, UnknownOptionError), ({"max_images": -1}, InputError), ({"max_image_size": 0}, InputError)],
)
def test_prompt_options(index, client, option, error):
    (name,) = option
    makers = [
        lambda: ColPaliMiddleware(index, **option),
        lambda: create_multimodal_documents_chain(client, **option),
        lambda: create_multimodal_rag_chain(ColPaliRetriever(index=index), client, **option),
        lambda: documents_to_content([], **option),
    ]
    for make in makers:
        with pytest.raises(error, match=name):
            make()


def test_loader_options():
    with pytest.raises(UnknownOptionError, match="pasword"):
        ColPaliLoader("a.pdf", pasword="x")
    with pytest.raises(InputError, match="image_size"):
        ColPaliLoader("a.pdf", image_size=0)


def test_the_tool_refuses_a_retrievers_option(index):
    with pytest.raises(ValueError, match="max_per_document"):
        ColPaliSearchTool(retriever=ColPaliRetriever(index=index), max_per_document=1)


def test_middleware_allowed_no_images_sends_text(library, client, llm):
    messages = [
        HumanMessage("What is on the sheet?"),
        AIMessage("", tool_calls=[{"name": "search_pages", "args": {"query": "12"}, "id": "1"}]),
        ToolMessage("old.pdf, page 2", tool_call_id="1", artifact={"page_ids": ["old.pdf#page=2"]}),
    ]
    create_agent(client, middleware=[ColPaliMiddleware(library, max_images=0)]).invoke({"messages": messages})
    assert "sheet w12" in llm.text() and "image_url" not in str(llm.requests)
