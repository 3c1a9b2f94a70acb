"""Pages and documents as the points that a back end holds, and back again."""

import time
from dataclasses import asdict
from typing import Any

from colpali_rag.store.backends.base import CODES, WORDS, Point, point_id
from colpali_rag.store.backends.bm25 import page_words
from colpali_rag.store.filters import filter_fields
from colpali_rag.store.records import DocumentRecord, StoredPage
from colpali_rag.types import Page
from colpali_rag.util.names import file_name_of

PAGE_FIELDS = ["source", "number", "label", "text", "metadata", "version", "has_image", "size"]


def page_key(version: str | None, number: int) -> str:
    return point_id(version, number)


def document_key(source: str) -> str:
    return point_id("document", source)


def page_point(record: DocumentRecord, page: StoredPage) -> Point:
    label = page.label or str(page.number)
    described = Page(record.source, page.number, label, metadata={**record.metadata, **page.metadata})
    payload = {
        "source": record.source,
        "number": page.number,
        "label": label,
        "text": page.text,
        "metadata": described.metadata,
        "version": record.version,
        "content": record.content,
        "has_image": page.jpeg is not None,
        "size": list(page.size) if page.size else None,
        "generation": page.generation,
        "written": time.time(),  # Only a hint at which pages share a segment.
        **filter_fields(described.all_metadata()),
    }
    candidates = {WORDS: page_words(page.text), CODES: page.codes}
    sparse = {name: vector for name, vector in candidates.items() if vector and vector.indices}
    return Point(page_key(record.version, page.number), payload, page.vectors, sparse)


def size_of(payload: dict[str, Any]) -> tuple[int, int] | None:
    return tuple(payload["size"]) if payload["size"] else None


def document_point(record: DocumentRecord) -> Point:
    payload = {
        "kind": "document",
        "state": record.state,
        "file_name": file_name_of(record.source),
        "value": asdict(record),
    }
    return Point(document_key(record.source), payload)


def document_of(point: Point) -> DocumentRecord:
    return DocumentRecord(**point.payload["value"])
