"""Pages as LangChain documents and message content."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from langchain_core.documents import Document

from colpali_rag import Page, TextPart, build_prompt
from colpali_rag.adapters import (
    JPEG,
    PromptOptions,
    as_context,
    check_prompt_options,
    flat_metadata,
    image_base64,
    page_text,
)


def to_document(page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None) -> Document:
    metadata = flat_metadata(page, score, extra)
    image = image_base64(page)
    if image:
        metadata |= {"image_base64": image, "image_mime_type": JPEG}
    return Document(id=page.id, page_content=page_text(page, unique=True), metadata=metadata)


def documents_to_content(
    documents: Iterable[Document | Page | str], question: str | None = None, **options: Unpack[PromptOptions]
) -> list[str | dict[str, Any]]:
    """Lay out pages for a message of your own, with each image after its numbered label.

    Args:
        documents: Retrieved documents, pages or plain text. What is not a page is sent as its text.
        question: Ends the message. `None` leaves it out.
        **options: `max_images`, `max_image_size` and `instructions`, as `build_prompt` takes them.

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
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image", "base64": part.base64, "mime_type": part.mime_type}
        for part in build_prompt(question, map(as_context, documents), **options)
    ]
