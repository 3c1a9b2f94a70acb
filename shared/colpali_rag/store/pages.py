"""Write, load and score pages. Which of them are visible is for `documents` to say."""

import itertools
import logging
import time
from collections.abc import Iterator
from functools import partial

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import CODES, VISUAL, WORDS, Backend, Point, among, scan
from colpali_rag.store.backends.bm25 import query_words
from colpali_rag.store.checksums import exact_fingerprint, rounded_fingerprint, signed
from colpali_rag.store.filters import translate
from colpali_rag.store.inspection import inspect_page
from colpali_rag.store.payloads import PAGE_FIELDS, image_checksum, metadata_of, page_checksum, page_point, size_of
from colpali_rag.store.ranges import RangeIndexes
from colpali_rag.store.records import DocumentRecord, FoundPage, PageKey, Sparse, StoredPage
from colpali_rag.store.selection import ALL_PAGES, Selection, filter_of
from colpali_rag.types import Page, Where
from colpali_rag.util.vectors import Vectors

logger = logging.getLogger(__name__)

COMPACT_EVERY = 400_000  # Vectors written between compactions: about a segment's worth, so that none takes long.
_MEND = "Run `colpali-rag repair`."
_RECOUNT_SECONDS = 30
_VECTORS_AT_ONCE = 4  # Few, so that searches get their turn.


class Pages:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._counted_at = 0.0
        self._rough_count = 0
        self._rounded = False
        self.unreckoned = 0  # Pages written since upkeep last looked.
        self.ranges = RangeIndexes(backend)

    # Writing

    def create(self, dim: int, bits: int) -> None:
        """Called before each write."""
        self._backend.create_pages(dim, bits)
        self._rounded = bits < 16

    def write(self, pages: list[tuple[DocumentRecord, StoredPage]]) -> list[str]:
        """Store pages of versions that have begun, and return their keys.

        Images go first and fingerprints last: with one, a page is whole.
        """
        points = [page_point(record, page) for record, page in pages]
        self.ranges.cover(points)
        images = [(str(record.version), page.number, page.jpeg) for record, page in pages if page.jpeg]
        self._backend.put_images(images)
        if self._rounded:
            self._backend.upsert("pages", points)
            stored = self.vectors([point.id for point in points])
            self._backend.amend([Point(key, {"fingerprint": rounded_fingerprint(rows)}) for key, rows in stored])
        else:
            for point, (_, page) in zip(points, pages, strict=True):
                point.payload["fingerprint"] = exact_fingerprint(page.vectors)
            self._backend.upsert("pages", points)
        self._rough_count += len(points)
        self.unreckoned += len(points)
        return [point.id for point in points]

    def set_codes(self, codes: dict[str, Sparse], generation: int) -> None:
        points = [Point(key, {"generation": generation}, sparse={CODES: signed(each)}) for key, each in codes.items()]
        self._backend.amend(points)

    def delete(self, versions: list[str]) -> None:
        self._backend.delete("pages", among("version", versions))
        self._backend.delete_images(versions)

    # Counting and listing

    def select(self, where: Where | None) -> Selection:
        """The pages that pass a user's filter. A filter that makes no sense is refused."""
        return Selection(translate(where, self.ranges.has))

    def count(self, selection: Selection = ALL_PAGES) -> int:
        return self._backend.count("pages", filter_of(selection))

    def rough_count(self) -> int:
        """About how many pages there are, hidden ones included. Zero is exact."""
        if not self._rough_count or time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._rough_count = self.count()
            self._counted_at = time.monotonic()
        return self._rough_count

    def keys(self, selection: Selection) -> Iterator[PageKey]:
        for point in scan(self._backend, "pages", filter_of(selection), ["number", "version", "fingerprint"]):
            if point.payload.get("fingerprint") is not None:  # Or a kill cut its writing short.
                yield PageKey(point.id, point.payload["version"], point.payload["number"])

    def keys_as_written(self, selection: Selection) -> list[str]:
        points = scan(self._backend, "pages", filter_of(selection), ["written"])
        return [key for _, key in sorted((point.payload.get("written", 0), point.id) for point in points)]

    def sample(self, count: int) -> list[str]:
        # Keys are hashes, so the first ones are a fair sample.
        return [point.id for point in itertools.islice(scan(self._backend, "pages", None, False), count)]

    # Loading. A page that has been removed meanwhile is left out.

    def get(self, keys: list[str]) -> list[FoundPage]:
        return [self._found(point) for point in self._backend.retrieve("pages", keys, PAGE_FIELDS)]

    def all(self, selection: Selection) -> list[FoundPage]:
        return [self._found(point) for point in scan(self._backend, "pages", filter_of(selection), PAGE_FIELDS)]

    def vectors(self, keys: list[str]) -> Iterator[tuple[str, Vectors]]:
        for start in range(0, len(keys), _VECTORS_AT_ONCE):
            for point in self._backend.retrieve("pages", keys[start : start + _VECTORS_AT_ONCE], False, [VISUAL]):
                if point.vectors is not None:
                    yield point.id, point.vectors

    def load(self, key: str) -> StoredPage | None:
        """None if it is damaged too, so that damage is never copied."""
        found = inspect_page(self._backend, key)
        return found.page if found and found.is_intact else None

    # Scoring, best first. MaxSim is the sum over the query's vectors.

    def best_by_maxsim(self, query: Vectors, selection: Selection, limit: int) -> list[FoundPage]:
        points = self._backend.nearest(VISUAL, query, filter_of(selection), limit, PAGE_FIELDS)
        return [self._found(point) for point in points]

    def best_by_words(self, text: str, selection: Selection, limit: int) -> list[FoundPage]:
        words = query_words(text)
        if not words.indices:
            return []
        points = self._backend.nearest(WORDS, words, filter_of(selection), limit, PAGE_FIELDS)
        return [self._found(point) for point in points]

    def maxsim_scores(self, query: Vectors, selection: Selection, limit: int) -> dict[str, float]:
        points = self._backend.nearest(VISUAL, query, filter_of(selection), limit, False)
        return {point.id: point.score for point in points}

    def code_scores(self, codes: Sparse, selection: Selection, limit: int) -> dict[str, float]:
        points = self._backend.nearest(CODES, codes, filter_of(selection), limit, False)
        return {point.id: point.score for point in points}

    def _found(self, point: Point) -> FoundPage:
        payload = point.payload
        if payload.get("checksum") != page_checksum(payload):
            logger.warning("The text or metadata of a page of %s is damaged. %s", payload.get("source"), _MEND)
        try:
            page = Page(
                payload["source"],
                payload["number"],
                label=payload["label"],
                text=payload["text"],
                metadata=metadata_of(payload),
                loader=partial(self._image, point) if payload["has_image"] else None,
            )
            return FoundPage(point.id, payload["version"], page, size_of(payload), payload.get("pixels"), point.score)
        except (KeyError, TypeError, ValueError):
            raise StoreError(f"A page of {payload.get('source', 'the index')} is damaged. {_MEND}") from None

    def _image(self, point: Point) -> bytes:
        payload = point.payload
        subject = f"The image of {payload['source']}, page {payload['number']},"
        data = self._backend.get_image(payload["version"], payload["number"])
        if data is None:
            raise NotFoundError(
                f"{subject} is gone. If the document was replaced or deleted after this page was found, search "
                f"again. If not, the index is damaged. {_MEND}"
            )
        if image_checksum(data) != payload.get("image"):
            raise StoreError(f"{subject} is damaged. {_MEND}")
        return data
