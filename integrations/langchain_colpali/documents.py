"""Pages as LangChain documents and message content."""

from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.documents import Document

from colpali_rag import Page, TextPart, build_prompt
from colpali_rag.adapters import JPEG, as_context, flat_metadata, image_base64, page_text


def to_document(page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None) -> Document:
    metadata = flat_metadata(page, score, extra)
    if image := image_base64(page):
        metadata |= {"image_base64": image, "image_mime_type": JPEG}
    return Document(id=page.id, page_content=page_text(page, unique=True), metadata=metadata)


def documents_to_content(
    documents: Iterable[Document | Page | str], question: str | None = None, **options: Any
) -> list[str | dict[str, Any]]:
    """Content for a `HumanMessage`: each image after its label. Options are those of `build_prompt`."""
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, TextPart)
        else {"type": "image", "base64": part.base64, "mime_type": part.mime_type}
        for part in build_prompt(question, map(as_context, documents), **options)
    ]
