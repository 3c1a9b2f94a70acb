"""An index object, for LlamaIndex's usual life cycle.

It is not a `BaseManagedIndex`, whose inherited methods would split pages into text and keep them in a docstore.
"""

import asyncio
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self, Unpack

from llama_index.core.llms import LLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import BaseNode
from llama_index.core.storage.docstore.types import RefDocInfo

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import ItemStore, Location, as_given, ids_of, is_text, open_index, refuse_unknown
from colpali_rag.errors import UnknownOptionError
from llamaindex_colpali.chat import ColPaliChatEngine
from llamaindex_colpali.documents import REF_KEY, to_items
from llamaindex_colpali.options import ChatOptions, QueryOptions, RetrieverOptions
from llamaindex_colpali.retriever import ColPaliRetriever


def _mode_may_come_first(method: Callable[..., ColPaliChatEngine]) -> Callable[..., ColPaliChatEngine]:
    @functools.wraps(method)
    def either_way(index: "ColPaliIndex", /, *args: object, **options: object) -> ColPaliChatEngine:
        if args and isinstance(args[0], str):
            return method(index, *args[1:], chat_mode=args[0], **options)
        return method(index, *args, **options)

    return either_way


class _NoStorageContextError(InputError, AttributeError):
    """To `hasattr`, it is absent."""


