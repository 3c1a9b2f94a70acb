"""Documents on top of a back end that has no transactions.

A document's pages carry its version, and are written while its record hides that version. One write of
the record then shows the new version and hides the old, whose pages are removed last.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from colpali_rag.errors import InputError, NotFoundError, StoreError
from colpali_rag.store.backends.base import CODES, WORDS, Backend, Filter, Point, Sparse, among, none_of
from colpali_rag.store.backends.bm25 import page_words
from colpali_rag.store.filters import filter_fields, translate
from colpali_rag.store.records import DocumentRecord, Records, point_id, scan
from colpali_rag.types import Page, Where
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import file_name_of, split_page_id
from colpali_rag.util.text import storable_text
from colpali_rag.util.vectors import Vectors

PAGE_FIELDS = ["source", "number", "label", "text", "metadata", "version", "has_image", "size"]
_FLUSH_SECONDS = 5
_RECOUNT_SECONDS = 30


@dataclass
class StoredPage:
    """All that is kept of a page, apart from what can be derived."""

    number: int
    vectors: Vectors
    label: str = ""
    text: str = ""
    jpeg: bytes | None = None
    size: tuple[int, int] | None = None  # Of the image that the model was given.
    metadata: Metadata = field(default_factory=dict)


class Catalog:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.records = Records(backend)
        self.settings_lock = threading.RLock()
        self.upkeep_lock = threading.Lock()
        self._writers: set[str] = set()
        self._writer_left = threading.Condition()
        self._range_fields: set[str] = set()
        self._flushed = time.monotonic()
        self._size = 0.0, 0

    # Writing

    def acquire(self, source: str, wait: bool = True) -> bool:
        """Become this process's one writer of a source."""
        with self._writer_left:
            if not self._writer_left.wait_for(lambda: source not in self._writers, None if wait else 0):
                return False
            self._writers.add(source)
            return True

    def release(self, source: str) -> None:
        with self._writer_left:
            self._writers.discard(source)
            self._writer_left.notify_all()

    @contextmanager
    def writing(self, source: str) -> Iterator[None]:
        self.acquire(source)
        try:
            yield
        finally:
            self.release(source)

    def begin(self, new: DocumentRecord) -> None:
        old = self.records.document(new.source) or DocumentRecord(new.source, root=new.root)
        if old.version == new.version:  # It is being repaired, and stays hidden until it is whole.
            old = replace(old, version=None)
        hidden = sorted({*old.hidden, str(new.version)})
        self.records.put_document(replace(old, hidden=hidden, state="writing"))

    def write(self, pages: list[tuple[DocumentRecord, StoredPage, Sparse | None]], generation: int) -> None:
        """Store pages of versions that have begun. Images go first, so that a stored page is whole."""
        points = []
        for record, page, codes in pages:
            label = page.label or str(page.number)
            described = Page(record.source, page.number, label, metadata={**record.metadata, **page.metadata})
            fields = filter_fields(described.all_metadata())
            for name in fields.keys() - {"tags"}:
                if not self._has_range_field(name):
                    self.backend.index_numbers(name)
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
                "generation": generation,
                "written": time.time(),  # Only a hint at which pages share a segment.
                **fields,
            }
            sparse = {name: v for name, v in ((WORDS, page_words(page.text)), (CODES, codes)) if v and v[0]}
            points.append(Point(point_id(record.version, page.number), payload, page.vectors, sparse))
        self.backend.put_images([(str(r.version), page.number, page.jpeg) for r, page, _ in pages if page.jpeg])
        self.backend.upsert("pages", points)
        self._size = self._size[0], self._size[1] + len(points)

    def commit(self, new: DocumentRecord) -> bool:
        """Show the new version. Returns whether an old one is left for `clean`."""
        old = self.records.document(new.source)
        if old is None or new.version not in (*old.hidden, old.version) or not self.is_whole(new):
            raise StoreError(f"Another writer changed {new.source} while it was being added. Add it again.")
        hidden = sorted({*old.hidden, old.version or ""} - {"", str(new.version)})
        self.records.put_document(replace(new, hidden=hidden, state="cleaning" if hidden else "settled"))
        return bool(hidden)

    def is_whole(self, record: DocumentRecord) -> bool:
        return self.backend.count("pages", among("version", [str(record.version)])) == record.pages

    def clean(self, source: str) -> None:
        """Remove a source's hidden versions, unless one of them is a write that can be resumed."""
        record = self.records.document(source)
        if record is None or record.state != "cleaning":
            return
        if record.hidden:
            self.backend.delete("pages", among("version", record.hidden))
            self.backend.delete_images(record.hidden)
        if record.version is None:
            self.records.drop_document(source)
        else:
            self.records.put_document(replace(record, hidden=[], state="settled"))

    def remove(self, source: str) -> None:
        with self.writing(source):
            if record := self.records.document(source):
                hidden = sorted({*record.hidden, record.version or ""} - {""})
                self.records.put_document(DocumentRecord(source, None, hidden, "cleaning", root=record.root))
                self.clean(source)

    def flush(self, force: bool = False) -> None:
        """Guard against power loss; the write-ahead log alone survives a killed process."""
        if force or time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.backend.flush()
            self._flushed = time.monotonic()

    # Reading

    def filter(self, where: Where | None) -> Filter | None:
        return translate(where, self._has_range_field)

    def hidden_versions(self) -> dict[str, str]:
        """Each hidden version, with its source."""
        return {version: record.source for record in self.records.unsettled() for version in record.hidden}

    def count(self) -> int:
        while True:
            hidden = self.hidden_versions()
            total = self.backend.count("pages", none_of(among("version", list(hidden))) if hidden else None)
            if hidden == self.hidden_versions():
                return total

    def stored_pages(self) -> int:
        """Roughly how many pages there are, hidden ones included. Zero is exact."""
        counted_at, pages = self._size
        if not pages or time.monotonic() - counted_at > _RECOUNT_SECONDS:
            self._size = time.monotonic(), self.backend.count("pages", None)
        return self._size[1]

    def pages_of(self, source: str) -> list[Page]:
        while True:
            version = str(self.resolve(source).version)
            points = list(scan(self.backend, "pages", among("version", [version]), PAGE_FIELDS))
            if self.resolve(source).version == version:
                return sorted((self.page(point.payload) for point in points), key=lambda page: page.number)

    def resolve(self, typed: str, unfinished: bool = False) -> DocumentRecord:
        """Find a document by its source, its path from here, or the end of its source."""
        name = storable_text(typed)
        for source in (name, os.path.abspath(name)):
            if (record := self.records.document(source)) and (record.version or unfinished):
                return record
        matches = [
            record
            for record in self.records.all_documents(among("file_name", [file_name_of(name)]))
            if (record.version or unfinished) and record.source.replace(os.sep, "/").endswith(f"/{name}")
        ]
        if len(matches) > 1:
            sources = ", ".join(sorted(record.source for record in matches))
            raise InputError(f"{name!r} is ambiguous. Give one of: {sources}")
        if not matches:
            raise NotFoundError(f"{name!r} is not in the index. `documents()` and `info` list what is.")
        return matches[0]

    def find(self, page_id: str, vectors: bool = False) -> Point:
        source, number = split_page_id(page_id)
        while True:
            record = self.resolve(source)
            if found := self.backend.retrieve("pages", [point_id(record.version, number)], PAGE_FIELDS, vectors):
                return found[0]
            if self.resolve(source).version == record.version:
                raise NotFoundError(f"{record.source} has no page {number}; {record.pages} are indexed.")

    def pages_with(self, key: str, value: str) -> Iterator[Point]:
        """The number and version of each page that has this `content` or `version`."""
        return scan(self.backend, "pages", among(key, [value]), ["number", "version"])

    def load(self, point: str) -> StoredPage | None:
        """A whole page, or None if it has been removed."""
        for found in self.backend.retrieve("pages", [point], PAGE_FIELDS, True):
            data = found.payload
            jpeg = self.backend.get_image(data["version"], data["number"]) if data["has_image"] else None
            if found.vectors is not None and bool(jpeg) == data["has_image"]:
                size = tuple(data["size"]) if data["size"] else None
                return StoredPage(
                    data["number"], found.vectors, data["label"], data["text"], jpeg, size, data["metadata"]
                )
        return None

    def page(self, payload: dict[str, Any]) -> Page:
        source, number, version = payload["source"], payload["number"], payload["version"]

        def load() -> bytes:
            if not (data := self.backend.get_image(version, number)):
                raise NotFoundError(
                    f"The image of {source}, page {number}, is gone: the document was replaced or deleted "
                    "after this page was found. Search again."
                )
            return data

        loader = load if payload["has_image"] else None
        return Page(source, number, payload["label"], payload["text"], payload["metadata"], loader)

    def _has_range_field(self, name: str) -> bool:
        if name not in self._range_fields and self.backend.is_indexed(name):
            self._range_fields.add(name)
        return name in self._range_fields
