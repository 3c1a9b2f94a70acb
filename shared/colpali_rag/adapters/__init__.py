"""What both framework adapters need, once. It serves them and the front ends, and may change with them."""

from colpali_rag.adapters.citations import cite, flat_citation, flat_outcome, verdict
from colpali_rag.adapters.from_files import FromFilesOptions, retriever_from_files
from colpali_rag.adapters.images import open_image
from colpali_rag.adapters.metadata import flat_metadata
from colpali_rag.adapters.options import ReadOptions, check_prompt_options, check_read_options, check_search_options
from colpali_rag.adapters.reranking import rerank_by_page
from colpali_rag.adapters.scopes import fixed_scope, page_of_id, page_within, within
from colpali_rag.adapters.searching import search_for
from colpali_rag.answer.passages import image_base64, list_sources, unique_contexts
from colpali_rag.answer.prompt import MAX_IMAGES, PromptOptions, standalone_request
from colpali_rag.answer.requests import checked_text, json_schema, parse, schema_note
from colpali_rag.reading.nodes import as_context, page_text, to_page
from colpali_rag.reading.sources import Sources
from colpali_rag.store.connect import Location
from colpali_rag.util.images import JPEG
from colpali_rag.util.metadata import FILE_KEY, LAZY_KEY, MAX_DEPTH
from colpali_rag.util.strings import shown

TOOL_DESCRIPTION = "Search the user's documents, including their tables, charts and scanned pages."

__all__ = [
    "FILE_KEY",
    "JPEG",
    "LAZY_KEY",
    "MAX_DEPTH",
    "MAX_IMAGES",
    "TOOL_DESCRIPTION",
    "FromFilesOptions",
    "Location",
    "PromptOptions",
    "ReadOptions",
    "Sources",
    "as_context",
    "check_prompt_options",
    "check_read_options",
    "check_search_options",
    "checked_text",
    "cite",
    "fixed_scope",
    "flat_citation",
    "flat_metadata",
    "flat_outcome",
    "image_base64",
    "json_schema",
    "list_sources",
    "open_image",
    "page_of_id",
    "page_text",
    "page_within",
    "parse",
    "rerank_by_page",
    "retriever_from_files",
    "schema_note",
    "search_for",
    "shown",
    "standalone_request",
    "to_page",
    "unique_contexts",
    "verdict",
    "within",
]
