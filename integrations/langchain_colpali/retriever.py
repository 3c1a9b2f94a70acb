"""The retriever."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal, Self

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict, Field

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import index_files
from langchain_colpali.documents import to_document

_PER_CALL = ("k", "filter", "mode", "max_per_document")


class ColPaliRetriever(BaseRetriever):
    """Retrieves pages for text or a PIL image. Each field but `index` can also be given to `invoke`."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: PageIndex
    k: int = Field(default=4, ge=1)
    filter: dict[str, Any] | None = None
    mode: Literal["visual", "text", "hybrid"] = "visual"
    max_per_document: int | None = Field(default=None, ge=1)

    @classmethod
    def from_files(cls, sources: Any, location: Any = None, **options: Any) -> Self:
        """Index files and retrieve from them. Takes the options of `PageIndex`, its `add` and this class.

        Without a `location`, the index is temporary.
        """
        settings = {name: options.pop(name) for name in _PER_CALL if name in options}
        return cls(index=index_files(sources, location, **options), **settings)

    def _get_relevant_documents(self, query: Any, *, run_manager: Any = None, **options: Any) -> list[Document]:
        options.pop("verbose", None)  # LangChain's own.
        if unknown := options.keys() - _PER_CALL:
            raise InputError(f"Unknown arguments {sorted(unknown)}. A call takes {', '.join(_PER_CALL)}.")
        if isinstance(query, Mapping) and "input" in query:  # What create_retrieval_chain sends after with_config.
            query = query["input"]
        chosen = {name: options.get(name, getattr(self, name)) for name in _PER_CALL}
        hits = self.index.search(query, where=chosen.pop("filter"), **chosen)
        return [to_document(hit.page, hit.score) for hit in hits]

    async def _aget_relevant_documents(self, query: Any, *, run_manager: Any = None, **options: Any) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)
