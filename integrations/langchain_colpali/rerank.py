"""Add visual ranking, and page images, to another retriever's results."""

from collections.abc import Sequence

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field

from colpali_rag import PageIndex
from colpali_rag.adapters import rerank_by_page
from langchain_colpali.documents import to_document


class ColPaliRerank(BaseDocumentCompressor):
    """Replaces chunks by their indexed pages, best first. Documents that match no page follow, unchanged.

    Attributes:
        index: Holds the pages that the chunks came from. They are matched by file and page number, and
            confirmed by their text.
        top_n: How many pages to keep. `None` keeps all.
        lazy_images: As for `ColPaliRetriever`.

    Raises:
        ValueError: An argument is unknown, or its value cannot be used.

    Example:
        ```python
        from langchain_core.documents import Document

        from colpali_rag import PageIndex
        from langchain_colpali import ColPaliRerank

        chunk = Document("Revenue rose.", metadata={"source": "reports/annual.pdf", "page": 0})
        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            (page,) = ColPaliRerank(index=index).compress_documents([chunk], "revenue")
            print(page.metadata["page_number"], page.metadata["image_mime_type"])
            # 1 image/jpeg
        ```
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: PageIndex
    top_n: int | None = Field(default=None, ge=1, description="How many pages to keep.")
    lazy_images: bool = False

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        """Rank the chunks' pages by their stored vectors.

        Args:
            documents: Another retriever's results.
            query: What was searched for.
            callbacks: Passed by LangChain. Reranking has no events to send them.

        Returns:
            The pages with their images, best first, then the documents that match no page.
        """
        ranked, unmatched = rerank_by_page(self.index, query, documents, self.top_n)
        return [
            *(to_document(hit.page, hit.score, chunk.metadata, self.lazy_images) for hit, chunk in ranked),
            *unmatched,
        ]
