"""A file on its way into an index."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from colpali_rag.errors import NotFoundError, ReadError, StoreError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.convert import converted
from colpali_rag.reading.reader import digest_of_file, fingerprint_of_file, open_file, unchanged
from colpali_rag.reading.render import Job, Recipe, Rendered, Renderer
from colpali_rag.reading.sources import File
from colpali_rag.store.originals import CONVERTED, FILE, Original
from colpali_rag.store.selection import ALL_PAGES
from colpali_rag.store.store import Store
from colpali_rag.util.strings import check_source

_CONVERTS_OTHERWISE = (
    "The index has this file as it was once converted, and keeps those pages. It converts differently now. For the "
    "new pages, delete each document that was made of it, and add it again."
)


@dataclass(kw_only=True)
class FileInput(DocumentInput):
    """A PDF, picture or Office file, which is refused if it changes while it is read."""

    file: File
    limits: Limits
    password: str | None = field(repr=False)

    def __post_init__(self) -> None:
        check_source(self.source)
        self._converts_otherwise = False

    def prepare(self, store: Store) -> None:
        self._store = store

    def open(self, cleanup: ExitStack) -> str:
        self._cleanup = cleanup
        self._path, self._kind = cleanup.enter_context(self.file.on_disk(self.limits))
        self._job = Job(self._path, self._kind, self.limits, self.password)
        self._seen = fingerprint_of_file(self._path)
        if self.file.path and self.stamp != self._seen:
            self.stamp = None
        self._content = digest_of_file(self._path)
        # With a root, the record shows already that its content is a file's digest.
        if self.root is None:
            self.file_digest = self._content
        return self._content

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        parts = {FILE: partial(open_file, self._path)}
        fresh = None
        with unchanged(self._path, self._seen):
            if self._kind == "office":
                pdf = self._kept_pdf()
                if pdf is None:
                    fresh = self._cleanup.enter_context(converted(self._path, self.source, self.limits))
                    pdf = fresh.path
                self._job = Job(pdf, "pdf", self.limits)
                parts[CONVERTED] = partial(open_file, pdf)
            survey = renderer.inspect(self._job)
            size = os.path.getsize(self._path)

        if fresh:
            # Pages of one content are shared, so those of two conversions must never meet.
            if stored := self._pages_if_stored_otherwise(renderer, survey.pages):
                self._converts_otherwise = True
                return list(range(1, stored + 1)), [_CONVERTS_OTHERWISE]
            survey.warnings.extend(fresh.warnings)
        if not survey.is_locked:
            self.original = Original(self._kind, parts, size, self._content)
        return list(range(1, survey.pages + 1)), survey.warnings

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | str:
        if self._converts_otherwise:
            raise ReadError(_CONVERTS_OTHERWISE)
        with unchanged(self._path, self._seen):
            return renderer.render(self._job, number, recipe)

    def _kept_pdf(self) -> str | None:
        """A copy of what this content was converted to before, as for a renamed file or new metadata."""
        with (
            suppress(NotFoundError, StoreError),
            self._store.originals.open(self._content, CONVERTED, self.source) as kept,
        ):
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-"))
            with open(os.path.join(folder, "kept.pdf"), "wb") as copy:
                shutil.copyfileobj(kept, copy)
            return copy.name
        return None

    def _pages_if_stored_otherwise(self, renderer: Renderer, count: int) -> int:
        """How many pages a stored document of this content has, if they are not the ones just made. Otherwise 0."""
        keys = list(self._store.pages.keys(ALL_PAGES.with_content(self._content)))
        records = self._store.documents.get_many({key.source for key in keys}).values()
        record = next((each for each in records if each.version and each.content == self._content), None)
        if record is None:
            return 0
        if record.pages != count:
            return record.pages

        for stored in filter(None, (self._store.pages.load(key.key) for key in keys if key.version == record.version)):
            page = renderer.render(self._job, stored.number, Recipe(None))
            if isinstance(page, str) or page.text != stored.text:
                return record.pages
        return 0
