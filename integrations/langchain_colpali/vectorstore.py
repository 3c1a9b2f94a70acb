"""The vector store."""

import asyncio
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack, cast

from langchain_core.documents import Document
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import (
    Item,
    ItemStore,
    Location,
    as_given,
    check_search_options,
    has_picture,
    is_text,
    item_of,
    open_index,
    refuse_unknown,
    text_and_metadata,
    to_page,
    where_as_given,
    within,
)
from colpali_rag.types import Mode, Reranker, SearchOptions, Where
from langchain_colpali.documents import to_document

_NO_MMR = (
    "A page has many vectors, so there is no mmr search. For varied results, use search_type='similarity' with "
    "max_per_document=1."
)


class StoreSearchOptions(TypedDict, total=False):
    """The options of a search, as `ColPaliRetriever` describes them."""

    filter: Where | None
    scope: Where | None
    mode: Mode
    exact: bool
    max_per_document: int | None
    min_score: float | None
    neighbours: int
    contains: str | None
    reranker: Reranker | str | None
    candidates: int | None


class RetrieverOptions(TypedDict, total=False):
    """The fields of LangChain's `VectorStoreRetriever`."""

    search_type: Literal["similarity", "similarity_score_threshold"]
    search_kwargs: dict[str, Any]
    name: str | None
    tags: list[str] | None
    metadata: dict[str, Any] | None


