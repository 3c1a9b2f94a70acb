"""The documents of one index, as input for another."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, NamedTuple

from PIL import Image

from colpali_rag.errors import NotFoundError, ReadError, StoreError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.quantization.pooling import pool
from colpali_rag.reading.render import Recipe, Renderer
from colpali_rag.store.models import DocumentRecord, StoredPage
from colpali_rag.store.originals import Original, parts_of
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.util.images import from_bytes, shrink, to_jpeg
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.vectors import NO_VECTORS, narrow


class Reuse(NamedTuple):
    """What turns the old index's vectors into the new one's."""

    dim: int | None
    pooling: int


@dataclass(kw_only=True)
class StoredInput(DocumentInput):
    """A document of an open index, read as input for another index or for a new version of itself."""

    store: Store
    record: DocumentRecord
    reuse: Reuse | None
    image_size: int | None
    needs_model = False
    trouble = "It is damaged in the old index, or was changed meanwhile. Run `verify` there, and reindex again."

    def open(self, cleanup: ExitStack) -> str:
        return str(self.record.content)

    def version(self, content: str, metadata: Metadata) -> str:
        return str(self.record.shown_version)

    def prepare(self, store: Store) -> None:
        try:
            self._pages = self.store.pages.all(ALL_PAGES.of_versions([str(self.record.version)]))
        except StoreError:
            raise ReadError(self.trouble) from None
        if any(found.revision != self.record.revision for found in self._pages):
            raise ReadError(self.trouble)
        self.page_metadata = {found.page.number: found.page.metadata for found in self._pages}

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        if len(self._pages) != self.record.pages:
            raise ReadError(self.trouble)
        self._keys = {found.page.number: found.key for found in self._pages}
        drawn = self.store.pages.drawn(str(self.record.version))
        warnings = []
        if drawn:
            parts = {part: partial(self._open_part, drawn.content, part) for part in parts_of(drawn.kind)}
            with parts[parts_of(drawn.kind)[0]]() as file:
                self.original = Original(drawn.kind, parts, file.seek(0, io.SEEK_END))
        elif self.reuse is None:
            if not all(found.page.has_image or found.is_pending for found in self._pages):
                raise ReadError("The old index has neither its original nor its images. Add its file to the new one.")
            warnings.append("It has no original, so its stored images were embedded, and scores may differ a little.")
        return sorted(self._keys), warnings

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> StoredPage:
        page = self.store.pages.load(self._keys[number])
        if page is None:
            raise ReadError(self.trouble)
        if self.reuse is None:
            page = replace(page, vectors=NO_VECTORS, draft=None if page.drawn else page.draft or page.jpeg)
        elif not page.is_pending:
            page = replace(page, vectors=pool(narrow(page.vectors, self.reuse.dim), self.reuse.pooling))
        return replace(page, jpeg=self._fitted(page.jpeg))

    def _fitted(self, jpeg: bytes | None) -> bytes | None:
        if not jpeg or not self.image_size:
            return None
        fits = max(Image.open(io.BytesIO(jpeg)).size) <= self.image_size
        return jpeg if fits else to_jpeg(shrink(from_bytes(jpeg), self.image_size))

    @contextmanager
    def _open_part(self, content: str, part: str) -> Iterator[IO[bytes]]:
        with ExitStack() as cleanup:
            try:
                file = cleanup.enter_context(self.store.originals.open(content, part, self.source))
            except (NotFoundError, StoreError):
                raise ReadError(self.trouble) from None
            yield file
