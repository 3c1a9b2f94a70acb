"""The retriever, and the engines and tool made from it."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

from llama_index.core import Settings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.memory import BaseMemory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.tools import QueryEngineTool, ToolMetadata
from llama_index.core.vector_stores import MetadataFilters
from PIL import Image
from pydantic import BaseModel

from colpali_rag import PageIndex
from colpali_rag.adapters import (
    TOOL_DESCRIPTION,
    FromFilesOptions,
    Location,
    PromptOptions,
    Sources,
    check_search_options,
    fixed_scope,
    list_sources,
    refuse_unknown,
    retriever_from_files,
    search_for,
    within,
)
from colpali_rag.errors import require_positive
from colpali_rag.types import Mode, Reranker, SearchOptions, Where
from llamaindex_colpali.chat import ChatMode, ColPaliChatEngine
from llamaindex_colpali.filters import to_where
from llamaindex_colpali.modes import ResponseMode
from llamaindex_colpali.nodes import to_scored
from llamaindex_colpali.options import ChatEngineOptions, EngineOptions
from llamaindex_colpali.synthesizer import ColPaliSynthesizer, image_of


class ColPaliRetriever(BaseRetriever):
    """Retrieves pages as `ImageNode`s.

    Args:
        index: Where to search.
        similarity_top_k: How many pages to return.
        filters: Only pages whose metadata passes these, or this `where` dictionary.
        mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
        max_per_document: The most pages to take from one document.
        min_score: Leave out pages with a lower visual score.
        neighbours: After the hits, add this many pages before and after each.
        contains: Only pages whose text has this phrase.
        reranker: A model that reorders the best pages, as `PageIndex.search` takes it.
        candidates: How many pages the reranker reads.
        exact: Score every page, with no first stage.
        scope: A filter that no other filter, engine or tool can widen, such as `{"tenant": "acme"}`.
        callback_manager: Receives the events. By default, that of `Settings`.

    Raises:
        InputError: An argument's value cannot be used.

    Example:
        ```python
        from colpali_rag import PageIndex
        from llamaindex_colpali import ColPaliRetriever

        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            retriever = ColPaliRetriever(index, similarity_top_k=1, filters={"file_name": "annual.pdf"})
            (node,) = retriever.retrieve("revenue by region")
            print(node.metadata["file_name"])
            # annual.pdf
        ```
    """

    def __init__(
        self,
        index: PageIndex,
        similarity_top_k: int = 4,
        *,
        filters: MetadataFilters | Where | None = None,
        mode: Mode = "visual",
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
        exact: bool = False,
        scope: MetadataFilters | Where | None = None,
        callback_manager: CallbackManager | None = None,
    ) -> None:
        super().__init__(callback_manager=callback_manager or Settings.callback_manager)
        where = within(None if scope is None else fixed_scope(to_where(scope) or {}), to_where(filters))
        require_positive("similarity_top_k", similarity_top_k)
        self._options = SearchOptions(
            k=similarity_top_k,
            where=where,
            mode=mode,
            max_per_document=max_per_document,
            min_score=min_score,
            neighbours=neighbours,
            contains=contains,
            reranker=reranker,
            candidates=candidates,
            exact=exact,
        )
        check_search_options(index, self._options)
        self.index = index
        self.similarity_top_k = similarity_top_k

    @classmethod
    def from_files(
        cls,
        sources: Sources,
        location: Location | PageIndex | None = None,
        *,
        index: PageIndex | Location | None = None,
        similarity_top_k: int = 4,
        filters: MetadataFilters | Where | None = None,
        mode: Mode = "visual",
        max_per_document: int | None = None,
        min_score: float | None = None,
        neighbours: int = 0,
        contains: str | None = None,
        reranker: Reranker | str | None = None,
        candidates: int | None = None,
        exact: bool = False,
        scope: MetadataFilters | Where | None = None,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[FromFilesOptions],
    ) -> Self:
        """Index files, and retrieve from them. Every option is checked before the first file is read.

        Args:
            sources: Files, folders or URLs, as `PageIndex.add` takes them.
            location: The index's folder, a Qdrant server's URL or a `QdrantClient`. With neither this nor
                `index`, the index is temporary.
            index: An open index to add to, in place of `location`.
            similarity_top_k: How many pages to return.
            filters: Only pages whose metadata passes these, or this `where` dictionary.
            mode: Rank by the pages' images (`"visual"`), their words (`"text"`) or both (`"hybrid"`).
            max_per_document: The most pages to take from one document.
            min_score: Leave out pages with a lower visual score.
            neighbours: After the hits, add this many pages before and after each.
            contains: Only pages whose text has this phrase.
            reranker: A model that reorders the best pages, as `PageIndex.search` takes it.
            candidates: How many pages the reranker reads.
            exact: Score every page, with no first stage.
            scope: A filter that no other filter, engine or tool can widen, such as `{"tenant": "acme"}`.
            callback_manager: Receives the events. By default, that of `Settings`.
            **options: The keyword arguments of `PageIndex` and of its `add`. With an open `index`, one of
                `PageIndex`'s is refused unless `index.info()` shows that it already holds.

        Returns:
            A retriever over the whole index.

        Raises:
            InputError: An option is unknown or cannot be honoured, or `location` and `index` are both given.
            ReadError: None of the files could be indexed.

        Example:
            ```python
            from llamaindex_colpali import ColPaliRetriever

            retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index", similarity_top_k=1)
            print(len(retriever.retrieve("revenue by region")))
            # 1
            ```
        """
        return retriever_from_files(
            lambda opened: cls(
                opened,
                similarity_top_k,
                filters=filters,
                mode=mode,
                max_per_document=max_per_document,
                min_score=min_score,
                neighbours=neighbours,
                contains=contains,
                reranker=reranker,
                candidates=candidates,
                exact=exact,
                scope=scope,
                callback_manager=callback_manager,
            ),
            sources,
            location,
            index,
            options,
        )

    def as_query_engine(
        self,
        llm: LLM | None = None,
        *,
        streaming: bool = False,
        node_postprocessors: list[BaseNodePostprocessor] | None = None,
        output_cls: type[BaseModel] | None = None,
        name_pages: bool = False,
        response_mode: ResponseMode = "compact",
        text_qa_template: BasePromptTemplate | None = None,
        refine_template: BasePromptTemplate | None = None,
        summary_template: BasePromptTemplate | None = None,
        **options: Unpack[PromptOptions],
    ) -> RetrieverQueryEngine:
        """Make an engine that answers from the pages' images.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            streaming: Give each answer piece by piece.
            node_postprocessors: Run on the pages before the model sees them.
            output_cls: A Pydantic class for the answer to follow. It is then the response's `response`.
            name_pages: Write each [n] as its file and page, as an answer under `SubQuestionQueryEngine` needs.
            response_mode: "compact" or "simple_summarize" makes one call. "refine" and "accumulate" make one a page,
                and "tree_summarize" and "compact_accumulate" one for each `max_images` pages.
            text_qa_template: Your own prompt. Its `{context_str}` lists the pages, and their images open its last
                user message.
            refine_template: The same for the later calls of "refine", with `{context_msg}` and `{existing_answer}`.
            summary_template: The same for "tree_summarize".
            **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

        Returns:
            The engine. A citation [n] in an answer is `source_nodes[n - 1]`, and is checked in the response's
            `citations`.

        Raises:
            InputError: `llm` is not a chat model, or an option is unknown or cannot be used.

        Example:
            ```python
            from llama_index.llms.openai_like import OpenAILike

            from llamaindex_colpali import ColPaliRetriever

            llm = OpenAILike(model="Qwen/Qwen2.5-VL-7B-Instruct", api_base="http://localhost:8000/v1", api_key="none")
            retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index")
            print(retriever.as_query_engine(llm).query("Which region led?"))
            ```
        """
        refuse_unknown(options, EngineOptions)
        manager = self.callback_manager
        synthesizer = ColPaliSynthesizer(
            llm,
            streaming=streaming,
            callback_manager=manager,
            index=self.index,
            output_cls=output_cls,
            name_pages=name_pages,
            response_mode=response_mode,
            text_qa_template=text_qa_template,
            refine_template=refine_template,
            summary_template=summary_template,
            **options,
        )
        return RetrieverQueryEngine(self, synthesizer, node_postprocessors, manager)

    def as_chat_engine(
        self,
        llm: LLM | None = None,
        *,
        memory: BaseMemory | None = None,
        system_prompt: str | None = None,
        condense: bool = True,
        chat_mode: ChatMode = "best",
        verbose: bool = False,
        **options: Unpack[PromptOptions],
    ) -> ColPaliChatEngine:
        """Make an engine that searches afresh at each turn of a conversation.

        Args:
            llm: A chat model that takes images. By default `Settings.llm`, if that has been set.
            memory: Keeps the conversation's words. By default, a new `Memory`.
            system_prompt: Sent as a system message, before the history.
            condense: Have `llm` rewrite a follow-up to stand alone, for the search only.
            chat_mode: "best" and "condense_plus_context" do that, and show the model the conversation.
                "context" rewrites nothing, and "condense_question" shows it only the rewritten question.
            verbose: Print each rewritten question.
            **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

        Returns:
            The engine.

        Raises:
            InputError: `llm` is not a chat model, or an option is unknown or cannot be used.

        Example:
            ```python
            from llama_index.llms.openai_like import OpenAILike

            from llamaindex_colpali import ColPaliRetriever

            llm = OpenAILike(model="Qwen/Qwen2.5-VL-7B-Instruct", api_base="http://localhost:8000/v1", api_key="none")
            retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index")
            engine = retriever.as_chat_engine(llm)
            print(engine.chat("Which region led?"))
            print(engine.chat("By how much?"))
            ```
        """
        refuse_unknown(options, ChatEngineOptions)
        return ColPaliChatEngine(
            self,
            llm,
            memory=memory,
            system_prompt=system_prompt,
            condense=condense,
            chat_mode=chat_mode,
            verbose=verbose,
            **options,
        )

    def as_tool(
        self,
        llm: LLM | None = None,
        *,
        name: str = "search_pages",
        description: str = TOOL_DESCRIPTION,
        streaming: bool = False,
        node_postprocessors: list[BaseNodePostprocessor] | None = None,
        **options: Unpack[PromptOptions],
    ) -> QueryEngineTool:
        """Make a tool for `FunctionAgent`.

        Args:
            llm: A chat model that takes images. It reads the pages, since a tool's result cannot carry them. By
                default `Settings.llm`, if that has been set.
            name: What the agent calls the tool.
            description: Tells the agent when to use it. Say what the documents are about.
            streaming: Have `llm` stream its answer. The agent still gets it whole.
            node_postprocessors: Run on the pages before the model sees them.
            **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

        Returns:
            A tool whose result is an answer, then the file and page of each citation.

        Raises:
            InputError: `llm` is not a chat model, or an option is unknown or cannot be used.

        Example:
            ```python
            from llama_index.llms.openai_like import OpenAILike

            from llamaindex_colpali import ColPaliRetriever

            llm = OpenAILike(model="Qwen/Qwen2.5-VL-7B-Instruct", api_base="http://localhost:8000/v1", api_key="none")
            retriever = ColPaliRetriever.from_files("reports/annual.pdf", "./index")
            tool = retriever.as_tool(llm, description="Search the annual report.")
            print(tool.call("Which region led?").content)
            ```
        """
        engine = self.as_query_engine(llm, streaming=streaming, node_postprocessors=node_postprocessors, **options)
        naming = self.as_query_engine(llm, node_postprocessors=node_postprocessors, name_pages=True, **options)
        return _CitingTool(engine, naming, ToolMetadata(description, name))

    def image_to_image_retrieve(self, image: Image.Image | str | Path | QueryBundle) -> list[NodeWithScore]:
        """Find pages that look like a picture.

        Args:
            image: A PIL image, an image file's path, or a bundle with an `image_path`.

        Returns:
            The pages, best first.

        Raises:
            InputError: The file cannot be read, or this retriever's `mode` is not `"visual"`.
        """
        return self.retrieve(_bundle(image))

    async def aimage_to_image_retrieve(self, image: Image.Image | str | Path | QueryBundle) -> list[NodeWithScore]:
        """Find pages that look like a picture, off the event loop.

        Args:
            image: A PIL image, an image file's path, or a bundle with an `image_path`.

        Returns:
            The pages, best first.

        Raises:
            InputError: The file cannot be read, or this retriever's `mode` is not `"visual"`.
        """
        return await self.aretrieve(_bundle(image))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query = image_of(query_bundle) or query_bundle.query_str
        hits = search_for(self.index, query, replace(self._options, k=self.similarity_top_k))
        return [to_scored(hit) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class _CitingTool(QueryEngineTool):
    """Spells out what each [n] stands for, since the agent sees only the text."""

    def __init__(self, engine: RetrieverQueryEngine, naming: RetrieverQueryEngine, metadata: ToolMetadata) -> None:
        super().__init__(engine, metadata)
        self._naming = naming

    @property
    def query_engine(self) -> RetrieverQueryEngine:
        """What `SubQuestionQueryEngine` calls. It joins several answers, in which [1] would mean several pages."""
        return self._naming

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return _with_sources(super().call(*args, **kwargs))

    async def acall(self, *args: Any, **kwargs: Any) -> Any:
        return _with_sources(await super().acall(*args, **kwargs))


def _with_sources(output: Any) -> Any:
    output.content = f"{output.content}\n\n{list_sources(output.raw_output.source_nodes)}"
    return output


def _bundle(image: Image.Image | str | Path | QueryBundle) -> QueryBundle:
    if isinstance(image, QueryBundle):
        return image
    bundle = QueryBundle("")
    vars(bundle)["image"] = image  # Its own field takes only a path.
    return bundle
