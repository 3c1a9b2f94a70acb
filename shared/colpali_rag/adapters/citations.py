"""Citations for a framework's nodes, and as plain values for JSON and for people."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from colpali_rag.answer.checking.citations import check_citations
from colpali_rag.answer.passages import unique_contexts
from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.index import PageIndex
from colpali_rag.reading.nodes import Node, as_context
from colpali_rag.types import Answer, Citation, Page


def cite(text: str, nodes: Iterable[Node | Page | str], index: PageIndex | None) -> list[Citation]:
    """A node does not carry its page's original, so the boxes come from the index."""
    return check_citations(text, [_stored(as_context(node), index) for node in unique_contexts(nodes)])


def _stored(context: Page | str, index: PageIndex | None) -> Page | str:
    if index and isinstance(context, Page) and context.has_image:
        with suppress(InputError, NotFoundError):
            stored = index.get(context.id)
            if stored.id == context.id and stored.text == context.text:
                return stored
    return context


def flat_outcome(answer: Answer) -> dict[str, Any]:
    """All of an answer but its text and pages."""
    outcome = {key: value for key, value in answer.to_dict().items() if key not in ("text", "hits")}
    return outcome | {"citations": [flat_citation(citation) for citation in answer.citations]}


def flat_citation(citation: Citation) -> dict[str, Any]:
    """With its page's id in place of the page."""
    fields = {key: value for key, value in citation.to_dict().items() if key != "page"}
    return fields | {"page_id": citation.page.id if citation.page else None, "verdict": verdict(citation)}


def verdict(citation: Citation) -> str:
    if citation.status == "found":
        return "Its figures and quotations are printed on the cited pages."
    if citation.status == "missing":
        return (
            f"Not printed on the cited pages: {'; '.join(citation.missing)}. It may be worked out from them, or wrong."
        )
    if citation.status == "invalid":
        return "The model was shown no page with this number."
    if citation.page and not citation.page.text.strip():
        return "Not checked, since the page has no text."
    if citation.page and citation.page.text_source == "ocr":
        return "Not checked: the page is a scan, and OCR did not read all of the figures on it, or there are none."
    return "Not checked: it has no figure or quotation, or only another cited page prints them."
