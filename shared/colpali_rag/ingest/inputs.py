"""A document on its way in: a file, page images given by the caller, or ready vectors."""

import hashlib
import io
import json
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError, ReadError
from colpali_rag.quantization.pooling import COMPRESSIONS, pool
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.nodes import Node, to_page
from colpali_rag.reading.render import Job, Recipe, Rendered, Renderer, finish
from colpali_rag.reading.sources import File, fingerprint
from colpali_rag.store.records import Settings, StoredPage
from colpali_rag.store.store import Store
from colpali_rag.types import Page
from colpali_rag.util.images import as_seen, from_bytes
from colpali_rag.util.metadata import Metadata, check_metadata
from colpali_rag.util.text import storable_text
from colpali_rag.util.vectors import as_vectors


@dataclass
class DocumentInput(ABC):
    source: str
    metadata: Metadata | None = None  # None keeps what is stored.
    page_metadata: dict[int, Metadata] = field(default_factory=dict)
    stamp: str | None = None
    root: str | None = None
    weight: int = 1  # Its share of the progress bar.
    file_digest: str | None = None  # Of the file that its pages come from, where that is known.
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

    def open(self, cleanup: ExitStack) -> str:
        path, kind = cleanup.enter_context(self.file.on_disk(self.limits))
        self._job = Job(path, kind, self.limits, self.password)
        self._seen = self._fingerprint()
        if self.file.path and self.stamp != self._seen:
            self.stamp = None
        try:
            with open(path, "rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise ReadError(f"It cannot be read: {error.strerror}.") from None

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        with self._unchanged():
            count, warnings = renderer.inspect(self._job)
        return list(range(1, count + 1)), warnings

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | str:
        with self._unchanged():
            return renderer.render(self._job, number, recipe)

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
            return fingerprint(os.stat(self._job.path))
        except OSError:
            return None


class _Spooled(NamedTuple):
    path: Path
    text: str
    label: str
    pixels: str  # A digest.


@dataclass
class PagesInput(DocumentInput):
    """Pages wait on disk, since a document's version is known only after its last page."""

    pages: dict[int, _Spooled] = field(default_factory=dict)

    def open(self, cleanup: ExitStack) -> str:
        return digest([[number, page.text, page.label, page.pixels] for number, page in sorted(self.pages.items())])

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return sorted(self.pages), []

    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered:
        page = self.pages[number]
        return finish(from_bytes(page.path.read_bytes()), page.text, page.label, [], recipe)

    def lift_shared_metadata(self) -> None:
        """What all the pages have in common becomes the document's."""
        each_page = self.page_metadata
        if any(each_page.values()):
            first, *others = each_page.values()
            self.metadata = {
                key: value for key, value in first.items() if all(other.get(key, ...) == value for other in others)
            }
        self.page_metadata = {}
        for number, metadata in each_page.items():
            own = {key: value for key, value in metadata.items() if key not in (self.metadata or {})}
            if own:
                self.page_metadata[number] = own


def spool_pages(pages: Iterable[Page | Node], cleanup: ExitStack) -> list[PagesInput]:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-")))
    documents: dict[str, PagesInput] = {}
    for at, page in enumerate(map(to_page, pages)):
        document = documents.setdefault(page.source, PagesInput(storable_text(page.source)))
        if page.number in document.pages:
            raise InputError(f"{page.id} was given twice. Pass whole pages, before any text splitter.")
        if not page.has_image:
            raise InputError(f"{page.id} has no image to encode. Use add_vectors for pages without one.")
        image = as_seen(page.image())
        path = folder / str(at)
        image.save(path, "PNG", compress_level=1)
        pixels = hashlib.sha256(image.tobytes()).hexdigest()
        document.pages[page.number] = _Spooled(path, page.text, page.label, pixels)
        document.page_metadata[page.number] = check_metadata(page.metadata)
    for document in documents.values():
        document.lift_shared_metadata()
    return list(documents.values())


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
        raise InputError(f"source must be a name such as 'report.pdf', not {source!r}.")
    arrays = [as_vectors(each, f"Page {at} of {source}") for at, each in enumerate(vectors, 1)]
    if len({array.shape[1] for array in arrays}) != 1:
        raise InputError(f"{source} needs one or more pages, all with vectors of one dimension.")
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
            rendered = finish(_picture(image), "", "", [], Recipe(0, settings.image_size))
            page = replace(page, jpeg=rendered.jpeg, size=rendered.size)
        jpeg = page.jpeg or b""
        content.update(json.dumps([array.shape, page.text, len(jpeg)]).encode() + jpeg)
        content.update(array.tobytes())
        pages.append(page)

    def load(number: int) -> StoredPage:
        page = pages[number - 1]
        return replace(page, vectors=pool(page.vectors, COMPRESSIONS[settings.compression].pooling))

    numbers = [page.number for page in pages]
    return VectorsInput(storable_text(source), content=content.hexdigest(), numbers=numbers, load=load)


def _picture(image: Image.Image | bytes) -> Image.Image:
    try:
        return as_seen(image if isinstance(image, Image.Image) else Image.open(io.BytesIO(image)))
    except (OSError, TypeError) as error:
        raise InputError(f"images must be PIL images or the bytes of image files: {error}") from None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