class ColPaliVectorStore(VectorStore):
    """A `PageIndex` as a vector store. It needs no `embedding` and no text splitter.

    A document from `ColPaliLoader`, or a chunk of one, is stored as its page. One with only text is drawn as a page,
    and comes back with exactly its text and metadata.

    Args:
        index: An open index, or a location to open with the defaults. Without one, the index is temporary.

    Example:
        ```python
        from langchain_colpali import ColPaliLoader, ColPaliVectorStore

        store = ColPaliVectorStore.from_documents(ColPaliLoader("reports/annual.pdf").load(), index="./index")
        (found,) = store.similarity_search("revenue by region", k=1)
        print(found.metadata["file_name"])
        # annual.pdf
        ```
    """

    def __init__(self, index: PageIndex | Location | None = None) -> None:
        _refuse_embedding(index)
        self.index = index if isinstance(index, PageIndex) else open_index(index, {})
        self._items = ItemStore(self.index)

    @classmethod
    def from_documents(  # type: ignore[override]
        cls,
        documents: Sequence[Document],
        index: PageIndex | Location | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        embedding: None = None,
    ) -> Self:
        """Make a store, and add documents to it.

        Args:
            documents: As for `add_documents`.
            index: As for the store.
            ids: As for `add_documents`.
            embedding: Refused, since the index has its own model.

        Returns:
            The store.
        """
        _refuse_embedding(embedding)
        store = cls(index)
        store.add_documents(documents, ids=ids)
        return store

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: Sequence[str],
        index: PageIndex | Location | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        embedding: None = None,
    ) -> Self:
        """Make a store, and add texts to it.

        Args:
            texts: Each is drawn as a page, or as several.
            index: As for the store.
            metadatas: One for each text.
            ids: As for `add_documents`.
            embedding: Refused, since the index has its own model.

        Returns:
            The store.
        """
        _refuse_embedding(embedding)
        store = cls(index)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_documents(cls, *args: object, **kwargs: object) -> Self:
        """`from_documents`, off the event loop.

        Args:
            *args: As for `from_documents`.
            **kwargs: As for `from_documents`.

        Returns:
            The store.
        """
        return await asyncio.to_thread(cast(Callable[..., Self], cls.from_documents), *args, **kwargs)

    @classmethod
    async def afrom_texts(cls, *args: object, **kwargs: object) -> Self:
        """`from_texts`, off the event loop.

        Args:
            *args: As for `from_texts`.
            **kwargs: As for `from_texts`.

        Returns:
            The store.
        """
        return await asyncio.to_thread(cast(Callable[..., Self], cls.from_texts), *args, **kwargs)

    def add_documents(  # type: ignore[override]
        self, documents: Sequence[Document], ids: Sequence[str | None] | None = None, *, batch_size: int | None = None
    ) -> list[str]:
        """Add documents, each in place of any that has its id.

        Args:
            documents: Pages, chunks of pages, or texts.
            ids: One for each. By default a document keeps its own, a page gets its page id, and a text a new one.
            batch_size: What LangChain's `index()` sends. The model's memory decides how many are embedded at once.

        Returns:
            Their ids.

        Raises:
            InputError: There are not as many ids as documents, or some metadata cannot be stored.
            ReadError: A document could not be indexed. The others have been.
        """
        documents = list(documents)
        if ids is not None and len(ids) != len(documents):
            raise InputError(f"There are {len(ids)} ids for {len(documents)} documents. Give one for each.")
        given = ids or [None] * len(documents)
        items = [item_of(its or _id_for(each), each) for its, each in zip(given, documents, strict=True)]
        self._items.put(items)
        return [item.id for item in items]

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Load documents. A chunk of a page comes back as the whole page.

        Args:
            ids: Their ids. One that is not in use is left out.

        Returns:
            The documents, in that order.
        """
        return [_document(item) for item in self._items.get(_listed(ids))]

    def delete(self, ids: list[str] | None = None) -> bool:  # type: ignore[override]
        """Remove documents. A file's other pages stay.

        Args:
            ids: Their ids. One that is not in use is no error.

        Returns:
            True.

        Raises:
            InputError: No list of ids was given. To remove by metadata, use `index.delete_where`.
        """
        self._items.delete(_listed(ids))
        return True

    def similarity_search(  # type: ignore[override]
        self, query: str, k: int = 4, **options: Unpack[StoreSearchOptions]
    ) -> list[Document]:
        """Find the best documents.

        Args:
            query: Text, or a PIL image.
            k: How many.
            **options: `filter`, `scope` and the other search options of `ColPaliRetriever`.

        Returns:
            The documents, best first.
        """
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Unpack[StoreSearchOptions]
    ) -> list[tuple[Document, float]]:
        """Find the best documents, with their scores.

        Args:
            query: Text, or a PIL image.
            k: How many.
            **options: As for `similarity_search`.

        Returns:
            Each document with its score, best first. Higher is better.
        """
        found = self._items.search(query, _search_options({**options, "k": k}))
        return [(_document(item), score) for item, score in found]

    def max_marginal_relevance_search(self, *args: object, **kwargs: object) -> list[Document]:
        """Refused. Use `max_per_document` for varied results.

        Args:
            *args: Any.
            **kwargs: Any.

        Returns:
            Never.
        """
        raise InputError(_NO_MMR)

    def as_retriever(self, **options: Unpack[RetrieverOptions]) -> VectorStoreRetriever:  # type: ignore[override]
        """Make a retriever.

        Args:
            **options: `search_kwargs`, as `similarity_search` takes them, and a `search_type` of "similarity" or
                "similarity_score_threshold".

        Returns:
            LangChain's own retriever over this store.

        Raises:
            InputError: An option is unknown, or cannot be honoured.
        """
        refuse_unknown(options, RetrieverOptions)
        if str(options.get("search_type")) == "mmr":
            raise InputError(_NO_MMR)

        searching = dict(options.get("search_kwargs") or {})
        if options.get("search_type") == "similarity_score_threshold":
            searching.pop("score_threshold", None)
            _require_a_scale(searching)
        check_search_options(self.index, _search_options(searching))
        return super().as_retriever(**options)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda score: max(score, 0.0)

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        _require_a_scale(options)
        return super()._similarity_search_with_relevance_scores(query, k, **options)

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        return await asyncio.to_thread(self._similarity_search_with_relevance_scores, query, k, **options)


def _search_options(given: dict[str, Any]) -> SearchOptions:
    refuse_unknown({name: value for name, value in given.items() if name != "k"}, StoreSearchOptions)
    where = where_as_given(within(given.pop("scope", None), given.pop("filter", None)))
    return SearchOptions(where=where, **given)


def _require_a_scale(options: dict[str, Any]) -> None:
    if options.get("mode", "visual") != "visual" or options.get("reranker") is not None:
        raise InputError("Only visual scores run from 0 to 1. Omit mode and reranker, or search without relevance.")


def _refuse_embedding(given: object) -> None:
    if hasattr(given, "embed_query"):
        raise InputError(
            "ColPaliVectorStore needs no embedding and no text splitter, since its index embeds whole pages. Give "
            "index=PageIndex(folder, model=...) in place of the embedding."
        )


def _listed(ids: Sequence[str] | None) -> list[str]:
    if ids is None or isinstance(ids, str):
        raise InputError("Give a list of ids. To remove by metadata, use store.index.delete_where(filter).")
    return list(ids)


def _id_for(document: Document) -> str:
    return document.id or (to_page(document).id if has_picture(document) else str(uuid.uuid4()))


def _document(item: Item) -> Document:
    if is_text(item.pages[0]):
        text, metadata = text_and_metadata(item)
        return Document(text, id=item.id, metadata=metadata)
    return to_document(as_given(item.pages[0])).model_copy(update={"id": item.id})
