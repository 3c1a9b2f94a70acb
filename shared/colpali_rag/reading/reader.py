"""Rendering alone, with no model and no index."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing

from colpali_rag.errors import ReadError, require_positive
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE, Job, Recipe, Renderer
from colpali_rag.reading.sources import File, PathLike, Sources, discover, locate
from colpali_rag.types import Page

logger = logging.getLogger(__name__)

Password = str | Callable[[str], str | None] | None


def read_pages(
    source: Sources,
    *,
    password: Password = None,
    name: str | None = None,
    root: PathLike | None = None,
    image_size: int = DEFAULT_IMAGE_SIZE,
    limits: Limits | None = None,
) -> Iterator[Page]:
    """Yield the pages of files or folders, one at a time.

    A file that cannot be read raises `ReadError`. A page that cannot be read is logged and left out.
    """
    require_positive("image_size", image_size)
    with closing(Renderer()) as renderer:
        for found in discover(source, name, None if root is None else locate(root)):
            try:
                if isinstance(found, File):
                    secret = password(found.source) if callable(password) else password
                    yield from _read(found, renderer, secret, image_size, limits or Limits())
                elif found.failed:
                    raise ReadError(found.reason)
                else:
                    logger.info("Skipped %s: %s", found.source, found.reason)
            except ReadError as error:
                raise ReadError(f"{found.source}: {error}") from None


def _read(file: File, renderer: Renderer, password: str | None, edge: int, limits: Limits) -> Iterator[Page]:
    with file.on_disk(limits) as (path, kind):
        job = Job(path, kind, limits, password)
        count, warnings = renderer.inspect(job)
        logged: set[str] = set()
        readable = False
        for number in range(1, count + 1):
            page = renderer.render(job, number, Recipe(edge))
            for warning in [*warnings, *([page] if isinstance(page, str) else page.warnings)]:
                if warning not in logged:
                    logged.add(warning)
                    logger.warning("%s: %s", file.source, warning)
            if not isinstance(page, str):
                readable = True
                yield Page(file.source, number, page.label or str(number), page.text, {}, page.picture.copy)
        if not readable:
            raise ReadError("The PDF is damaged: none of its pages can be read.")
