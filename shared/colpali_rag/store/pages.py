"""Write, load and score pages. Which of them are visible is for `documents` to say."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Protocol

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.backends.base import CODES, VISUAL, WORDS, Backend, Fields, Point, scan
from colpali_rag.store.backends.conditions import Among
from colpali_rag.store.bm25 import query_words
from colpali_rag.store.filters import translate
from colpali_rag.store.integrity.checksums import exact_fingerprint, rounded_fingerprint, signed
from colpali_rag.store.integrity.inspection import inspect_page
from colpali_rag.store.models import DocumentRecord, OriginalRef, PageKey, RetrievedPage, StoredPage
from colpali_rag.store.originals import Originals, is_hash
from colpali_rag.store.payloads import (
    NO_FINGERPRINT,
    OCR_FIELDS,
    PAGE_FIELDS,
    drawn_of,
    image_checksum,
    is_pending,
    metadata_of,
    page_checksum,
    page_key,
    page_point,
    relabelled_point,
    size_of,
    text_of,
    transcribed_point,
    transcript_of,
)
from colpali_rag.store.ranges import RangeIndexes
from colpali_rag.store.selection import ALL_PAGES, PENDING, Selection, condition_of
from colpali_rag.types import Drawing, Page, Transcript, Where
from colpali_rag.types.page import ImageWithWords
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.vectors import Sparse, Vectors

logger = logging.getLogger(__name__)

_KEY_FIELDS = ["number", "version", "source", "content", "fingerprint", "generation", "revision"]
_MEND = "Run `colpali-rag repair`."
_RECOUNT_SECONDS = 30
_FEW = 256
# Few are read at once, so that searches get their turn.
_VECTORS_AT_ONCE = 4


class DrawsPages(Protocol):
    """What the store needs in order to show a page from its original."""

    def drawing(self, drawn: OriginalRef, number: int, subject: str, written: float | None) -> Drawing: ...


class Pages:
    """The table of pages, in the product's own types."""

    def __init__(self, backend: Backend, originals: Originals) -> None:
        self._backend = backend
        self._table = backend.pages
        self._blobs = backend.blobs
        self._originals = originals
        # The store cannot draw, so whoever opens it sets this.
        self.painter: DrawsPages | None = None
        self._counted_at = 0.0
        self._rough_count = 0
        self._rounded = False
        # This many pages have been written since training last looked.
        self.written_since_check = 0
        self.relabelled_since_compaction = 0
        self.ranges = RangeIndexes(backend)

    # Writing

    def create(self, dim: int | None, bits: int) -> None:
        """Called before each write. `dim` is None until a page has vectors."""
        self._table.create(dim, bits)
        self._rounded = bits < 16

    def write(self, pages: list[tuple[DocumentRecord, StoredPage]]) -> list[str]:
        """Store pages of versions that have begun, and return their keys. Images and drafts go first."""
        images = [(str(record.version), page.number, page.jpeg) for record, page in pages if page.jpeg]
        self._blobs.put_images(images)
        for record, page in pages:
            if page.draft:
                self._originals.put_draft(str(record.version), page.number, page.draft)
        self._rough_count += len(pages)
        return self.put_points(pages)

    def put_points(self, pages: list[tuple[DocumentRecord, StoredPage]]) -> list[str]:
        """All of these pages but their images. With a fingerprint, a page is whole."""
        points = [page_point(record, page) for record, page in pages]
        self.ranges.cover(points)
        generations = {}
        for point, (_, page) in zip(points, pages, strict=True):
            if page.is_pending:
                point.payload["fingerprint"] = NO_FINGERPRINT
            elif self._rounded:
                # It counts as pending until its vectors have been read back.
                generations[point.id] = page.generation
                point.payload["generation"] = PENDING
            else:
                point.payload["fingerprint"] = exact_fingerprint(page.vectors)

        self._table.upsert(points)
        # Another writer may have dropped a new index as unused meanwhile.
        self.ranges.cover(points)
        if generations:
            self._table.amend(
                [
                    Point(key, {"fingerprint": rounded_fingerprint(rows), "generation": generations[key]})
                    for key, rows in self.vectors(list(generations))
                ]
            )
        self.written_since_check += sum(not page.is_pending for _, page in pages)
        return [point.id for point in points]

    def set_codes(self, codes: dict[str, Sparse], generation: int) -> None:
        points = [Point(key, {"generation": generation}, sparse={CODES: signed(each)}) for key, each in codes.items()]
        self._table.amend(points)

    def set_transcript(self, key: str, transcript: Transcript) -> None:
        """On a server, another client may relabel the page meanwhile, so its tags are looked at again."""
        while found := self._table.retrieve([key], True):
            changed = transcribed_point(found[0], transcript)
            if all(found[0].payload.get(name) == value for name, value in changed.payload.items()):
                return
            self._table.amend([changed])

    def sound_metadata(self, version: str) -> dict[int, Metadata]:
        """The metadata of each of a version's pages whose text and metadata are not damaged, by number."""
        return {point.payload["number"]: metadata_of(point.payload) for point in self._sound(version)}

    def relabel(self, record: DocumentRecord) -> None:
        """Give a document's pages the changes that its record has. Their vectors stay where they are."""
        points = []
        for old in self._sound(str(record.version)):
            metadata = record.metadata
            if record.changed_keys is not None:
                metadata = metadata_of(old.payload) | {key: record.metadata[key] for key in record.changed_keys}
            points.append(relabelled_point(old, metadata, record.revision))

        # In a folder, one call is one step for every reader.
        self.ranges.cover(points)
        self._table.amend(points)
        self.ranges.cover(points)
        self.relabelled_since_compaction += len(points)

    def _sound(self, version: str) -> Iterator[Point]:
        """A damaged page is left out, so that it never gets a fresh checksum."""
        points = scan(self._table, Among("version", [version]), True)
        return (point for point in points if point.payload.get("checksum") == page_checksum(point.payload))

    def delete(self, versions: list[str]) -> None:
        for version in versions:
            its_pages = Among("version", [version])
            first, _ = self._table.scroll(its_pages, ["content"], 1, None)
            content = first[0].payload.get("content") if first else None
            with self._originals.releasing(content, version) if is_hash(content) else nullcontext():
                self._table.delete(its_pages)
            self._originals.drop_drafts(version)
        self._blobs.delete_images(versions)

    # Counting and listing

    def select(self, where: Where | None) -> Selection:
        """The pages that pass a user's filter. A filter that makes no sense is refused."""
        return Selection(translate(where, self.ranges.has))

    def count(self, selection: Selection = ALL_PAGES) -> int:
        return self._table.count(condition_of(selection))

    def rough_count(self) -> int:
        """About how many pages there are, hidden ones included. Zero is exact."""
        if not self._rough_count or time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._rough_count = self.count()
            self._counted_at = time.monotonic()
        return self._rough_count

    def keys(self, selection: Selection) -> Iterator[PageKey]:
        for point in scan(self._table, condition_of(selection), _KEY_FIELDS):
            # A page has no fingerprint if a kill cut its writing short.
            if point.payload.get("fingerprint") is not None:
                yield _key_of(point)

    def owners(self, selection: Selection) -> dict[str, str]:
        """The source of each version, as callers see it, that has such a page."""
        payloads = (
            point.payload for point in scan(self._table, condition_of(selection), ["version", "revision", "source"])
        )
        return {each.get("revision") or each["version"]: each["source"] for each in payloads}

    def are_few(self, selection: Selection) -> bool:
        """Whether reading them all is quick. Unlike a count, this costs the same in an index of any size."""
        return self._table.scroll(condition_of(selection), False, _FEW, None)[1] is None

    def first(self, selection: Selection, limit: int) -> list[PageKey]:
        points, _ = self._table.scroll(condition_of(selection), _KEY_FIELDS, limit, None)
        return [_key_of(point) for point in points]

    def drawn(self, version: str) -> OriginalRef | None:
        """How a version's pages are drawn, if they are."""
        points = scan(self._table, Among("version", [version]), ["content", "drawn"])
        return next(filter(None, (drawn_of(point.payload) for point in points)), None)

    def keys_as_written(self, selection: Selection) -> list[str]:
        points = scan(self._table, condition_of(selection), ["written"])
        return [key for _, key in sorted((point.payload.get("written", 0), point.id) for point in points)]

    def sample(self, count: int) -> list[str]:
        # Keys are hashes, so the first ones are a fair sample.
        return [
            point.id for point in itertools.islice(scan(self._table, condition_of(ALL_PAGES.embedded()), False), count)
        ]

    # Loading. A page that has been removed meanwhile is left out.

    def get(self, keys: list[str]) -> list[RetrievedPage]:
        return [self._found(point) for point in self._table.retrieve(keys, PAGE_FIELDS)]

    def all(self, selection: Selection) -> list[RetrievedPage]:
        return [self._found(point) for point in scan(self._table, condition_of(selection), PAGE_FIELDS)]

    def around(self, found: RetrievedPage, reach: int, selection: Selection) -> list[RetrievedPage]:
        """The other pages of its document that are at most `reach` away, in order."""
        number = found.page.number
        numbers = range(max(number - reach, 1), number + reach + 1)
        keys = [page_key(found.version, each) for each in numbers if each != number]
        return sorted(self.all(selection.only(keys)), key=lambda each: each.page.number)

    def vectors(self, keys: list[str]) -> Iterator[tuple[str, Vectors]]:
        for start in range(0, len(keys), _VECTORS_AT_ONCE):
            for point in self._table.retrieve(keys[start : start + _VECTORS_AT_ONCE], False, [VISUAL]):
                if point.vectors is not None:
                    yield point.id, point.vectors

    def transcript(self, content: str, number: int) -> Transcript | None:
        """What OCR has read on this page, in any document that has this content."""
        points = scan(self._table, condition_of(ALL_PAGES.with_content(content).numbered(number)), OCR_FIELDS)
        return next(filter(None, (transcript_of(point.payload) for point in points)), None)

    def load(self, key: str) -> StoredPage | None:
        """None if it is damaged too, so that damage is never copied."""
        found = inspect_page(self._backend, key)
        return found.page if found and found.is_intact else None

    # Scoring, best first. MaxSim is the sum over the query's vectors.

    def best_by_maxsim(self, query: Vectors, selection: Selection, limit: int) -> list[RetrievedPage]:
        points = self._table.best_by_maxsim(query, condition_of(selection), limit, PAGE_FIELDS)
        return [self._found(point) for point in points]

    def best_by_words(self, text: str, selection: Selection, limit: int) -> list[RetrievedPage]:
        words = query_words(text)
        if not words.indices:
            return []
        points = self._best_by_sparse(WORDS, words, selection, limit, PAGE_FIELDS)
        return [self._found(point) for point in points]

    def texts_sharing_a_word(self, phrase: str, selection: Selection) -> Iterator[tuple[str, str]]:
        """The key and text of each such page. A phrase of stop words alone may be on any."""
        words = query_words(phrase)
        fields = ["text", *OCR_FIELDS]
        points: Iterable[Point] = scan(self._table, condition_of(selection), fields)
        if words.indices:
            limit = self.count(selection)
            keys = list(self._scores_by_sparse(WORDS, words, selection, limit)) if limit else []
            batches = (keys[start : start + _FEW] for start in range(0, len(keys), _FEW))
            points = (point for batch in batches for point in self._table.retrieve(batch, fields))
        return ((point.id, text_of(point.payload)) for point in points)

    def maxsim_scores(self, query: Vectors, selection: Selection, limit: int) -> dict[str, float]:
        points = self._table.best_by_maxsim(query, condition_of(selection), limit, False)
        return {point.id: point.score for point in points}

    def code_scores(self, codes: Sparse, selection: Selection, limit: int) -> dict[str, float]:
        return self._scores_by_sparse(CODES, codes, selection, limit)

    def _scores_by_sparse(self, name: str, query: Sparse, selection: Selection, limit: int) -> dict[str, float]:
        return {point.id: point.score for point in self._best_by_sparse(name, query, selection, limit, False)}

    def _best_by_sparse(
        self, name: str, query: Sparse, selection: Selection, limit: int, fields: Fields
    ) -> list[Point]:
        """Ask as often as it takes, where the back end returns fewer at once."""
        best: list[Point] = []
        while True:
            wanted = min(limit - len(best), self._backend.limits.max_results)
            rest = selection.without(point.id for point in best)
            found = self._table.best_by_sparse(name, query, condition_of(rest), wanted, fields)
            best += found
            if len(found) < wanted or len(best) >= limit:
                return best

    def _found(self, point: Point) -> RetrievedPage:
        payload = point.payload
        if payload.get("checksum") != page_checksum(payload):
            logger.warning("The text or metadata of a page of %s is damaged. %s", payload.get("source"), _MEND)
        try:
            transcript = transcript_of(payload) or Transcript()
            page = Page(
                payload["source"],
                payload["number"],
                label=payload["label"],
                text=transcript.with_own(payload["text"]),
                metadata=metadata_of(payload),
                loader=self._loader(point, transcript),
                text_source="ocr" if transcript.text else None,
            )
            return RetrievedPage(
                point.id,
                payload["version"],
                page,
                size_of(payload),
                payload.get("pixels"),
                point.score,
                is_pending(payload),
                payload.get("revision"),
                payload["text"],
            )
        except (KeyError, TypeError, ValueError):
            raise StoreError(f"A page of {payload.get('source', 'the index')} is damaged. {_MEND}") from None

    def _loader(self, point: Point, transcript: Transcript) -> Callable[[], bytes] | None:
        payload = point.payload
        stored = partial(self._image, point) if payload["has_image"] else None
        drawn = drawn_of(payload)
        if drawn is None or self.painter is None:
            return ImageWithWords(stored, transcript.layout) if stored and transcript.text else stored
        drawing = self.painter.drawing(drawn, payload["number"], payload["source"], payload.get("written"))
        if transcript.text:
            drawing = replace(drawing, layout=transcript.layout)
        return replace(drawing, jpeg=stored) if stored else drawing

    def _image(self, point: Point) -> bytes:
        payload = point.payload
        subject = f"The image of {payload['source']}, page {payload['number']},"
        data = self._blobs.get_image(payload["version"], payload["number"])
        if data is None:
            raise NotFoundError(
                f"{subject} is gone. If the document was replaced or deleted after this page was found, search "
                f"again. If not, the index is damaged. {_MEND}"
            )
        if image_checksum(data) != payload.get("image"):
            raise StoreError(f"{subject} is damaged. {_MEND}")
        return data


def _key_of(point: Point) -> PageKey:
    payload = point.payload
    return PageKey(
        point.id,
        payload["version"],
        payload["number"],
        payload["source"],
        payload["content"],
        is_pending(payload),
        payload.get("revision"),
    )
