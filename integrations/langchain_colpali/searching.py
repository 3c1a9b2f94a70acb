"""Call any retriever for a chain or a tool, and drop no filter on the way."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import RetrieverLike
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields
from langchain_core.vectorstores import VectorStoreRetriever

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import where_as_given, within
from colpali_rag.types import Where
from langchain_colpali.retriever import ColPaliRetriever
from langchain_colpali.vectorstore import ColPaliVectorStore


def index_of(retriever: object) -> PageIndex | None:
    """Its index, if it is one of ours that has at most been bound or made configurable. Those pass options on."""
    while isinstance(retriever, RunnableBinding | DynamicRunnable):
        retriever = retriever.bound if isinstance(retriever, RunnableBinding) else retriever.default
    if isinstance(retriever, VectorStoreRetriever) and isinstance(retriever.vectorstore, ColPaliVectorStore):
        return retriever.vectorstore.index
    return retriever.index if isinstance(retriever, ColPaliRetriever) else None


def fixed_scope_of(retriever: object) -> Where | None:
    """None if it has none, or if a run's configuration may set it."""
    if isinstance(retriever, RunnableBinding):
        return within(fixed_scope_of(retriever.bound), retriever.kwargs.get("scope"))
    if isinstance(retriever, RunnableConfigurableFields) and "scope" not in retriever.fields:
        return fixed_scope_of(retriever.default)
    if isinstance(retriever, VectorStoreRetriever):
        return where_as_given(retriever.search_kwargs.get("scope"))
    return retriever.scope if isinstance(retriever, ColPaliRetriever) else None


def search(retriever: RetrieverLike, query: str, config: RunnableConfig, filters: Mapping[str, Any]) -> list[Document]:
    _require_filtering(retriever, filters)
    return retriever.invoke(query, config, **_narrowing(retriever, filters))


async def asearch(
    retriever: RetrieverLike, query: str, config: RunnableConfig, filters: Mapping[str, Any]
) -> list[Document]:
    _require_filtering(retriever, filters)
    return await retriever.ainvoke(query, config, **_narrowing(retriever, filters))


def _require_filtering(retriever: RetrieverLike, filters: Mapping[str, Any]) -> None:
    if filters and index_of(retriever) is None:
        raise InputError(
            f"A filter was given, which this {type(retriever).__name__} would drop. Set it on the retrievers inside."
        )


def _narrowing(retriever: RetrieverLike, filters: Mapping[str, Any]) -> dict[str, Any]:
    """A call's `scope` would replace one that was bound, or that a store's retriever has."""
    if "scope" not in filters:
        return dict(filters)
    scopes = [filters["scope"]]
    while isinstance(retriever, RunnableBinding | DynamicRunnable):
        if isinstance(retriever, RunnableBinding):
            scopes.append(retriever.kwargs.get("scope"))
        retriever = retriever.bound if isinstance(retriever, RunnableBinding) else retriever.default
    if isinstance(retriever, VectorStoreRetriever):
        scopes.append(retriever.search_kwargs.get("scope"))
    return {**filters, "scope": within(*scopes)}