class ColPaliIndex:
    """A `PageIndex` with the methods of a LlamaIndex index. A reference document is a source, or a text.

    It takes pages from `ColPaliReader`. Of a document from `SimpleDirectoryReader` it takes the pages of the file that
    this names. Any other text is drawn as a page.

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
        self._items = ItemStore(self.index)

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[BaseNode],
        index: PageIndex | Location | None = None,
        *,
        show_progress: bool = False,
        **refused: object,
    ) -> Self:
        """Index documents.

        Args:
            documents: Pages or texts.
            index: An open index, or a location to open with the defaults. Without one, the index is temporary.
            show_progress: Show a progress bar.
            **refused: There is no use for an `embed_model`, a `storage_context` or `transformations`.

        Returns:
            The index.

        Raises:
            InputError: An option is unknown, or some metadata cannot be stored.
            ReadError: A document could not be indexed. The others have been.
        """
        if refused:
            raise UnknownOptionError(
                f"ColPaliIndex takes no {', '.join(refused)}: it embeds and stores whole pages itself. Give "
                "index=PageIndex(folder, model=...)."
            )
        made = cls(open_index(None, {}) if index is None else index)
        made._put(list(documents), show_progress or None)
        return made

    @property
    def ref_doc_info(self) -> dict[str, RefDocInfo]:
        """Each document's `metadata`, and its pages' ids as `node_ids`. A file is under its source, a text its id."""
        found: dict[str, RefDocInfo] = {}
        for document in self.index.documents():
            pages = self.index.pages(document.source, exact=True)
            name = pages[0].metadata.get(REF_KEY) or ids_of(pages[0])[0] if is_text(pages[0]) else document.source
            metadata = as_given(replace(pages[0], metadata=document.metadata)).metadata
            metadata.pop(REF_KEY, None)
            found.setdefault(name, RefDocInfo(metadata=metadata)).node_ids.extend(page.id for page in pages)
        return found

    @property
    def storage_context(self) -> NoReturn:
        """Refused, since there is nothing to persist."""
        raise _NoStorageContextError(
            "A ColPaliIndex has no storage_context: each change is saved in its folder at once. Give from_documents "
            'index="./index", and in place of load_index_from_storage, use ColPaliIndex("./index").'
        )

    def insert(self, document: BaseNode) -> None:
        """Add one document. A page joins the other pages of its file.

        Args:
            document: A page or a text.
        """
        self.insert_nodes([document])

    def insert_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """Add documents or nodes, which is quicker than one at a time.

        Args:
            nodes: Pages or texts.
        """
        self._put(list(nodes))

    def update_ref_doc(self, document: BaseNode) -> None:
        """Put a document in the place of the one that has its id.

        Args:
            document: A page or a text.
        """
        self._put([document])

    def refresh_ref_docs(self, documents: Sequence[BaseNode]) -> list[bool]:
        """Take in what is new or changed. Unchanged pages are not embedded again.

        Args:
            documents: Pages or texts.

        Returns:
            For each, whether its document was written.
        """
        return self._put(documents)

    def delete_ref_doc(self, ref_doc_id: str, delete_from_docstore: bool = True) -> None:
        """Remove a document, with all its pages.

        Args:
            ref_doc_id: The id that it was added with, or its source. An unambiguous file name will do.
            delete_from_docstore: There is no docstore to keep it in, so either value removes it all.
        """
        split = self._nodes_split_from([ref_doc_id])
        if not self._items.delete([ref_doc_id, *split]):
            self.index.delete(ref_doc_id)

    def delete_nodes(self, node_ids: Sequence[str], delete_from_docstore: bool = True) -> None:
        """Remove single pages or texts. An id that is not in use is no error.

        Args:
            node_ids: The ids that they were added with, or that a retriever gave them.
            delete_from_docstore: As for `delete_ref_doc`.
        """
        self._items.delete([*node_ids, *self._items.ids_with("page_id", list(node_ids))])

    def _put(self, nodes: Sequence[BaseNode], progress: bool | None = None) -> list[bool]:
        items = to_items(nodes)
        unchanged = {entry.source for entry in self._items.put(items, progress).unchanged}
        # A whole document takes the place of the nodes that were split from it.
        wholes = [item.id for item in items if is_text(item.pages[0]) and REF_KEY not in item.pages[0].metadata]
        self._items.delete(set(self._nodes_split_from(wholes)) - {item.id for item in items})
        return [item.pages[0].source not in unchanged for item in items]

    def _nodes_split_from(self, ref_doc_ids: list[str]) -> list[str]:
        return self._items.ids_with(REF_KEY, ref_doc_ids)

    async def ainsert_nodes(self, nodes: Iterable[BaseNode]) -> None:
        """`insert_nodes`, off the event loop.

        Args:
            nodes: As for `insert_nodes`.
        """
        await asyncio.to_thread(self.insert_nodes, nodes)

    async def aupdate_ref_doc(self, document: BaseNode) -> None:
        """`update_ref_doc`, off the event loop.

        Args:
            document: As for `update_ref_doc`.
        """
        await asyncio.to_thread(self.update_ref_doc, document)

    async def adelete_nodes(self, node_ids: Sequence[str], delete_from_docstore: bool = True) -> None:
        """`delete_nodes`, off the event loop.

        Args:
            node_ids: As for `delete_nodes`.
            delete_from_docstore: As for `delete_nodes`.
        """
        await asyncio.to_thread(self.delete_nodes, node_ids, delete_from_docstore)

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
        refuse_unknown(options, RetrieverOptions)
        return ColPaliRetriever(self.index, **options)

    def as_query_engine(self, llm: LLM | None = None, **options: Unpack[QueryOptions]) -> RetrieverQueryEngine:
        """Make an engine that answers from the pages' images.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            **options: The keyword arguments of `ColPaliRetriever`, and of its `as_query_engine`.

        Returns:
            The engine.
        """
        refuse_unknown(options, QueryOptions)
        retrieving, rest = _split(options)
        return self.as_retriever(**retrieving).as_query_engine(llm, **rest)

    @_mode_may_come_first
    def as_chat_engine(self, llm: LLM | None = None, **options: Unpack[ChatOptions]) -> ColPaliChatEngine:
        """Make an engine that searches afresh at each turn of a conversation.

        `chat_mode` may come first, as on LlamaIndex's own indexes.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            **options: The keyword arguments of `ColPaliRetriever`, and of its `as_chat_engine`.

        Returns:
            The engine.
        """
        refuse_unknown(options, ChatOptions)
        retrieving, rest = _split(options)
        return self.as_retriever(**retrieving).as_chat_engine(llm, **rest)


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    rest = dict(options)
    return {name: rest.pop(name) for name in RetrieverOptions.__annotations__ if name in rest}, rest
