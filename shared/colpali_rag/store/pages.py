"""Write, load and score pages. Which of them are visible is for `documents` to say."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

from colpali_rag.errors import NotFoundError
from colpali_rag.store.backends.base import CODES, VISUAL, WORDS, Backend, Point, among, scan
from colpali_rag.store.backends.bm25 import query_words
from colpali_rag.store.filters import is_range_field, translate
from colpali_rag.store.payloads import PAGE_FIELDS, page_point, size_of
from colpali_rag.store.records import DocumentRecord, FoundPage, PageKey, Sparse, StoredPage
from colpali_rag.store.selection import ALL_PAGES, Selection, filter_of
from colpali_rag.types import Page, Where
from colpali_rag.util.vectors import Vectors

_RECOUNT_SECONDS = 30
_VECTORS_AT_ONCE = 4  # Few, so that searches get their turn.


class Pages:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._range_fields: set[str] = set()
        self._counted_at = 0.0
        self._rough_count = 0

    # Writing

    def create(self, dim: int, eight_bit: bool) -> None:
        self._backend.create_pages(dim, eight_bit)

    def write(self, pages: list[tuple[DocumentRecord, StoredPage]]) -> None:
        """Store pages of versions that have begun. Images go first, so that a stored page is whole."""
        points = [page_point(record, page) for record, page in pages]
        for name in {name for point in points for name in point.payload}:
            if is_range_field(name) and not self._has_range_field(name):
                self._backend.index_numbers(name)
        images = [(str(record.version), page.number, page.jpeg) for record, page in pages if page.jpeg]
        self._backend.put_images(images)
        self._backend.upsert("pages", points)
        self._rough_count += len(points)

    def set_codes(self, codes: dict[str, Sparse], generation: int) -> None:
        self._backend.set_codes(codes, generation)

    def delete(self, versions: list[str]) -> None:
        self._backend.delete("pages", among("version", versions))
        self._backend.delete_images(versions)

    # Counting and listing

    def select(self, where: Where | None) -> Selection:
        """The pages that pass a user's filter. A filter that makes no sense is refused."""
        return Selection(translate(where, self._has_range_field))

    def count(self, selection: Selection = ALL_PAGES) -> int:
        return self._backend.count("pages", filter_of(selection))

    def rough_count(self) -> int:
        """About how many pages there are, hidden ones included. Zero is exact."""
        if not self._rough_count or time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._rough_count = self.count()
            self._counted_at = time.monotonic()
        return self._rough_count

    def keys(self, selection: Selection) -> Iterator[PageKey]:
        for point in scan(self._backend, "pages", filter_of(selection), ["number", "version"]):
            yield PageKey(point.id, point.payload["version"], point.payload["number"])

    def keys_as_written(self, selection: Selection) -> list[str]:
        points = scan(self._backend, "pages", filter_of(selection), ["written"])
        return [key for _, key in sorted((point.payload["written"], point.id) for point in points)]

    def sample(self, count: int) -> list[str]:
        # Keys are hashes, so the first ones are a fair sample.
        return [point.id for point in itertools.islice(scan(self._backend, "pages", None, False), count)]

    # Loading. A page that has been removed meanwhile is left out.

    def get(self, keys: list[str]) -> list[FoundPage]:
        return [self._found(point) for point in self._backend.retrieve("pages", keys, PAGE_FIELDS, False)]

    def all(self, selection: Selection) -> list[FoundPage]:
        return [self._found(point) for point in scan(self._backend, "pages", filter_of(selection), PAGE_FIELDS)]

    def vectors(self, keys: list[str]) -> Iterator[tuple[str, Vectors]]:
        for start in range(0, len(keys), _VECTORS_AT_ONCE):
            for point in self._backend.retrieve("pages", keys[start : start + _VECTORS_AT_ONCE], False, True):
                if point.vectors is not None:
                    yield point.id, point.vectors

    def load(self, key: str) -> StoredPage | None:
        points = self._backend.retrieve("pages", [key], PAGE_FIELDS, True)
        if not points or points[0].vectors is None:
            return None
        payload = points[0].payload
        jpeg = None
        if payload["has_image"]:
            jpeg = self._backend.get_image(payload["version"], payload["number"])
            if not jpeg:
                return None
        return StoredPage(
            payload["number"],
            points[0].vectors,
            label=payload["label"],
            text=payload["text"],
            jpeg=jpeg,
            size=size_of(payload),
            metadata=payload["metadata"],
        )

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
        loader = partial(self._image, payload["source"], payload["version"], payload["number"])
        page = Page(
            payload["source"],
            payload["number"],
            label=payload["label"],
            text=payload["text"],
            metadata=payload["metadata"],
            loader=loader if payload["has_image"] else None,
        )
        return FoundPage(point.id, payload["version"], page, size_of(payload), point.score)

    def _image(self, source: str, version: str, number: int) -> bytes:
        data = self._backend.get_image(version, number)
        if not data:
            raise NotFoundError(
                f"The image of {source}, page {number}, is gone: the document was replaced or deleted "
                "after this page was found. Search again."
            )
        return data

    def _has_range_field(self, name: str) -> bool:
        if name not in self._range_fields and self._backend.is_indexed(name):
            self._range_fields.add(name)
        return name in self._range_fields
