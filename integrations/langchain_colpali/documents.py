"""Pages as LangChain documents and message content."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

from langchain_core.documents import Document
from PIL import Image
from pydantic import PrivateAttr

from colpali_rag import ImagePart, Page, TextPart, build_prompt
from colpali_rag.adapters import (
    JPEG,
    LAZY_KEY,
    PromptOptions,
    as_context,
    check_prompt_options,
    flat_metadata,
    image_base64,
    page_text,
)


class LazyDocument(Document):
    """Holds its page in a private attribute, which no trace or checkpoint sees."""

    _page: Page | None = PrivateAttr(default=None)

    @property
    def stored_page(self) -> Page | None:
        return self._page

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return super().__deepcopy__({**(memo or {}), id(self._page): self._page})  # A page is a handle.


def to_document(
    page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None, lazy: bool = False
) -> Document:
    metadata = flat_metadata(page, score, extra)
    metadata.pop(LAZY_KEY, None)
    text = page_text(page, unique=True)
    if lazy and page.has_image:
        document = LazyDocument(id=page.id, page_content=text, metadata={**metadata, LAZY_KEY: True})
        document._page = page
        return document
    image = image_base64(page)
    if image:
        metadata |= {"image_base64": image, "image_mime_type": JPEG}
    return Document(id=page.id, page_content=text, metadata=metadata)


def documents_to_content(
    documents: Iterable[Document | Page | str],
    question: str | Image.Image | None = None,
    **options: Unpack[PromptOptions],
) -> list[str | dict[str, Any]]:
    """Lay out pages for a message of your own, with each image after its numbered label.

    Args:
        documents: Retrieved documents, pages or plain text. What is not a page is sent as its text.
        question: Text or a PIL image, which ends the message. `None` leaves it out.
        **options: `max_images`, `max_image_size`, `instructions` and `with_text`, as for `build_prompt`.

    Returns:
        The content of a `HumanMessage`.

    Raises:
        InputError: An option is unknown, or its value cannot be used.

    Example:
        ```python
        from langchain_colpali import ColPaliLoader, documents_to_content

        pages = ColPaliLoader("reports/annual.pdf").load()
        content = documents_to_content(pages[:1], "What is the title?")
        print([block["type"] for block in content])
        # ['text', 'text', 'image', 'text']
        ```
    """
    check_prompt_options(options)
    return to_content(build_prompt(question, map(as_context, documents), **options))


def to_content(parts: Iterable[TextPart | ImagePart]) -> list[str | dict[str, Any]]:
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image", "base64": part.base64, "mime_type": part.mime_type}
        for part in parts
    ]
