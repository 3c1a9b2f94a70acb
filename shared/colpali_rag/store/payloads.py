"""Pages and records as the points that a back end holds, and back again.

Users' values are stored as JSON text, which comes back to the letter and so can have a checksum. Format 1
stored them as objects, which are read too.
"""

import hashlib
import json
import logging
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from colpali_rag.store.backends.base import CODES, WORDS, Point, point_id, range_fields
from colpali_rag.store.bm25 import page_words
from colpali_rag.store.catalog.ordering import order_numbers
from colpali_rag.store.filters import filter_fields
from colpali_rag.store.integrity.checksums import checksum, signed
from colpali_rag.store.models import DocumentRecord, OriginalRef, StoredPage
from colpali_rag.store.selection import PENDING, PENDING_SCAN, UNREAD_SCAN
from colpali_rag.text.cleanup import lacks_text
from colpali_rag.types import Page, Transcript
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import folders_above, lookup_name, spelling
from colpali_rag.util.urls import is_url

logger = logging.getLogger(__name__)

Payload = dict[str, Any]

_CHECKED = ["source", "number", "label", "text", "metadata", "version", "content", "pages", "has_image", "image"]
_CHECKED += ["size", "pixels", "drawn"]
OCR_FIELDS = ["ocr", "ocr_checksum"]
PAGE_FIELDS = [*_CHECKED, *OCR_FIELDS, "checksum", "generation", "revision", "written"]
NO_FINGERPRINT = "pending"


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
        "revision": record.revision,
        "content": record.content,
        # With the fields above, this is enough to make a lost record again.
        "pages": record.pages,
        "has_image": page.jpeg is not None,
        "image": image_checksum(page.jpeg),
        "size": list(page.size) if page.size else None,
        "pixels": page.pixels,
        "drawn": [page.drawn.kind, page.drawn.edge] if page.drawn else None,
        "generation": pending_generation(page.text) if page.is_pending else page.generation,
        # This is only a hint at which pages share a segment.
        "written": time.time(),
        **(_ocr_fields(page.ocr) if page.ocr else {}),
    }
    payload |= _filter_fields(payload, described.metadata)
    payload["checksum"] = page_checksum(payload)
    sparse = {}
    words = page_words(text_of(payload))
    if words.indices:
        sparse[WORDS] = words
    if page.codes:
        sparse[CODES] = signed(page.codes)
    return Point(page_key(record.version, page.number), payload, None if page.is_pending else page.vectors, sparse)


def relabelled_point(old: Point, metadata: Metadata, revision: str | None) -> Point:
    """The fields of a stored page that change with its metadata. A range field that it no longer has is emptied."""
    changes: Payload = {name: [] for name in range_fields(old.payload)}
    changes |= {"metadata": json.dumps(metadata), "revision": revision, **_filter_fields(old.payload, metadata)}
    return Point(old.id, {**changes, "checksum": page_checksum(old.payload | changes)})


def transcribed_point(old: Point, transcript: Transcript) -> Point:
    """The fields and word weights of a stored page that change once OCR has read it."""
    changes = _ocr_fields(transcript)
    payload = old.payload | changes
    changes["tags"] = _filter_fields(payload, metadata_of(payload))["tags"]
    words = page_words(text_of(payload))
    return Point(old.id, changes, sparse={WORDS: words} if transcript.text else {})


def _ocr_fields(transcript: Transcript) -> Payload:
    """They have a checksum of their own, so that damage to them costs only another reading."""
    stored = transcript.to_json()
    return {"ocr": stored, "ocr_checksum": checksum(stored)}


def _filter_fields(payload: Payload, metadata: Metadata) -> Payload:
    described = Page(payload["source"], payload["number"], payload["label"], metadata=metadata)
    fields = filter_fields(described.all_metadata())
    if is_unread_scan(payload):
        fields["tags"].append(UNREAD_SCAN)
    return fields


def is_unread_scan(payload: Payload) -> bool:
    can_be_shown = payload["has_image"] or payload.get("drawn")
    return bool(can_be_shown) and lacks_text(payload["text"]) and transcript_of(payload) is None


def transcript_of(payload: Payload) -> Transcript | None:
    stored = payload.get("ocr")
    return Transcript.from_json(stored) if stored and payload.get("ocr_checksum") == checksum(stored) else None


def text_of(payload: Payload) -> str:
    """The page's text as callers see it."""
    transcript = transcript_of(payload)
    own: str = payload.get("text", "")
    return transcript.with_own(own) if transcript else own


def pending_generation(text: str) -> int:
    return PENDING_SCAN if lacks_text(text) else PENDING


def is_pending(payload: Payload) -> bool:
    return payload.get("generation") in (PENDING, PENDING_SCAN)


def drawn_of(payload: Payload) -> OriginalRef | None:
    return OriginalRef(payload["content"], *payload["drawn"]) if payload.get("drawn") else None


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


def record_point(key: str, kind: str, value: Payload, **indexed: str | list[str] | list[int]) -> Point:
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
    key = document_key(record.source)
    name = lookup_name(record.source)
    order = order_numbers(record.source)
    return record_point(
        key, "document", asdict(record), state=record.state, file_name=name, places=_places(record), order=order
    )


def folder_place(root: str, folder: str) -> str:
    """Of every document that has this root and lies anywhere below this folder."""
    return _place("folder", root, folder)


def source_place(source: str) -> str:
    """Of a document that has a root, however its source is spelled."""
    return _place("source", spelling(source))


def file_place(name: str, content: str | None = None) -> str:
    """Of a local file that has no root, whichever folder it is in."""
    return _place("file", lookup_name(name), content)


def _places(record: DocumentRecord) -> list[str]:
    """What `sync` looks a record up by."""
    if record.root is None:
        return []
    places = {folder_place(record.root, folder) for folder in folders_above(record.source)}
    if record.root:
        places.add(source_place(record.source))
    elif not is_url(record.source):
        places |= {file_place(record.source), file_place(record.source, record.content)}
    return sorted(places)


def _place(*parts: str | None) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


def documents_of(points: Iterable[Point]) -> Iterator[DocumentRecord]:
    for point in points:
        value = value_of(point)
        if value:
            yield DocumentRecord(**value)
