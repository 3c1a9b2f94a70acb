"""The numbered pages and passages that an answer cites."""

import base64
from collections.abc import Iterable
from typing import TypeVar

from colpali_rag.reading.nodes import Node, as_context
from colpali_rag.types import Page
from colpali_rag.util.strings import one_line

_Item = TypeVar("_Item", bound=Page | Node | str)

MAX_IMAGE_SIZE = 1536


class Base64(str):
    """Base64 that stays out of reprs, and so out of logs and of prompts made from a repr."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<base64, {len(self):,} characters>"


def image_base64(page: Page, max_size: int | None = None) -> Base64 | None:
    return Base64(base64.b64encode(page.jpeg(max_size)).decode()) if page.has_image else None


def unique_contexts(items: Iterable[_Item]) -> list[_Item]:
    """Drop repeats as `build_prompt` does, so that a citation [n] is item n of the result."""
    unique: dict[object, _Item] = {}
    for item in items:
        context = as_context(item)
        # Without an image, two items of one page may be different chunks of its text.
        key = (context.id, context.has_image or context.text) if isinstance(context, Page) else context
        unique.setdefault(key, item)
    return list(unique.values())


def list_sources(items: Iterable[Page | Node | str], numbered: bool = True) -> str:
    """A line for each page or passage, for a tool's result."""
    lines = []
    for number, context in enumerate(map(as_context, items), 1):
        line = context if isinstance(context, str) else f"{one_line(context.file_name)}, page {context.number}"
        lines.append(f"[{number}] {line}" if numbered else line)
    return "\n".join(lines) or "No pages were found."
