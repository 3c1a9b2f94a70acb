"""A feed is one document on its way in: a file, pages given by the caller, or ready vectors."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from colpali_rag.errors import InputError, ReadError
from colpali_rag.quantization.pooling import pool
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.nodes import to_page
from colpali_rag.reading.render import Job, Recipe, Rendered, Renderer, finish
from colpali_rag.reading.sources import File, fingerprint
from colpali_rag.store.catalog import StoredPage
from colpali_rag.util.images import as_seen, from_bytes
from colpali_rag.util.metadata import Metadata, check_metadata
from colpali_rag.util.text import storable_text
from colpali_rag.util.vectors import Vectors, as_vectors


@dataclass
class Feed:
    source: str
    metadata: Metadata | None = None  # None keeps what is stored.
    page_metadata: dict[int, Metadata] = field(default_factory=dict)
    stamp: str | None = None
    root: str | None = None
    weight: int = 1  # Its share of the progress bar.
    needs_model = True

    def open(self, cleanup: ExitStack) -> str:
        """Return a digest of the content."""
        raise NotImplementedError

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        """Return the page numbers, and any warnings."""
        raise NotImplementedError

    def fetch(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | StoredPage | str:
        """Return a page to encode, a finished page, or why this page is left out."""
        raise NotImplementedError


@dataclass(kw_only=True)
class FileFeed(Feed):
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
        count, warnings = self._if_unchanged(lambda: renderer.inspect(self._job))
        return list(range(1, count + 1)), warnings

    def fetch(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | str:
        page: Rendered | str = self._if_unchanged(lambda: renderer.render(self._job, number, recipe))
        return page

    def _if_unchanged(self, read: Callable[[], Any]) -> Any:
        # After every page, so that no page is ever stored under the digest of other content.
        try:
            return read()
        finally:
            if self._fingerprint() != self._seen:
                raise ReadError("The file changed while it was being read. Add it again once it is complete.")

    def _fingerprint(self) -> str | None:
        try:
            return fingerprint(os.stat(self._job.path))
        except OSError:
            return None


@dataclass
class PagesFeed(Feed):
    """Pages wait on disk, since a document's version is known only after its last page."""

    pages: dict[int, tuple[Path, str, str, str]] = field(default_factory=dict)

    def open(self, cleanup: ExitStack) -> str:
        return _digest([[number, *details[1:]] for number, details in sorted(self.pages.items())])

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return sorted(self.pages), []

    def fetch(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered:
        path, text, label, _ = self.pages[number]
        return finish(from_bytes(path.read_bytes()), text, label, [], recipe)


def spool_pages(pages: Iterable[Any], cleanup: ExitStack) -> list[Feed]:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="colpali-rag-")))
    feeds: dict[str, PagesFeed] = {}
    for at, page in enumerate(map(to_page, pages)):
        feed = feeds.setdefault(page.source, PagesFeed(storable_text(page.source)))
        if page.number in feed.pages:
            raise InputError(f"{page.id} was given twice. Pass whole pages, before any text splitter.")
        if not page.has_image:
            raise InputError(f"{page.id} has no image to encode. Use add_vectors for pages without one.")
        image, path = as_seen(page.image()), folder / str(at)
        image.save(path, "PNG", compress_level=1)
        feed.pages[page.number] = path, page.text, page.label, hashlib.sha256(image.tobytes()).hexdigest()
        feed.page_metadata[page.number] = check_metadata(page.metadata)
    for feed in feeds.values():
        first, *others = feed.page_metadata.values()
        common = {key: value for key, value in first.items() if all(o.get(key, ...) == value for o in others)}
        feed.metadata = common if first or any(others) else None
        own = {n: {k: v for k, v in each.items() if k not in common} for n, each in feed.page_metadata.items()}
        feed.page_metadata = {number: each for number, each in own.items() if each}
    return list(feeds.values())


@dataclass(kw_only=True)
class ReadyFeed(Feed):
    """Pages that already have their vectors."""

    content: str
    numbers: list[int]
    load: Callable[[int], StoredPage]
    needs_model = False

    def open(self, cleanup: ExitStack) -> str:
        return self.content

    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        return self.numbers, []

    def fetch(self, number: int, renderer: Renderer, recipe: Recipe) -> StoredPage:
        return self.load(number)


def vectors_feed(
    source: str,
    vectors: Iterable[Any],
    texts: Sequence[str | None] | None,
    images: Sequence[Image.Image | bytes | None] | None,
    pooling: int,
    image_size: int | None,
) -> ReadyFeed:
    """Check everything first, so that a bad page writes nothing."""
    if not isinstance(source, str) or not source.strip():
        raise InputError(f"source must be a name such as 'report.pdf', not {source!r}.")
    arrays: list[Vectors] = [as_vectors(each, f"Page {at} of {source}") for at, each in enumerate(vectors, 1)]
    if len({array.shape[1] for array in arrays}) != 1:
        raise InputError(f"{source} needs one or more pages, all with vectors of one dimension.")
    for name, given in (("texts", texts), ("images", images)):
        if given is not None and (isinstance(given, str | bytes) or len(given) != len(arrays)):
            raise InputError(f"{name} must be a list with one item for each of the {len(arrays)} pages.")
    if not all(isinstance(text, str | None) for text in texts or ()):
        raise InputError("texts must be strings.")
    pages, digest = [], hashlib.sha256()
    for at, array in enumerate(arrays):
        page = StoredPage(at + 1, array, text=storable_text(texts[at] or "") if texts else "")
        if images and images[at] is not None:
            made = finish(_picture(images[at]), "", "", [], Recipe(0, image_size))
            page.jpeg, page.size = made.jpeg, made.size
        digest.update(json.dumps([array.shape, page.text, len(page.jpeg or b"")]).encode() + (page.jpeg or b""))
        digest.update(array.tobytes())
        pages.append(page)
    return ReadyFeed(
        storable_text(source),
        content=digest.hexdigest(),
        numbers=[page.number for page in pages],
        load=lambda number: replace(pages[number - 1], vectors=pool(arrays[number - 1], pooling)),
    )


def _picture(image: Any) -> Image.Image:
    try:
        return as_seen(image if isinstance(image, Image.Image) else Image.open(io.BytesIO(image)))
    except (OSError, TypeError) as error:
        raise InputError(f"images must be PIL images or the bytes of image files: {error}") from None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def version_of(feed: Feed, content: str, metadata: Metadata) -> str:
    """The same inputs give the same version, which is how a second run finds the first one's pages."""
    return _digest([feed.source, content, metadata, feed.page_metadata])[:32]
