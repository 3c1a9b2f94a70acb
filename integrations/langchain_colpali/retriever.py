"""The retriever."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self, Unpack

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import ConfigDict, Field, model_validator

from colpali_rag import PageIndex
from colpali_rag.adapters import (
    FromFilesOptions,
    Location,
    Sources,
    check_search_options,
    fixed_scope,
    retriever_from_files,
    search_for,
    within,
)
from colpali_rag.errors import UnknownOptionError
from colpali_rag.types import Mode, Reranker, SearchOptions, Where
from langchain_colpali.documents import to_document

_SEARCH = [name for name in SearchOptions.__annotations__ if name != "where"]
_PER_CALL = (*_SEARCH, "filter", "scope", "lazy_images")


class ColPaliRetriever(BaseRetriever):
    """Retrieves pages for text or a PIL image. Each argument but `index` can also be given to `invoke`.

    There, `filter` replaces the retriever's own, and `scope` only narrows it.

    Attributes:
        index: Where to search.
        k: How many pages to return.
        filter: Only pages whose metadata passes this, as `where` in `PageIndex.search`.
        mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
        max_per_document: The most pages to take from one document.
        min_score: Leave out pages with a lower visual score.
        neighbours: After the hits, add this many pages before and after each.
        contains: Only pages whose text has this phrase.
        reranker: A model that reorders the best pages, as `PageIndex.search` takes it.
        candidates: How many pages the reranker reads.
        exact: Score every page, with no first stage.
        scope: A filter that no call, chain or tool can widen, such as `{"tenant": "acme"}`.
        lazy_images: Load each image only when a prompt is built, so that the documents in traces carry none.

    Raises:
        ValueError: An argument is unknown, or its value cannot be used.

    Example:
        ```python
        from colpali_rag import PageIndex
        from langchain_colpali import ColPaliRetriever

        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            retriever = ColPaliRetriever(index=index, filter={"file_name": "annual.pdf"})
            (document,) = retriever.invoke("revenue by region", k=1)
            print(document.metadata["file_name"])
            # annual.pdf
        ```
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: PageIndex
    k: int = Field(default=4, ge=1)
    filter: Where | None = None
    mode: Mode = "visual"
    max_per_document: int | None = Field(default=None, ge=1)
    min_score: float | None = None
    neighbours: int = 0
    contains: str | None = None
    # Pydantic cannot check a protocol, and `SearchOptions` does.
    reranker: object = None
    candidates: int | None = None
    exact: bool = False
    scope: Where | None = None
    lazy_images: bool = False

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        self.scope = fixed_scope(self.scope)
        check_search_options(self.index, self._search_options({}))
        return self

    def _search_options(self, call: Mapping[str, Any]) -> SearchOptions:
        """The retriever's own, under those that a call gives."""
        where = within(self.scope, call.get("scope"), call.get("filter", self.filter))
        return SearchOptions(where=where, **{name: call.get(name, getattr(self, name)) for name in _SEARCH})

    @classmethod
    def from_files(
        cls,
        sources: Sources,
        location: Location | PageIndex | None = None,
        *,
        index: PageIndex | Location | None = None,
        k: int = 4,
        filter: Where | None = None,
        mode: Mode = "visual",
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
        exact: bool = False,
        scope: Where | None = None,
        lazy_images: bool = False,
        **options: Unpack[FromFilesOptions],
    ) -> Self:
        """Index files, and retrieve from them. Every option is checked before the first file is read.

        Args:
            sources: Files, folders or URLs, as `PageIndex.add` takes them.
            location: The index's folder, a Qdrant server's URL or a `QdrantClient`. With neither this nor
                `index`, the index is temporary.
            index: An open index to add to, in place of `location`.
            k: How many pages to return.
            filter: Only pages whose metadata passes this, as `where` in `PageIndex.search`.
            mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
            max_per_document: The most pages to take from one document.
            min_score: Leave out pages with a lower visual score.
            neighbours: After the hits, add this many pages before and after each.
            contains: Only pages whose text has this phrase.
            reranker: A model that reorders the best pages, as `PageIndex.search` takes it.
            candidates: How many pages the reranker reads.
            exact: Score every page, with no first stage.
            scope: A filter that no call, chain or tool can widen, such as `{"tenant": "acme"}`.
            lazy_images: Load each image only when a prompt is built, so that the documents in traces carry none.
            **options: The keyword arguments of `PageIndex` and of its `add`. With an open `index`, one of
                `PageIndex`'s is refused unless `index.info()` shows that it already holds.

        Returns:
            A retriever over the whole index.

        Raises:
            ValueError: An option is unknown or cannot be honoured, or `location` and `index` are both given.
            ReadError: None of the files could be indexed.

        Example:
            ```python
            from langchain_colpali import ColPaliRetriever

            retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index", k=1)
            print(len(retriever.invoke("revenue by region")))
            # 1
            ```
        """
        return retriever_from_files(
            lambda opened: cls(
                index=opened,
                k=k,
                filter=filter,
                mode=mode,
                max_per_document=max_per_document,
                min_score=min_score,
                neighbours=neighbours,
                contains=contains,
                reranker=reranker,
                candidates=candidates,
                exact=exact,
                scope=scope,
                lazy_images=lazy_images,
            ),
            sources,
            location,
            index,
            options,
        )

    def _get_relevant_documents(self, query: Any, *, run_manager: Any = None, **options: Any) -> list[Document]:
        options.pop("verbose", None)  # LangChain's own.
        unknown = options.keys() - _PER_CALL
        if unknown:
            raise UnknownOptionError(f"Unknown arguments {sorted(unknown)}. A call takes {', '.join(_PER_CALL)}.")
        if isinstance(query, Mapping) and "input" in query:  # What create_retrieval_chain sends after with_config.
            options = {**filters_of(query), **options}
            query = query["input"]
        lazy = options.get("lazy_images", self.lazy_images)
        hits = search_for(self.index, query, self._search_options(options))
        return [to_document(hit.page, hit.score, lazy=lazy) for hit in hits]

    async def _aget_relevant_documents(self, query: Any, *, run_manager: Any = None, **options: Any) -> list[Document]:
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)


def filters_of(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a chain's input has for its retriever."""
    return {name: inputs[name] for name in ("filter", "scope") if inputs.get(name) is not None}
