"""Add visual ranking, and page images, to another retriever's results."""

from collections.abc import Sequence

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field

from colpali_rag import PageIndex
from colpali_rag.adapters import rerank_by_page
from langchain_colpali.documents import to_document


class ColPaliRerank(BaseDocumentCompressor):
    """Replaces chunks by their indexed pages, best first. Documents that match no page follow, unchanged."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: PageIndex
    top_n: int | None = Field(default=None, ge=1, description="How many pages to keep.")

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        ranked, unmatched = rerank_by_page(self.index, query, documents, self.top_n)
        return [*(to_document(hit.page, hit.score, chunk.metadata) for hit, chunk in ranked), *unmatched]
