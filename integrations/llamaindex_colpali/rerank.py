"""Add visual ranking, and page images, to another retriever's results."""

import asyncio
from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle
from pydantic import ConfigDict, Field

from colpali_rag import InputError, PageIndex
from colpali_rag.adapters import rerank_by_page
from llamaindex_colpali.nodes import to_scored


class ColPaliRerank(BaseNodePostprocessor):
    """Replaces chunks by their indexed pages, best first. Nodes that match no page follow, unchanged.

    Attributes:
        index: Holds the pages that the chunks came from. They are matched by file and page number, and
            confirmed by their text.
        top_n: How many pages to keep. `None` keeps all.

    Raises:
        ValueError: An argument is unknown, or its value cannot be used.

    Example:
        ```python
        from llama_index.core.schema import NodeWithScore, TextNode

        from colpali_rag import PageIndex
        from llamaindex_colpali import ColPaliRerank

        chunk = TextNode(text="Revenue rose.", metadata={"file_path": "reports/annual.pdf", "page_number": 1})
        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            (page,) = ColPaliRerank(index=index).postprocess_nodes([NodeWithScore(node=chunk)], query_str="revenue")
            print(page.node.image_mimetype)
            # image/jpeg
        ```
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: PageIndex = Field(exclude=True)
    top_n: int | None = Field(default=None, ge=1, description="How many pages to keep.")

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex serialises this class."""
        return "ColPaliRerank"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InputError("Reranking needs the query. Pass query_str= or query_bundle=.")
        payload: dict[str, Any] = {EventPayload.NODES: nodes, EventPayload.QUERY_STR: query_bundle.query_str}
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            ranked, unmatched = rerank_by_page(self.index, query_bundle.query_str, nodes, self.top_n)
            result = [*(to_scored(hit, node.metadata) for hit, node in ranked), *unmatched]
            event.on_end(payload={EventPayload.NODES: result})
        return result

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._postprocess_nodes, nodes, query_bundle)
