"""Draw stored pages from their originals, in the guarded render workers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

from colpali_rag.errors import ReadError, StoreError
from colpali_rag.ipc.forks import watch_forks
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.render import IDLE_WORKERS, OpenFile, Recipe, Rendered, Renderer
from colpali_rag.store.models import OriginalRef
from colpali_rag.store.originals import Originals, parts_of
from colpali_rag.types import Drawing
from colpali_rag.util.cache import LruCache
from colpali_rag.util.images import to_jpeg

_cache = LruCache[bytes](32 << 20, len)


class _Workers:
    """The turns at the idle render workers. Any more would be started and killed for each page."""

    def __init__(self) -> None:
        self.forked()
        watch_forks(self)

    def forked(self) -> None:
        """The threads that held turns are not in the child."""
        self.turns = threading.Semaphore(IDLE_WORKERS)


_workers = _Workers()


class PageRenderer:
    """A renderer of stored pages from their originals, with a cache of the usual JPEGs."""

    def __init__(self, originals: Originals, limits: Limits) -> None:
        self._originals = originals
        # Limits that were lowered for new files must not hide the pages that are stored.
        usual = Limits()
        self._limits = replace(
            usual,
            max_pixels=max(limits.max_pixels, usual.max_pixels),
            max_seconds=max(limits.max_seconds, usual.max_seconds),
        )

    def drawing(self, drawn: OriginalRef, number: int, subject: str, written: float | None) -> Drawing:
        """`subject` names the document in errors. `written` tells apart two conversions of one Office file."""
        look = partial(self._look, drawn, number, subject)
        return Drawing(
            jpeg=partial(self._jpeg, drawn, number, subject, written),
            draw=lambda edge: look(Renderer.draw, Recipe(edge)).picture,
            crop=partial(look, Renderer.crop),
            layout=partial(look, Renderer.layout),
        )

    def draw(self, renderer: Renderer, drawn: OriginalRef, number: int, subject: str, recipe: Recipe) -> Rendered:
        with self._open(drawn, subject) as file:
            return renderer.draw(file, number, recipe)

    def draw_file(
        self, renderer: Renderer, stream: IO[bytes], drawn: OriginalRef, number: int, recipe: Recipe
    ) -> Rendered:
        return renderer.draw(self._file(stream, drawn), number, recipe)

    def _jpeg(self, drawn: OriginalRef, number: int, subject: str, written: float | None) -> bytes:
        data = _cache.get((drawn, number, written))
        if data is None:
            data = self._look(drawn, number, subject, Renderer.draw, Recipe(drawn.edge, prepare=to_jpeg)).picture
            _cache.put((drawn, number, written), data)
        else:
            # What has been deleted must not be shown.
            self._originals.require(drawn.content, parts_of(drawn.kind)[-1], subject)
        return data

    def _look(self, drawn: OriginalRef, number: int, subject: str, method: Callable[..., Any], *args: object) -> Any:
        with _workers.turns, closing(Renderer()) as renderer, self._open(drawn, subject) as file:
            try:
                return method(renderer, file, number, *args)
            except ReadError as error:
                raise StoreError(f"Page {number} of {subject} cannot be drawn. {error}") from None

    @contextmanager
    def _open(self, drawn: OriginalRef, subject: str) -> Iterator[OpenFile]:
        with self._originals.open(drawn.content, parts_of(drawn.kind)[-1], subject) as stream:
            yield self._file(stream, drawn)

    def _file(self, stream: IO[bytes], drawn: OriginalRef) -> OpenFile:
        return OpenFile(stream, "pdf" if drawn.kind == "office" else drawn.kind, drawn.content, self._limits)
