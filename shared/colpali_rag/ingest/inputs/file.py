"""A file on its way into an index."""

import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.ingest.inputs.base import DocumentInput
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.convert import converted, layout_warnings
from colpali_rag.reading.reader import digest_of_file, fingerprint_of_file, open_file, unchanged
from colpali_rag.reading.render import Job, Recipe, Rendered, Renderer
from colpali_rag.reading.sources import File
from colpali_rag.store.originals import CONVERTED, FILE, Original, Originals
from colpali_rag.store.store import Store
from colpali_rag.util.strings import check_source


@dataclass(kw_only=True)
class FileInput(DocumentInput):
    """A PDF, picture or Office file, which is refused if it changes while it is read."""

    file: File
    limits: Limits
    password: str | None = field(repr=False)

    def __post_init__(self) -> None:
        check_source(self.source)
        self._originals: Originals | None = None

    def prepare(self, store: Store) -> None:
        self._originals = store.originals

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
        with unchanged(self._path, self._seen):
            if self._kind == "office":
                pdf = self._kept_pdf() or self._cleanup.enter_context(converted(self._path, self.source, self.limits))
                self._job = Job(pdf, "pdf", self.limits)
                parts[CONVERTED] = partial(open_file, pdf)
            survey = renderer.inspect(self._job)
            if self._kind == "office":
                survey.warnings.extend(layout_warnings(self._path, self.source, survey.pages))
            size = os.path.getsize(self._path)

        if not survey.is_locked:
            self.original = Original(self._kind, parts, size, self._content)
        return list(range(1, survey.pages + 1)), survey.warnings

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | str:
        with unchanged(self._path, self._seen):
            return renderer.render(self._job, number, recipe)

    def _kept_pdf(self) -> str | None:
        """A copy of what this content was converted to before, as for a renamed file or new metadata."""
        if self._originals:
            with (
                suppress(NotFoundError, StoreError),
                self._originals.open(self._content, CONVERTED, self.source) as kept,
            ):
                folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-"))
                with open(os.path.join(folder, "kept.pdf"), "wb") as copy:
                    shutil.copyfileobj(kept, copy)
                return copy.name
        return None
