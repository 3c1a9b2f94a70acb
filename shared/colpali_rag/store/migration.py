"""From an older format to today's, in place, from what is stored alone. A killed migration goes on where it stopped.

From format 1, each page gets its checksums, and its filter fields and word weights anew; its vectors and image are not
touched. A page that has a fingerprint is done. From formats 1 and 2, each scan is tagged as unread, and each record is
written again, for its new fields.
"""

import logging
from dataclasses import replace

import numpy as np

from colpali_rag.store.backends.base import ALL_VECTORS, CODES, WORDS, Backend, Point, UnreadableError, scan
from colpali_rag.store.catalog.documents import Documents
from colpali_rag.store.format import FORMAT_VERSION
from colpali_rag.store.integrity.checksums import exact_fingerprint, rounded_fingerprint, unsigned
from colpali_rag.store.integrity.inspection import read_page
from colpali_rag.store.pages import Pages
from colpali_rag.store.payloads import PAGE_FIELDS, is_unread_scan, page_checksum, page_point
from colpali_rag.store.selection import UNREAD_SCAN
from colpali_rag.util.vectors import Sparse

logger = logging.getLogger(__name__)

_BATCH = 8
_TAGGED_AT_ONCE = 256
_LOG_EVERY = 5000


def migrate(old_format: int, backend: Backend, pages: Pages, documents: Documents) -> None:
    logger.warning("Upgrading this index to format %d. Older releases cannot open it afterwards.", FORMAT_VERSION)
    if old_format == 1:
        _upgrade_pages(backend, pages, documents)
    _tag_scans(backend)

    for source in [record.source for record in documents.all()]:
        # Read it afresh, since on a server another process may have finished first.
        record = documents.get(source)
        if record:
            documents.put(record)
    backend.optimize()


def _upgrade_pages(backend: Backend, pages: Pages, documents: Documents) -> None:
    stored = scan(backend.pages, None, ["written", "fingerprint"])
    # Qdrant moves a page to update it. In the order of keys, every compaction would rewrite every segment.
    waiting = sorted(
        (point.payload.get("written", 0), point.id) for point in stored if "fingerprint" not in point.payload
    )
    keys = [key for _, key in waiting]
    page_counts = {record.version: record.pages for record in documents.all()}
    moved = 0
    for start in range(0, len(keys), _BATCH):
        old = _readable(backend, keys[start : start + _BATCH])
        new = [_upgraded(backend, point, page_counts) for point in old]
        pages.ranges.cover(new)
        backend.pages.amend(new)
        moved += sum(len(point.vectors) for point in old if point.vectors is not None)
        if moved >= backend.limits.compact_every:
            moved = 0
            backend.optimize()
        if start and start % _LOG_EVERY == 0:
            logger.info("%d of %d pages are upgraded.", start, len(keys))


def _tag_scans(backend: Backend) -> None:
    untagged = []
    for point in scan(backend.pages, None, [*PAGE_FIELDS, "tags"]):
        payload = point.payload
        is_sound = payload.get("checksum") == page_checksum(payload)
        if is_sound and is_unread_scan(payload) and UNREAD_SCAN not in payload.get("tags", []):
            untagged.append((payload.get("written", 0), point.id, [*payload.get("tags", []), UNREAD_SCAN]))

    untagged.sort()
    for start in range(0, len(untagged), _TAGGED_AT_ONCE):
        backend.pages.amend([Point(key, {"tags": tags}) for _, key, tags in untagged[start : start + _TAGGED_AT_ONCE]])
        backend.optimize()


def _readable(backend: Backend, keys: list[str]) -> list[Point]:
    """A page that is damaged already is left as it is, for `verify` to name."""
    try:
        points = backend.pages.retrieve(keys, True, ALL_VECTORS)
    except UnreadableError:
        return [point for key in keys for point in _readable(backend, [key])] if len(keys) > 1 else []
    return [point for point in points if point.vectors is not None and "source" in point.payload]


def _upgraded(backend: Backend, old: Point, page_counts: dict[str | None, int]) -> Point:
    payload = old.payload
    jpeg = None
    if payload["has_image"]:
        # A lost image stays known as lost.
        jpeg = backend.blobs.get_image(payload["version"], payload["number"]) or b""

    owner, page = read_page(old, jpeg)
    codes = unsigned(old.sparse.get(CODES, Sparse([], []))) if payload["generation"] else None
    owner = replace(owner, pages=page_counts.get(owner.version, 0))
    new = page_point(owner, replace(page, codes=codes, generation=payload["generation"]))
    if WORDS in old.sparse:
        new.sparse.setdefault(WORDS, Sparse([], []))

    stored = np.asarray(old.vectors)
    in_float16 = (stored.astype("<f2") == stored).all()
    fingerprint = exact_fingerprint(stored) if in_float16 else rounded_fingerprint(stored)
    return Point(new.id, {**new.payload, "fingerprint": fingerprint}, sparse=new.sparse)
