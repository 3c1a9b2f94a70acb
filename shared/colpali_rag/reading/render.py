"""Render pages in worker processes, so that a file that hangs or crashes its decoder fails alone."""

import math
import os
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageOps

from colpali_rag.errors import ReadError
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.util.images import shrink, to_jpeg
from colpali_rag.util.processes import Child, ChildFailedError
from colpali_rag.util.text import storable_text

if TYPE_CHECKING:
    from colpali_rag.reading.pdf import PdfFile
    from colpali_rag.reading.pictures import PictureFile

DEFAULT_IMAGE_SIZE = 1536
_LONG_ASPECT = 5
_MAX_ASPECT = 32  # Qwen's processor refuses far thinner images.
_REOPEN_EVERY = 100  # PDFium caches what it has parsed until the document closes.
_IDLE_WORKERS = 2


@dataclass(frozen=True)
class Job:
    """A file to render."""

    path: str
    kind: str
    limits: Limits
    password: str | None = field(default=None, repr=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Recipe:
    """What to make of each page: one rendering gives both the stored image and the model's input."""

    edge: int
    stored_size: int | None = None
    prepare: Callable[[Image.Image], Any] | None = None  # Must be picklable.


@dataclass(frozen=True)
class Rendered:
    picture: Any  # A PIL image, or what `Recipe.prepare` made of it.
    jpeg: bytes | None
    size: tuple[int, int]
    text: str
    label: str
    warnings: list[str]


def finish(image: Image.Image, text: str, label: str, warnings: list[str], recipe: Recipe) -> Rendered:
    aspect = max(image.size) / min(image.size)
    if aspect > _LONG_ASPECT:
        warnings = [
            *warnings,
            f"A page is {aspect:.0f} times as long as it is wide, so it was shrunk to a narrow strip that "
            "may be illegible. Split it into ordinary pages.",
        ]
    if aspect > _MAX_ASPECT:
        least = math.ceil(max(image.size) / _MAX_ASPECT)
        extra = (0, 0, max(least - image.width, 0), max(least - image.height, 0))
        image = ImageOps.expand(image, extra, fill="white")
    jpeg = to_jpeg(shrink(image, recipe.stored_size)) if recipe.stored_size else None
    picture = recipe.prepare(image) if recipe.prepare else image
    return Rendered(picture, jpeg, image.size, storable_text(text), storable_text(label), warnings)


class Worker:
    """The child's side. It keeps one file open between calls."""

    def __init__(self) -> None:
        # PDFium, libtiff and Pillow print advice that is not for users. What matters comes back in the replies.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        self._file: PdfFile | PictureFile | None = None
        self._token = ""
        self._uses = 0

    def inspect(self, job: Job) -> tuple[int, list[str]]:
        file = self._open(job)
        if file.count > job.limits.max_pages:
            raise ReadError(past_limit(f"It has {file.count:,} pages", "max_pages", job.limits.max_pages))
        return file.count, file.warnings()

    def render(self, job: Job, number: int, recipe: Recipe) -> Rendered | str:
        """Return the page, or why it alone was left out."""
        file = self._open(job)
        try:
            return finish(*file.page(number, recipe.edge), recipe)
        except ReadError as error:
            if job.kind != "pdf":
                raise
            return str(error)

    def release(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _open(self, job: Job) -> "PdfFile | PictureFile":
        # Imported here so that PDFium never loads in the parent.
        from colpali_rag.reading.pdf import PdfFile
        from colpali_rag.reading.pictures import PictureFile

        self._uses += 1
        if self._file is None or self._token != job.token or self._uses > _REOPEN_EVERY:
            self.release()
            is_pdf = job.kind == "pdf"
            self._file = PdfFile(job.path, job.password) if is_pdf else PictureFile(job.path, job.kind, job.limits)
            self._token = job.token
            self._uses = 0
        return self._file


_spare: list[Child] = []
_spare_lock = threading.Lock()


class Renderer:
    """The parent's side. Each thread that calls it at the same time gets a worker of its own."""

    def __init__(self) -> None:
        self._idle: list[Child] = []
        self._busy: set[Child] = set()

    def inspect(self, job: Job) -> tuple[int, list[str]]:
        """Return the page count and the warnings about the whole file."""
        result: tuple[int, list[str]] = self._call("inspect", job)
        return result

    def render(self, job: Job, number: int, recipe: Recipe) -> Rendered | str:
        result: Rendered | str = self._call("render", job, number, recipe)
        return result

    def abort(self) -> None:
        for child in list(self._busy):
            child.kill()

    def close(self) -> None:
        """Keep a few workers for the next call, since starting one costs more than a page."""
        while self._idle:
            child = self._idle.pop()
            try:
                child.call("release")
            except ChildFailedError:
                continue
            with _spare_lock:
                if len(_spare) < _IDLE_WORKERS:
                    _spare.append(child)
                else:
                    child.kill()

    def _call(self, method: str, job: Job, *args: Any) -> Any:
        with _spare_lock:
            _spare[:] = [child for child in _spare if child.owner == os.getpid()]
            pool = self._idle or _spare
            child = pool.pop() if pool else Child(f"{__name__}:Worker")
        self._busy.add(child)
        try:
            return child.call(method, job, *args, timeout=job.limits.max_seconds)
        except ChildFailedError as error:
            raise ReadError(
                f"The renderer failed on this file: {error}. Save it again from a PDF viewer; if it is "
                "only slow, raise Limits(max_seconds=...) or --max-seconds."
            ) from None
        finally:
            self._busy.discard(child)
            self._idle.append(child)
