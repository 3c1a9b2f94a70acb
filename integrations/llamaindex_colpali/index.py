"""An index object, for LlamaIndex's usual life cycle.

It is not a `BaseManagedIndex`, whose inherited methods would split pages into text and keep them in a docstore.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores import MetadataFilters
from pydantic import BaseModel

from colpali_rag import PageIndex
from colpali_rag.adapters import Location, PromptOptions, to_page
from colpali_rag.types import Mode, Reranker, Where
from llamaindex_colpali.chat import ColPaliChatEngine
from llamaindex_colpali.retriever import ColPaliRetriever


class RetrieverOptions(TypedDict, total=False):
    similarity_top_k: int
    filters: MetadataFilters | Where | None
    mode: Mode
    max_per_document: int | None
    min_score: float | None
    neighbours: int
    contains: str | None
    reranker: Reranker | str | None
    candidates: int | None
    scope: MetadataFilters | Where | None
    callback_manager: CallbackManager | None


class QueryOptions(RetrieverOptions, PromptOptions, total=False):
    streaming: bool
    node_postprocessors: list[BaseNodePostprocessor] | None
    output_cls: type[BaseModel] | None
    name_pages: bool


class ChatOptions(RetrieverOptions, PromptOptions, total=False):
    memory: BaseMemory | None
    system_prompt: str | None
    condense: bool


class ColPaliIndex:
    """A `PageIndex` with the methods of a LlamaIndex index. A reference document is a source.

    Args:
        index: An open index, or a location to open with the defaults.

    Example:
        ```python
        from colpali_rag import PageIndex
        from llamaindex_colpali import ColPaliIndex, ColPaliReader

        pages = ColPaliReader().load_data("reports/annual.pdf")
        index = ColPaliIndex.from_documents(pages, index=PageIndex("./index"))
        print(any(index.refresh_ref_docs(pages)))
        # False
        index.delete_ref_doc("annual.pdf")
        ```
    """

    def __init__(self, index: PageIndex | Location) -> None:
        self.index = index if isinstance(index, PageIndex) else PageIndex(index)

    @classmethod
    def from_documents(cls, documents: Iterable[BaseNode], index: PageIndex | Location) -> Self:
        """Index pages.

        Args:
            documents: What `ColPaliReader` gives.
            index: An open index, or a location to open with the defaults.

        Returns:
            The index.

        Raises:
            InputError: A node is not a page.
            ReadError: A document could not be indexed. The others have been.
        """
        made = cls(index)
        made.insert_nodes(documents)
        return made

    def insert(self, document: BaseNode) -> None:
        """Add one page. It joins the other pages of its file.

        Args:
            document: A page, from `ColPaliReader`.
        """
        self.insert_nodes([document])

    def insert_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """Add pages, which is quicker than one at a time.

        Args:
            nodes: Pages, from `ColPaliReader`.
        """
        self.index.add_pages(nodes).raise_for_failures()

    def refresh_ref_docs(self, documents: Sequence[BaseNode]) -> list[bool]:
        """Take in what is new or changed. Unchanged pages are not embedded again.

        Args:
            documents: Pages, from `ColPaliReader`.

        Returns:
            For each, whether its document was written.
        """
        report = self.index.add_pages(documents)
        report.raise_for_failures()
        unchanged = {entry.source for entry in report.unchanged}
        return [to_page(document).source not in unchanged for document in documents]

    def delete_ref_doc(self, ref_doc_id: str, delete_from_docstore: bool = True) -> None:
        """Remove a document, with all its pages.

        Args:
            ref_doc_id: Its source. An unambiguous file name will do.
            delete_from_docstore: There is no docstore to keep it in, so either value removes it all.
        """
        self.index.delete(ref_doc_id)

    async def ainsert(self, document: BaseNode) -> None:
        """`insert`, off the event loop.

        Args:
            document: As for `insert`.
        """
        await asyncio.to_thread(self.insert, document)

    async def arefresh_ref_docs(self, documents: Sequence[BaseNode]) -> list[bool]:
        """`refresh_ref_docs`, off the event loop.

        Args:
            documents: As for `refresh_ref_docs`.

        Returns:
            For each, whether its document was written.
        """
        return await asyncio.to_thread(self.refresh_ref_docs, documents)

    async def adelete_ref_doc(self, ref_doc_id: str, delete_from_docstore: bool = True) -> None:
        """`delete_ref_doc`, off the event loop.

        Args:
            ref_doc_id: As for `delete_ref_doc`.
            delete_from_docstore: As for `delete_ref_doc`.
        """
        await asyncio.to_thread(self.delete_ref_doc, ref_doc_id)

    def as_retriever(self, **options: Unpack[RetrieverOptions]) -> ColPaliRetriever:
        """Make a retriever.

        Args:
            **options: The keyword arguments of `ColPaliRetriever`.

        Returns:
            A retriever over the whole index.
        """
        return ColPaliRetriever(self.index, **options)

    def as_query_engine(self, llm: LLM | None = None, **options: Unpack[QueryOptions]) -> RetrieverQueryEngine:
        """Make an engine that answers from the pages' images.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            **options: The keyword arguments of `ColPaliRetriever`, and of its `as_query_engine`.

        Returns:
            The engine.
        """
        retrieving, rest = _split(options)
        return self.as_retriever(**retrieving).as_query_engine(llm, **rest)

    def as_chat_engine(self, llm: LLM | None = None, **options: Unpack[ChatOptions]) -> ColPaliChatEngine:
        """Make an engine that searches afresh at each turn of a conversation.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            **options: The keyword arguments of `ColPaliRetriever`, and of its `as_chat_engine`.

        Returns:
            The engine.
        """
        retrieving, rest = _split(options)
        return self.as_retriever(**retrieving).as_chat_engine(llm, **rest)


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    rest = dict(options)
    return {name: rest.pop(name) for name in RetrieverOptions.__annotations__ if name in rest}, rest
