"""What both framework adapters need, once. It serves them and the front ends, and may change with them."""

from colpali_rag.adapters.metadata import flat_metadata
from colpali_rag.adapters.reranking import rerank_by_page
from colpali_rag.adapters.shortcuts import index_files, open_image
from colpali_rag.answer.passages import image_base64, list_sources, unique_contexts
from colpali_rag.answer.prompt import MAX_IMAGES, standalone_request
from colpali_rag.reading.nodes import as_context, page_text, to_page
from colpali_rag.util.images import JPEG

TOOL_DESCRIPTION = "Search the user's documents, including their tables, charts and scanned pages."

__all__ = [
    "JPEG",
    "MAX_IMAGES",
    "TOOL_DESCRIPTION",
    "as_context",
    "flat_metadata",
    "image_base64",
    "index_files",
    "list_sources",
    "open_image",
    "page_text",
    "rerank_by_page",
    "standalone_request",
    "to_page",
    "unique_contexts",
]
