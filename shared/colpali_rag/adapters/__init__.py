"""What both framework adapters need, once. It serves them and the front ends, and may change with them."""

from colpali_rag.adapters.by_id import ItemStore, text_and_metadata
from colpali_rag.adapters.citations import cite, flat_citation, flat_outcome, verdict
from colpali_rag.adapters.from_files import FromFilesOptions, open_index, retriever_from_files
from colpali_rag.adapters.images import open_image
from colpali_rag.adapters.items import Item, as_given, escaped, ids_of, is_text, item_of, where_as_given
from colpali_rag.adapters.metadata import flat_metadata
from colpali_rag.adapters.options import ReadOptions, check_prompt_options, check_read_options, check_search_options
from colpali_rag.adapters.queries import decode_image, one_query
from colpali_rag.adapters.reranking import rerank_by_page
from colpali_rag.adapters.scopes import fixed_scope, page_of_id, page_within, within
from colpali_rag.adapters.searching import search_for
from colpali_rag.answer.passages import image_base64, list_sources, unique_contexts
from colpali_rag.answer.prompt import MAX_IMAGES, NOTHING_RELEVANT, PromptLayout, PromptOptions, standalone_request
from colpali_rag.answer.requests import checked_text, json_schema, parse, schema_note
from colpali_rag.index.options import refuse_unknown
from colpali_rag.reading.kinds import has_document_suffix
from colpali_rag.reading.nodes import as_context, has_picture, page_text, to_page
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
    "NOTHING_RELEVANT",
    "TOOL_DESCRIPTION",
    "FromFilesOptions",
    "Item",
    "ItemStore",
    "Location",
    "PromptLayout",
    "PromptOptions",
    "ReadOptions",
    "Sources",
    "as_context",
    "as_given",
    "check_prompt_options",
    "check_read_options",
    "check_search_options",
    "checked_text",
    "cite",
    "decode_image",
    "escaped",
    "fixed_scope",
    "flat_citation",
    "flat_metadata",
    "flat_outcome",
    "has_document_suffix",
    "has_picture",
    "ids_of",
    "image_base64",
    "is_text",
    "item_of",
    "json_schema",
    "list_sources",
    "one_query",
    "open_image",
    "open_index",
    "page_of_id",
    "page_text",
    "page_within",
    "parse",
    "refuse_unknown",
    "rerank_by_page",
    "retriever_from_files",
    "schema_note",
    "search_for",
    "shown",
    "standalone_request",
    "text_and_metadata",
    "to_page",
    "unique_contexts",
    "verdict",
    "where_as_given",
    "within",
]
