"""A page's metadata as a framework's node or document carries it."""

from collections.abc import Mapping
from typing import Any

from colpali_rag.types import Page
from colpali_rag.util.metadata import FILE_KEY, OCR_KEY, Metadata


def flat_metadata(page: Page, score: float | None = None, extra: Mapping[str, Any] | None = None) -> Metadata:
    metadata = {**(extra or {}), **page.all_metadata()}
    metadata.pop(FILE_KEY, None)  # `extra` may be that of another edition's page.
    if page.file_digest:
        metadata[FILE_KEY] = page.file_digest
    if page.text_source == "ocr":
        metadata[OCR_KEY] = True
    if score is not None:
        metadata["score"] = score
    return metadata
