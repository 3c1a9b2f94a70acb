"""LlamaIndex's documents and nodes as items to store: pages, pages that a reader has named, and texts."""

import os
from collections.abc import Sequence
from dataclasses import replace

from llama_index.core.schema import BaseNode

from colpali_rag import InputError, Page, read_pages
from colpali_rag.adapters import Item, escaped, has_document_suffix, has_picture, item_of, to_page

# The id of the document that a node was split from.
REF_KEY = "colpali_rag_ref_doc_id"


def to_items(nodes: Sequence[BaseNode | Page]) -> list[Item]:
    """One for each node."""
    labelled: dict[str, list[Page]] = {}
    items = []
    for node in nodes:
        if isinstance(node, Page) or (has_picture(node) and "page_number" in node.metadata):
            page = to_page(node)
            items.append(Item(page.id, [page]))
            continue

        path = _file_of(node)
        if path and path not in labelled:
            labelled[path] = list(read_pages(path))
        item = _from_file(node, labelled[path]) if path else item_of(node.node_id, node)
        if node.ref_doc_id:
            pages = [replace(page, metadata={**page.metadata, REF_KEY: node.ref_doc_id}) for page in item.pages]
            item = Item(item.id, pages)
        items.append(item)
    return items


def _file_of(node: BaseNode) -> str | None:
    """The file that `SimpleDirectoryReader` read it from, if that is still as it was and has pages to show."""
    path = node.metadata.get("file_path")
    if not (isinstance(path, str) and has_document_suffix(path) and os.path.isfile(path)):
        return None
    return path if os.path.getsize(path) == node.metadata.get("file_size") else None


def _from_file(node: BaseNode, pages: list[Page]) -> Item:
    """The pages that it names, or all of them if it is the whole file's text."""
    label = node.metadata.get("page_label")
    named = [page for page in pages if label is None or page.label == str(label)]
    if not named:
        raise InputError(f"{pages[0].source} has no page labelled {label!r}. Read it with ColPaliReader.")
    metadata = {key: value for key, value in node.metadata.items() if key not in ("file_name", "page_label")}
    return Item(node.node_id, [replace(page, metadata=escaped(metadata)) for page in named])
