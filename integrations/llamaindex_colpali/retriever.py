"""The retriever, and the engines and tool made from it."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from llama_index.core import Settings
from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.schema import NodeWithScore, QueryBundle
from llama_index.core.tools import QueryEngineTool
from llama_index.core.vector_stores import MetadataFilters
from PIL import Image

from colpali_rag import PageIndex
from colpali_rag.adapters import TOOL_DESCRIPTION, index_files, list_sources, open_image
from llamaindex_colpali.chat import ColPaliChatEngine
from llamaindex_colpali.filters import to_where
from llamaindex_colpali.nodes import to_scored
from llamaindex_colpali.synthesizer import ColPaliSynthesizer


class ColPaliRetriever(BaseRetriever):
    """Retrieves pages as `ImageNode`s. `filters` is `MetadataFilters` or a `where` dictionary."""

    def __init__(
        self,
        index: PageIndex,
        similarity_top_k: int = 4,
        *,
        filters: MetadataFilters | Mapping[str, Any] | None = None,
        mode: str = "visual",
        max_per_document: int | None = None,
        callback_manager: CallbackManager | None = None,
    ) -> None:
        super().__init__(callback_manager=callback_manager or Settings.callback_manager)
        self.index, self.similarity_top_k = index, similarity_top_k
        self._options: dict[str, Any] = {
            "where": to_where(filters),
            "mode": mode,
            "max_per_document": max_per_document,
        }

    @classmethod
    def from_files(cls, sources: Any, location: Any = None, **options: Any) -> Self:
        """Index files and retrieve from them. Takes the options of `PageIndex`, its `add` and this class.

        Without a `location`, the index is temporary.
        """
        ours = ("similarity_top_k", "filters", "mode", "max_per_document", "callback_manager")
        settings = {name: options.pop(name) for name in ours if name in options}
        return cls(index_files(sources, location, **options), **settings)

    def as_query_engine(
        self,
        llm: LLM,
        *,
        streaming: bool = False,
        node_postprocessors: list[Any] | None = None,
        **options: Any,
    ) -> RetrieverQueryEngine:
        """Answers cite pages as [n], which is `source_nodes[n - 1]`. Options are those of `build_prompt`."""
        manager = self.callback_manager
        synthesizer = ColPaliSynthesizer(llm, streaming=streaming, callback_manager=manager, **options)
        return RetrieverQueryEngine(self, synthesizer, node_postprocessors, manager)

    def as_chat_engine(self, llm: LLM, **options: Any) -> ColPaliChatEngine:
        return ColPaliChatEngine(self, llm, **options)

    def as_tool(
        self, llm: LLM, *, name: str = "search_pages", description: str = TOOL_DESCRIPTION, **options: Any
    ) -> QueryEngineTool:
        """A tool for `FunctionAgent`. `llm` reads the pages, since a tool's result cannot carry images."""
        return _CitingTool.from_defaults(self.as_query_engine(llm, **options), name, description)

    def image_to_image_retrieve(self, image: Image.Image | str | Path | QueryBundle) -> list[NodeWithScore]:
        """Pages that look like a picture, given as a PIL image or a path."""
        return self.retrieve(_bundle(image))

    async def aimage_to_image_retrieve(self, image: Image.Image | str | Path | QueryBundle) -> list[NodeWithScore]:
        return await self.aretrieve(_bundle(image))

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        image = getattr(query_bundle, "image", None) or query_bundle.image_path
        query = open_image(image) if image else query_bundle.query_str
        return [to_scored(hit) for hit in self.index.search(query, self.similarity_top_k, **self._options)]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class _CitingTool(QueryEngineTool):
    """Spells out what each [n] stands for, since the agent sees only the text."""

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
