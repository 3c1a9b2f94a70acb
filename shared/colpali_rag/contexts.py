"""Pages as the text, metadata and base64 that frameworks pass around, and back again."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from colpali_rag.errors import InputError
from colpali_rag.metadata import IMAGE_KEYS, RESERVED_KEYS, Metadata
from colpali_rag.page import Page

_T = TypeVar("_T")

MAX_IMAGE_SIZE = 1536
_TAG = re.compile(r"\s*\[[^\n]*, page \d+, ref [0-9a-f]{6}(: no text layer; see the image)?\]\Z")


class Base64(str):
    """Base64 that stays out of reprs, and so out of logs and of prompts made from a repr."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<base64, {len(self):,} characters>"


def one_line(text: str) -> str:
    """Keep a file name from forging a line of a prompt or a terminal's control codes."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def image_base64(page: Page, max_size: int = MAX_IMAGE_SIZE) -> Base64 | None:
    return Base64(base64.b64encode(page.jpeg(max_size)).decode()) if page.has_image else None


def page_text(page: Page, unique: bool = False) -> str:
    """Never empty. With `unique`, it differs between any two pages, for code that dedupes on text."""
    reference = hashlib.sha256(page.id.encode()).hexdigest()[:6]
    name = f"{one_line(page.file_name)}, page {page.number}, ref {reference}"
    if not page.text.strip():
        return f"[{name}: no text layer; see the image]"
    return f"{page.text}\n\n[{name}]" if unique else page.text


def flat_metadata(page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None) -> Metadata:
    return {**(extra or {}), **page.all_metadata(), **({} if score is None else {"score": score})}


def to_page(item: Any) -> Page:
    """A `Page` as it is, or the page inside an adapter's node or document."""
    if isinstance(item, Page):
        return item
    item = getattr(item, "node", item)
    metadata = getattr(item, "metadata", None) or {}
    source, number = metadata.get("source"), metadata.get("page_number")
    if not isinstance(source, str) or not isinstance(number, int) or number < 1:
        raise InputError(
            f"A {type(item).__name__} without source and page_number is not a page. Use what read_pages, "
            "ColPaliReader or ColPaliLoader gives."
        )
    # LlamaIndex's citation engine moves the image into a resource.
    resource = getattr(item, "image_resource", None)
    image = metadata.get("image_base64") or getattr(item, "image", None) or getattr(resource, "data", None)
    return Page(
        source,
        number,
        str(metadata.get("page_label") or number),
        _TAG.sub("", _text_of(item)),
        {key: value for key, value in metadata.items() if key not in RESERVED_KEYS + IMAGE_KEYS},
        (lambda: base64.b64decode(image)) if image else None,
    )


def as_context(item: Any) -> Page | str:
    """A retrieved node or document as `build_prompt` takes it: a page, or another retriever's passage."""
    node = getattr(item, "node", item)
    if isinstance(node, Page | str):
        return node
    if {"page_id", "source", "page_number"} <= node.metadata.keys():
        return to_page(node)
    return _text_of(node)


def _text_of(item: Any) -> str:
    return str(item.page_content if hasattr(item, "page_content") else item.get_content())


def unique_contexts(items: Iterable[_T]) -> list[_T]:
    """Drop repeats as `build_prompt` does, so that a citation [n] is item n of the result."""
    unique: dict[object, _T] = {}
    for item in items:
        context = as_context(item)
        # Without an image, two items of one page may be different chunks of its text.
        key = (context.id, context.has_image or context.text) if isinstance(context, Page) else context
        unique.setdefault(key, item)
    return list(unique.values())


def list_sources(items: Iterable[Any], numbered: bool = True) -> str:
    """A line for each page or passage, for a tool's result."""
    lines = []
    for number, context in enumerate(map(as_context, items), 1):
        line = context if isinstance(context, str) else f"{one_line(context.file_name)}, page {context.number}"
        lines.append(f"[{number}] {line}" if numbered else line)
    return "\n".join(lines) or "No pages were found."
