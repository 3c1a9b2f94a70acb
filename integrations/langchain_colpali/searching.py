"""Call any retriever for a chain or a tool, and drop no filter on the way."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import RetrieverLike
from langchain_core.runnables import RunnableBinding, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableFields

from colpali_rag import InputError
from colpali_rag.adapters import within
from colpali_rag.types import Where
from langchain_colpali.retriever import ColPaliRetriever


def underlying(retriever: object) -> ColPaliRetriever | None:
    """Ours, if this is one that has at most been bound or made configurable. Those pass a call's options on."""
    while isinstance(retriever, RunnableBinding | DynamicRunnable):
        retriever = retriever.bound if isinstance(retriever, RunnableBinding) else retriever.default
    return retriever if isinstance(retriever, ColPaliRetriever) else None


def fixed_scope_of(retriever: object) -> Where | None:
    """None if it has none, or if a run's configuration may set it."""
    if isinstance(retriever, RunnableBinding):
        return within(fixed_scope_of(retriever.bound), retriever.kwargs.get("scope"))
    if isinstance(retriever, RunnableConfigurableFields) and "scope" not in retriever.fields:
        return fixed_scope_of(retriever.default)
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
    if filters and underlying(retriever) is None:
        raise InputError(
            f"A filter was given, which this {type(retriever).__name__} would drop. Set it on the retrievers inside."
        )


def _narrowing(retriever: RetrieverLike, filters: Mapping[str, Any]) -> dict[str, Any]:
    """A call's `scope` would replace one that was bound."""
    bound = retriever.kwargs.get("scope") if isinstance(retriever, RunnableBinding) else None
    return {**filters, "scope": within(bound, filters["scope"])} if "scope" in filters else dict(filters)
