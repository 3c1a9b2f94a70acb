"""Pages out of the nodes and documents that frameworks pass around. Neither framework is imported."""

import base64
import hashlib
import re
from collections.abc import Mapping
from typing import Any, Protocol

from colpali_rag.errors import InputError
from colpali_rag.types import Page
from colpali_rag.util.metadata import FILE_KEY, IMAGE_KEYS, LAZY_KEY, OCR_KEY, RESERVED_KEYS
from colpali_rag.util.strings import one_line

_TAG = re.compile(r"\s*\[[^\n]*, page \d+, ref [0-9a-f]{6}(: no text layer; see the image)?\]\Z")
_OURS = (*RESERVED_KEYS, *IMAGE_KEYS, FILE_KEY, LAZY_KEY, OCR_KEY)


class Node(Protocol):
    """A LlamaIndex node or a LangChain document."""

    @property
    def metadata(self) -> Mapping[str, Any]: ...


def page_text(page: Page, unique: bool = False) -> str:
    """A node's text, which is never empty. With `unique`, no two pages share it, for code that dedupes on text."""
    reference = hashlib.sha256(page.id.encode()).hexdigest()[:6]
    name = f"{one_line(page.file_name)}, page {page.number}, ref {reference}"
    if not page.text.strip():
        return f"[{name}: no text layer; see the image]"
    return f"{page.text}\n\n[{name}]" if unique else page.text


def to_page(item: Page | Node) -> Page:
    """A `Page` as it is, or the page inside an adapter's node or document."""
    if isinstance(item, Page):
        return item
    node = getattr(item, "node", item)
    metadata = getattr(node, "metadata", None) or {}
    source = metadata.get("source")
    number = metadata.get("page_number")
    if not isinstance(source, str) or not isinstance(number, int) or number < 1:
        raise InputError(
            f"A {type(node).__name__} without source and page_number is not a page. Use what read_pages, "
            "ColPaliReader or ColPaliLoader gives."
        )
    stored = getattr(node, "stored_page", None)
    if metadata.get(LAZY_KEY) and stored is None:
        raise InputError(
            f"The image of {one_line(source)}, page {number}, was to be loaded later, but its document has been copied "
            "or serialised. Get the page with index.get(page_id), or retrieve it without lazy_images."
        )
    image = _image_of(node)
    return Page(
        source,
        number,
        label=str(metadata.get("page_label") or number),
        text=_TAG.sub("", text_of(node)),
        metadata={key: value for key, value in metadata.items() if key not in _OURS},
        loader=(lambda: base64.b64decode(image)) if image else getattr(stored, "loader", None),
        file_digest=metadata.get(FILE_KEY) or None,
        text_source="ocr" if metadata.get(OCR_KEY) else None,
    )


def has_picture(item: Page | Node) -> bool:
    """Whether `to_page` is the way to read it, since it has an image or was to load one."""
    node = getattr(item, "node", item)
    if isinstance(node, Page):
        return True
    return bool(_image_of(node) or node.metadata.get(LAZY_KEY))


def _image_of(node: Any) -> Any:
    # LlamaIndex's citation engine moves the image into a resource.
    resource = getattr(node, "image_resource", None)
    return node.metadata.get("image_base64") or getattr(node, "image", None) or getattr(resource, "data", None)


def as_context(item: Page | Node | str) -> Page | str:
    """A retrieved node or document as `build_prompt` takes it: a page, or another retriever's passage."""
    node: Page | Node | str = getattr(item, "node", item)
    if isinstance(node, Page | str):
        return node
    if {"page_id", "source", "page_number"} <= node.metadata.keys():
        return to_page(node)
    return text_of(node)


def text_of(node: Any) -> str:
    return str(node.page_content if hasattr(node, "page_content") else node.get_content())
