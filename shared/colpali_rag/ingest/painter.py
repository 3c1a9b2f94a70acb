"""Draw stored pages from their originals, in the guarded render workers."""

import threading
from contextlib import closing
from dataclasses import replace
from typing import IO

from PIL import Image

from colpali_rag.errors import ReadError, StoreError
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.render import IDLE_WORKERS, Recipe, Rendered, Renderer
from colpali_rag.store.originals import Originals, parts_of
from colpali_rag.store.records import Drawn
from colpali_rag.util.cache import BytesCache
from colpali_rag.util.images import to_jpeg

_cache = BytesCache(32 << 20)
_workers = threading.Semaphore(IDLE_WORKERS)  # Any more would be started and killed for each page.


class Painter:
    def __init__(self, originals: Originals, limits: Limits) -> None:
        self._originals = originals
        # Limits that were lowered for new files must not hide the pages that are stored.
        usual = Limits()
        self._limits = replace(
            usual,
            max_pixels=max(limits.max_pixels, usual.max_pixels),
            max_seconds=max(limits.max_seconds, usual.max_seconds),
        )

    def jpeg(self, drawn: Drawn, number: int, subject: str) -> bytes:
        data = _cache.get((drawn, number))
        if data is None:
            data = self._show(drawn, number, subject, Recipe(drawn.edge, prepare=to_jpeg)).picture
            _cache.put((drawn, number), data)
        else:  # What has been deleted must not be shown.
            self._originals.require(drawn.content, parts_of(drawn.kind)[-1], subject)
        return data

    def image(self, drawn: Drawn, number: int, subject: str, edge: int) -> Image.Image:
        image: Image.Image = self._show(drawn, number, subject, Recipe(edge)).picture
        return image

    def draw(self, renderer: Renderer, drawn: Drawn, number: int, subject: str, recipe: Recipe) -> Rendered:
        with self._originals.open(drawn.content, parts_of(drawn.kind)[-1], subject) as file:
            return self.draw_file(renderer, file, drawn, number, recipe)

    def draw_file(self, renderer: Renderer, file: IO[bytes], drawn: Drawn, number: int, recipe: Recipe) -> Rendered:
        kind = "pdf" if drawn.kind == "office" else drawn.kind
        return renderer.draw(file, kind, drawn.content, self._limits, number, recipe)

    def _show(self, drawn: Drawn, number: int, subject: str, recipe: Recipe) -> Rendered:
        with _workers, closing(Renderer()) as renderer:
            try:
                return self.draw(renderer, drawn, number, subject, recipe)
            except ReadError as error:
                raise StoreError(f"Page {number} of {subject} cannot be drawn. {error}") from None
