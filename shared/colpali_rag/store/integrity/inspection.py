"""Read one stored page against its checksums."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from colpali_rag.store.backends.base import ALL_VECTORS, CODES, WORDS, Backend, Point, UnreadableError, range_fields
from colpali_rag.store.integrity.checksums import fits, is_signed, sparse_checksum
from colpali_rag.store.models import DocumentRecord, StoredPage
from colpali_rag.store.originals import read_draft
from colpali_rag.store.payloads import (
    NO_FINGERPRINT,
    drawn_of,
    image_checksum,
    is_pending,
    is_unread_scan,
    metadata_of,
    page_checksum,
    page_key,
    page_point,
    size_of,
    transcript_of,
)
from colpali_rag.util.vectors import NO_VECTORS, Sparse, Vectors, unit


class Fault(StrEnum):
    """The part of a page that is damaged, as a report names it."""

    UNREADABLE = "stored form"
    TEXT = "text or metadata"
    VECTORS = "vectors"
    IMAGE = "image"
    ORIGINAL = "original file"
    # These are its codes, word weights and filter fields, which all follow from the rest.
    LOOKUP = "search entries"


@dataclass(frozen=True)
class Inspection:
    """What reading one page against its checksums found.

    `page` and `owner` are None where the text is damaged. A damaged image is left out of `page`.
    """

    key: str
    faults: frozenset[Fault]
    page: StoredPage | None = None
    # This is what the page itself says of its document.
    owner: DocumentRecord | None = None
    range_fields: frozenset[str] = frozenset()

    @property
    def is_intact(self) -> bool:
        return self.faults <= {Fault.LOOKUP}


def inspect_page(backend: Backend, key: str) -> Inspection | None:
    """None if there is no such page."""
    try:
        points = backend.pages.retrieve([key], True, ALL_VECTORS)
    except UnreadableError:
        return Inspection(key, frozenset([Fault.UNREADABLE]))

    if not points:
        return None
    point = points[0]
    payload = point.payload
    if payload.get("checksum") != page_checksum(payload) or key != page_key(payload["version"], payload["number"]):
        return Inspection(key, frozenset([Fault.TEXT]))

    faults = set()
    draft = None
    if is_pending(payload) and payload.get("fingerprint") in (None, NO_FINGERPRINT):
        # A kill may have cut their writing short.
        point.vectors = None
        if not payload["drawn"]:
            draft = read_draft(backend.blobs, payload["version"], payload["number"])
            if draft is None:
                faults.add(Fault.VECTORS)
    elif point.vectors is None or not fits(payload.get("fingerprint"), point.vectors):
        faults.add(Fault.VECTORS)

    jpeg = backend.blobs.get_image(payload["version"], payload["number"]) if payload["has_image"] else None
    if payload["has_image"] and (not jpeg or image_checksum(jpeg) != payload["image"]):
        faults.add(Fault.IMAGE)
        jpeg = None

    owner, page = read_page(point, jpeg)
    page = replace(page, draft=draft)
    # A lost image is a fault of its own, and does not change which tags the page should have.
    as_written = replace(page, jpeg=b"") if Fault.IMAGE in faults else page
    if not _can_be_found(point, page_point(owner, as_written)):
        faults.add(Fault.LOOKUP)
    return Inspection(key, frozenset(faults), page, owner, frozenset(range_fields(payload)))


def read_page(point: Point, jpeg: bytes | None) -> tuple[DocumentRecord, StoredPage]:
    payload = point.payload
    owner = DocumentRecord(
        payload["source"],
        payload["version"],
        content=payload["content"],
        pages=payload.get("pages", 0),
        revision=payload.get("revision"),
    )
    page = StoredPage(
        payload["number"],
        NO_VECTORS if point.vectors is None else _as_written(point.vectors),
        label=payload["label"],
        text=payload["text"],
        jpeg=jpeg,
        size=size_of(payload),
        metadata=metadata_of(payload),
        pixels=payload.get("pixels"),
        drawn=drawn_of(payload),
        ocr=transcript_of(payload),
    )
    return owner, page


def _as_written(vectors: Vectors) -> Vectors:
    """4-bit storage gives each vector back a little longer or shorter, which would add up with every copy."""
    is_off = np.abs(np.linalg.norm(vectors, axis=1) - 1).max() > 0.005
    return unit(vectors) if is_off else vectors


def _can_be_found(stored: Point, expected: Point) -> bool:
    nothing = Sparse([], [])
    words, own_words = (point.sparse.get(WORDS, nothing) for point in (stored, expected))
    # A kill may come between the word weights of a scan and its transcript. It is then read again.
    is_half_read = is_unread_scan(stored.payload) and set(words.indices) >= set(own_words.indices)
    if sparse_checksum(words) != sparse_checksum(own_words) and not is_half_read:
        return False
    generation = stored.payload.get("generation")
    if not isinstance(generation, int) or (generation < 0) != (stored.vectors is None):
        return False
    if generation > 0 and not is_signed(stored.sparse.get(CODES, nothing)):
        return False

    for name in range_fields(expected.payload):
        try:
            np.testing.assert_allclose(stored.payload[name], expected.payload[name], rtol=1e-12)
        except (AssertionError, KeyError, TypeError):
            return False
    return bool(stored.payload.get("tags") == expected.payload["tags"])
