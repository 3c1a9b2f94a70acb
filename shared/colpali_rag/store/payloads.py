"""Pages and records as the points that a back end holds, and back again.

Users' values are stored as JSON text, which comes back to the letter and so can have a checksum. Format 1
stored them as objects, which are read too.
"""

import json
import logging
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from colpali_rag.store.backends.base import CODES, WORDS, Point, point_id
from colpali_rag.store.backends.bm25 import page_words
from colpali_rag.store.checksums import checksum, signed
from colpali_rag.store.filters import filter_fields
from colpali_rag.store.records import DocumentRecord, StoredPage
from colpali_rag.types import Page
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import lookup_name

logger = logging.getLogger(__name__)

Payload = dict[str, Any]

_CHECKED = ["source", "number", "label", "text", "metadata", "version", "content", "pages", "has_image", "image"]
_CHECKED += ["size", "pixels"]
PAGE_FIELDS = [*_CHECKED, "checksum"]


# Pages


def page_key(version: str | None, number: int) -> str:
    return point_id(version, number)


def page_point(record: DocumentRecord, page: StoredPage) -> Point:
    """All but the fingerprint of its vectors, which depends on how they are stored."""
    label = page.label or str(page.number)
    described = Page(record.source, page.number, label, metadata={**record.metadata, **page.metadata})
    payload = {
        "source": record.source,
        "number": page.number,
        "label": label,
        "text": page.text,
        "metadata": json.dumps(described.metadata),
        "version": record.version,
        "content": record.content,
        "pages": record.pages,  # With the fields above, enough to make a lost record again.
        "has_image": page.jpeg is not None,
        "image": image_checksum(page.jpeg),
        "size": list(page.size) if page.size else None,
        "pixels": page.pixels,
        "generation": page.generation,
        "written": time.time(),  # Only a hint at which pages share a segment.
        **filter_fields(described.all_metadata()),
    }
    payload["checksum"] = page_checksum(payload)
    sparse = {}
    words = page_words(page.text)
    if words.indices:
        sparse[WORDS] = words
    if page.codes:
        sparse[CODES] = signed(page.codes)
    return Point(page_key(record.version, page.number), payload, page.vectors, sparse)


def page_checksum(payload: Payload) -> int:
    return checksum(*(payload.get(name) for name in _CHECKED))


def image_checksum(jpeg: bytes | None) -> int | None:
    return zlib.crc32(jpeg) if jpeg else None


def metadata_of(payload: Payload) -> Metadata:
    stored = payload["metadata"]
    return dict(json.loads(stored) if isinstance(stored, str) else stored)


def size_of(payload: Payload) -> tuple[int, int] | None:
    return tuple(payload["size"]) if payload.get("size") else None


# Records


def record_point(key: str, kind: str, value: Payload, **indexed: str) -> Point:
    text = json.dumps(value)
    return Point(key, {"kind": kind, **indexed, "value": text, "checksum": checksum(key, text)})


def value_of(point: Point) -> Payload | None:
    """None if the record is damaged."""
    stored = point.payload.get("value")
    if isinstance(stored, dict):
        return stored
    if isinstance(stored, str) and point.payload.get("checksum") == checksum(point.id, stored):
        return dict(json.loads(stored))
    logger.warning("A record of the index is damaged, and was passed over. Run `colpali-rag verify`.")
    return None


def document_key(source: str) -> str:
    return point_id("document", source)


def document_point(record: DocumentRecord) -> Point:
    indexed = {"state": record.state, "file_name": lookup_name(record.source)}
    return record_point(document_key(record.source), "document", asdict(record), **indexed)


def documents_of(points: Iterable[Point]) -> Iterator[DocumentRecord]:
    for point in points:
        value = value_of(point)
        if value:
            yield DocumentRecord(**value)
