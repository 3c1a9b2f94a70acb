"""No filter, chain input or tool argument gets a page from outside its scope."""

import asyncio
import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import ConfigurableField
from mcp import Client

import langchain_colpali as lc
import llamaindex_colpali as li
from colpali_rag import PageIndex
from colpali_rag.mcp import create_server
from tests.support.colours import ColourEncoder, write

SCOPE = {"tenant": "acme"}
TENANTS = {"acme/plan.pdf": "acme", "acme/own.pdf": "acme", "globex/plan.pdf": "globex", "globex/hidden.pdf": "globex"}
NAMES = [*TENANTS, "plan.pdf", "hidden.pdf", "acme/../globex/plan.pdf", "globex/plan.pdf#page=1"]

values = st.sampled_from(["acme", "globex", None, 1, *NAMES])
tests = st.one_of(
    values,
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), values, max_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(values, max_size=2), max_size=1),
)
filters = st.recursive(
    st.dictionaries(st.sampled_from(["tenant", "source", "file_name", "page_id"]), tests, max_size=2),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"$not": inner}),
        st.dictionaries(st.sampled_from(["$or", "$and"]), st.lists(inner, max_size=2), min_size=1),
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    with PageIndex(folder / "index", model=ColourEncoder(), image_size=32) as index:
        for key, (source, tenant) in enumerate(TENANTS.items()):
            index.add(write(folder / source, key), root=folder, metadata={"tenant": tenant})
        yield index


def ways(index, where, name):
    """Each gives something whose text names the pages that it holds."""
    retriever = lc.ColPaliRetriever(index=index, scope=SCOPE, k=9, lazy_images=True)
    bound = lc.ColPaliRetriever(index=index, k=9, lazy_images=True).bind(scope=SCOPE)
    configurable = retriever.configurable_fields(filter=ConfigurableField(id="filter"))
    model = FakeListChatModel(responses=["None."])

    def chain(each, key):
        return lc.create_multimodal_rag_chain(each, model).invoke({"input": "2", key: where})["context"]

    def tool(each, **arguments):
        return each.invoke({"type": "tool_call", "id": "1", "name": each.name, "args": arguments}).artifact

    async def over_mcp():
        async with Client(create_server(index, SCOPE)) as client:
            results = [
                await client.call_tool("search_pages", {"query": "2", "k": 8, "where": where}),
                await client.call_tool("list_documents", {"where": where}),
                await client.call_tool("view_page", {"page_id": f"{name}#page=1"}),
            ]
        return [block.text for each in results if not each.is_error for block in each.content if block.type == "text"]

    return [
        lambda: retriever.invoke("2", filter=where),
        lambda: retriever.invoke("2", scope=where or None, neighbours=1),
        lambda: configurable.invoke("2", {"configurable": {"filter": where}}),
        lambda: chain(retriever, "filter"),
        lambda: chain(retriever, "scope"),
        lambda: chain(bound, "scope"),
        lambda: tool(lc.ColPaliSearchTool(retriever=retriever), query="2", filter=where),
        lambda: tool(lc.ColPaliSearchTool(retriever=bound), query="2", filter=where),
        lambda: tool(lc.ColPaliPageTool(retriever=retriever), file_name=name, page_number=1),
        lambda: [node.node_id for node in li.ColPaliRetriever(index, 9, filters=where, scope=SCOPE).retrieve("2")],
        lambda: asyncio.run(over_mcp()),
    ]


def tenants_in(result):
    return set(re.findall(r"(acme|globex)/", repr(result)))


def test_each_way_finds_the_tenants_own_pages(shared):
    for way in ways(shared, {"file_name": "plan.pdf"}, "plan.pdf"):
        assert tenants_in(way()) == {"acme"}


@pytest.mark.slow
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(filters, st.sampled_from(NAMES))
@example({}, "globex/plan.pdf")
@example({"tenant": "globex"}, "hidden.pdf")
@example({"$or": [{"tenant": "acme"}, {"tenant": "globex"}]}, "plan.pdf")
@example({"$not": SCOPE}, "acme/../globex/plan.pdf")
def test_nothing_widens_a_scope(shared, where, name):
    for way in ways(shared, where, name):
        with suppress(ValueError):  # A malformed filter is refused.
            assert "globex" not in tenants_in(way())
