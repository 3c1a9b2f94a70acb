"""A document on its way in: a file or ready vectors. Page images are in `page_inputs`."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError, NotFoundError, ReadError, StoreError
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.convert import converted, layout_warnings
from colpali_rag.reading.reader import digest_of_file
from colpali_rag.reading.render import Job, Recipe, Rendered, Renderer, finish
from colpali_rag.reading.sources import File, fingerprint
from colpali_rag.store.originals import CONVERTED, FILE, Original, Originals
from colpali_rag.store.records import Settings, StoredPage
from colpali_rag.store.store import Store
from colpali_rag.util.images import as_seen, check_image, opening
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.strings import check_source, shown, storable_text
from colpali_rag.util.vectors import as_vectors, narrow


@dataclass
class DocumentInput(ABC):
    source: str
    metadata: Metadata | None = None  # None keeps what is stored.
    page_metadata: dict[int, Metadata] = field(default_factory=dict)
    stamp: str | None = None
    root: str | None = None
    weight: int = 1  # Its share of the progress bar.
    file_digest: str | None = None  # Of the file that its pages come from, where that is known.
    original: Original | None = None  # Known once it has been inspected.
    needs_model = True

    def prepare(self, store: Store) -> None:  # noqa: B027
        """Look at what is stored. It is called first, while no other writer can change the source."""

    def pixels_of(self, number: int) -> str | None:
        """A digest of the page's image, if it was given as one."""
        return None

    @abstractmethod
    def open(self, cleanup: ExitStack) -> str:
        """Return a digest of the content."""

    @abstractmethod
    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        """Return the page numbers, and any warnings."""

    @abstractmethod
    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | StoredPage | str:
        """Return a page to encode, a finished page, or why this page is left out."""

    def version(self, content: str, metadata: Metadata) -> str:
        """The same inputs give the same version, which is how a second run finds the first one's pages."""
        return digest([self.source, content, metadata, self.page_metadata])[:32]


@dataclass(kw_only=True)
class FileInput(DocumentInput):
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
        self._seen = self._fingerprint()
        if self.file.path and self.stamp != self._seen:
            self.stamp = None
        self._content = digest_of_file(self._path)
        if self.root is None:  # With a root, the record shows already that its content is a file's digest.
            self.file_digest = self._content
        return self._content

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        parts = {FILE: partial(_open_file, self._path)}
        with self._unchanged():
            if self._kind == "office":
                pdf = self._kept_pdf() or self._cleanup.enter_context(converted(self._path, self.source, self.limits))
                self._job = Job(pdf, "pdf", self.limits)
                parts[CONVERTED] = partial(_open_file, pdf)
            survey = renderer.inspect(self._job)
            if self._kind == "office":
                survey.warnings.extend(layout_warnings(self._path, self.source, survey.pages))
            size = os.path.getsize(self._path)
        if not survey.is_locked:
            self.original = Original(self._kind, parts, size, self._content)
        return list(range(1, survey.pages + 1)), survey.warnings

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | str:
        with self._unchanged():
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

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        # After every page, so that no page is ever stored under the digest of other content.
        try:
            yield
        finally:
            if self._fingerprint() != self._seen:
                raise ReadError("The file changed while it was being read. Add it again once it is complete.")

    def _fingerprint(self) -> str | None:
        try:
            return fingerprint(os.stat(self._path))
        except OSError:
            return None


def _open_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise ReadError(f"It cannot be read: {error.strerror}.") from None


@dataclass(kw_only=True)
class VectorsInput(DocumentInput):
    """Pages that already have their vectors."""

    content: str
    numbers: list[int]
    load: Callable[[int], StoredPage]
    needs_model = False

    def open(self, cleanup: ExitStack) -> str:
        return self.content

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return self.numbers, []

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> StoredPage:
        return self.load(number)


def vectors_input(
    source: str,
    vectors: Iterable[ArrayLike],
    texts: Sequence[str | None] | None,
    images: Sequence[Image.Image | bytes | None] | None,
    settings: Settings,
) -> VectorsInput:
    """Check everything first, so that a bad page writes nothing."""
    if not isinstance(source, str) or not source.strip():
        raise InputError(f"source must be a name such as 'report.pdf', not {shown(source)}.")
    source = check_source(source)
    arrays = [as_vectors(each, f"Page {at} of {source}") for at, each in enumerate(vectors, 1)]
    if len({array.shape[1] for array in arrays}) != 1:
        raise InputError(f"{source} needs one or more pages, all with vectors of one dimension.")
    arrays = [narrow(array, settings.cut) for array in arrays]
    settings.check_dim(arrays[0].shape[1], "These vectors have")
    for name, given in (("texts", texts), ("images", images)):
        if given is not None and (isinstance(given, str | bytes) or len(given) != len(arrays)):
            raise InputError(f"{name} must be a list with one item for each of the {len(arrays)} pages.")
    if not all(isinstance(text, str | None) for text in texts or ()):
        raise InputError("texts must be strings.")
    pages = []
    content = hashlib.sha256()
    for at, array in enumerate(arrays):
        page = StoredPage(at + 1, array, text=storable_text(texts[at] or "") if texts else "")
        image = images[at] if images else None
        if image is not None:
            rendered = finish(
                _picture(image, f"The image of page {at + 1}"), "", "", [], Recipe(0, settings.image_size)
            )
            page = replace(page, jpeg=rendered.jpeg, size=rendered.size)
        jpeg = page.jpeg or b""
        content.update(json.dumps([array.shape, page.text, len(jpeg)]).encode() + jpeg)
        content.update(array.tobytes())
        pages.append(page)

    def load(number: int) -> StoredPage:
        page = pages[number - 1]
        return replace(page, vectors=pool(page.vectors, COMPRESSIONS[settings.compression].pooling))

    numbers = [page.number for page in pages]
    return VectorsInput(source, content=content.hexdigest(), numbers=numbers, load=load)


def _picture(image: Image.Image | bytes, what: str) -> Image.Image:
    try:
        with opening(what):
            opened = image if isinstance(image, Image.Image) else Image.open(io.BytesIO(image))
    except (OSError, TypeError) as error:
        raise InputError(f"images must be PIL images or the bytes of image files: {error}") from None
    return as_seen(check_image(opened, what))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
