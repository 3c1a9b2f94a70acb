"""Render pages in worker processes, so that a file that hangs or crashes its decoder fails alone."""

import io
import math
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from PIL import Image, ImageOps

from colpali_rag.errors import ReadError
from colpali_rag.ipc.worker import ParentCallback, WorkerFailedError, WorkerProcess, ask_parent, usable_cores
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.reading.reopened import ReopenedFile
from colpali_rag.types.geometry import Box, Layout
from colpali_rag.util.images import shrink, to_jpeg
from colpali_rag.util.streams import RangedFile
from colpali_rag.util.strings import storable_text

if TYPE_CHECKING:
    from colpali_rag.reading.pdf.file import PdfFile
    from colpali_rag.reading.pictures import PictureFile

_T = TypeVar("_T")

DEFAULT_IMAGE_SIZE = 1536
_LONG_ASPECT = 5
_MAX_ASPECT = 32  # Qwen's processor refuses far thinner images.
_REOPEN_EVERY = 100  # PDFium caches what it has parsed until the document closes.
IDLE_WORKERS = min(max(usable_cores(), 2), 4)


@dataclass(frozen=True)
class Job:
    """A file to render."""

    path: str | None  # None if the parent lends its bytes.
    kind: str
    limits: Limits
    password: str | None = field(default=None, repr=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    size: int = 0  # Of a lent file.


@dataclass(frozen=True)
class Recipe:
    """What to make of each page: one rendering gives both the stored image and the model's input."""

    edge: int | None  # None reads only the text.
    stored_size: int | None = None
    prepare: Callable[[Image.Image], Any] | None = None  # Must be picklable.


@dataclass(frozen=True)
class Rendered:
    picture: Any  # A PIL image, or what `Recipe.prepare` made of it.
    jpeg: bytes | None
    size: tuple[int, int] | None
    text: str
    label: str
    warnings: list[str]


class OpenFile(NamedTuple):
    stream: IO[bytes]
    kind: str
    token: str  # Files with the same one have the same bytes.
    limits: Limits


class Survey(NamedTuple):
    """What is known of a whole file."""

    pages: int
    warnings: list[str]
    is_locked: bool


def finish(image: Image.Image, text: str, label: str, warnings: list[str], recipe: Recipe) -> Rendered:
    warnings = [*warnings, *_shape_warnings(image.size)]
    if max(image.size) / min(image.size) > _MAX_ASPECT:
        least = math.ceil(max(image.size) / _MAX_ASPECT)
        extra = (0, 0, max(least - image.width, 0), max(least - image.height, 0))
        image = ImageOps.expand(image, extra, fill="white")
    jpeg = to_jpeg(shrink(image, recipe.stored_size)) if recipe.stored_size else None
    picture = recipe.prepare(image) if recipe.prepare else image
    return Rendered(picture, jpeg, image.size, storable_text(text), storable_text(label), warnings)


def _shape_warnings(size: tuple[float, float]) -> list[str]:
    aspect = max(size) / min(size)
    if aspect <= _LONG_ASPECT:
        return []
    return [
        f"A page is {aspect:.0f} times as long as it is wide, so it was shrunk to a narrow strip that "
        "may be illegible. Split it into ordinary pages."
    ]


class Worker:
    """The child's side. It keeps one file parsed between calls, but not open: Windows cannot delete an open file."""

    def __init__(self) -> None:
        # PDFium, libtiff and Pillow print advice that is not for users. What matters comes back in the replies.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            os.dup2(nowhere.fileno(), 2)
        self._file: PdfFile | PictureFile | None = None
        self._cleanup = ExitStack()
        self._on_disk: ReopenedFile | None = None
        self._identity: tuple[str, str | None] | None = None
        self._uses = 0

    def inspect(self, job: Job) -> Survey:
        with self._open(job) as file:
            if file.count > job.limits.max_pages:
                raise ReadError(past_limit(f"It has {file.count:,} pages", "max_pages", job.limits.max_pages))
            return Survey(file.count, file.warnings(), file.is_locked)

    def render(self, job: Job, number: int, recipe: Recipe) -> Rendered | str:
        """Return the page, or why it alone was left out."""
        with self._open(job) as file:
            try:
                page = file.page(number, recipe.edge)
            except ReadError as error:
                if job.kind != "pdf":
                    raise
                return str(error)
        if page.image is None:
            warnings = [*page.warnings, *_shape_warnings(page.size)]
            return Rendered(None, None, None, storable_text(page.text), storable_text(page.label), warnings)
        return finish(page.image, page.text, page.label, page.warnings, recipe)

    def draw(self, job: Job, number: int, recipe: Recipe) -> Rendered:
        assert recipe.edge
        with self._open(job) as file:
            return finish(file.draw(number, recipe.edge), "", "", [], recipe)

    def crop(self, job: Job, number: int, box: Box, edge: int) -> Image.Image:
        with self._open(job) as file:
            return file.crop(number, box, edge)

    def layout(self, job: Job, number: int) -> Layout:
        with self._open(job) as file:
            return file.layout(number)

    def release(self) -> None:
        self._file = None
        self._on_disk = None
        self._cleanup.close()

    @contextmanager
    def _open(self, job: Job) -> Iterator["PdfFile | PictureFile"]:
        # Imported here so that PDFium never loads in the parent.
        from colpali_rag.reading.pdf.file import PdfFile
        from colpali_rag.reading.pictures import PictureFile

        self._uses += 1
        if self._file is None or self._identity != (job.token, job.path) or self._uses > _REOPEN_EVERY:
            self.release()
            self._on_disk = ReopenedFile(job.path) if job.path else None
            self._identity = (job.token, job.path)
            self._uses = 0

        with self._on_disk.opened() if self._on_disk else nullcontext():
            if self._file is None:
                raw = self._on_disk or RangedFile(job.size, ask_parent)
                stream = self._cleanup.enter_context(io.BufferedReader(raw))
                is_pdf = job.kind == "pdf"
                self._file = PdfFile(stream, job.password) if is_pdf else PictureFile(stream, job.kind, job.limits)
                self._cleanup.callback(self._file.close)
            yield self._file


# Threads share this with no lock, which a fork could inherit taken. Each `pop` and `append` is atomic.
_spare: list[WorkerProcess] = []


class Renderer:
    """The parent's side. Each thread that calls it at the same time gets a worker of its own."""

    def __init__(self) -> None:
        self._idle: list[WorkerProcess] = []
        self._busy: set[WorkerProcess] = set()

    def inspect(self, job: Job) -> Survey:
        return self._call(Worker.inspect, job)

    def render(self, job: Job, number: int, recipe: Recipe) -> Rendered | str:
        return self._call(Worker.render, job, number, recipe)

    def draw(self, file: OpenFile, number: int, recipe: Recipe) -> Rendered:
        """A page without its text."""
        return self._lend(Worker.draw, file, number, recipe)

    def crop(self, file: OpenFile, number: int, box: Box, edge: int) -> Image.Image:
        return self._lend(Worker.crop, file, number, box, edge)

    def layout(self, file: OpenFile, number: int) -> Layout:
        return self._lend(Worker.layout, file, number)

    def abort(self) -> None:
        for child in list(self._busy):
            child.kill()

    def close(self) -> None:
        """Keep a few workers for the next call, since starting one costs more than a page."""
        while self._idle:
            child = self._idle.pop()
            try:
                child.call("release")
            except WorkerFailedError:
                continue
            _spare.append(child)
            with suppress(IndexError):
                _spare.pop(IDLE_WORKERS).kill()

    def _lend(self, method: Callable[..., _T], file: OpenFile, *args: Any) -> _T:
        """Of a file that is not on disk, the worker is sent only the parts that it asks for."""
        stream = file.stream

        def lend(offset: int, length: int) -> bytes:
            stream.seek(offset)
            return stream.read(length)

        path = str(stream.name) if isinstance(stream, io.FileIO) else None
        job = Job(path, file.kind, file.limits, token=file.token, size=stream.seek(0, io.SEEK_END))
        return self._call(method, job, *args, answer=lend)

    def _call(self, method: Callable[..., _T], job: Job, *args: Any, answer: ParentCallback | None = None) -> _T:
        child = self._take()
        self._busy.add(child)
        try:
            return cast(_T, child.call(method.__name__, job, *args, timeout=job.limits.max_seconds, answer=answer))
        except WorkerFailedError as error:
            raise ReadError(
                f"The renderer failed on this file: {error}. Save it again from a PDF viewer; if it is "
                "only slow, raise Limits(max_seconds=...) or --max-seconds."
            ) from None
        finally:
            self._busy.discard(child)
            self._idle.append(child)

    def _take(self) -> WorkerProcess:
        for pool in (self._idle, _spare):
            with suppress(IndexError):
                while True:
                    child = pool.pop()
                    # After a fork, the workers that were there are the parent's.
                    if child.owner == os.getpid():
                        return child
        return WorkerProcess(f"{__name__}:Worker")
