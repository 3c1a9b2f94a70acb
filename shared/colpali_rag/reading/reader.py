"""Rendering alone, with no model and no index."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO

from colpali_rag.errors import InputError, ReadError, require_positive, warn_no_effect
from colpali_rag.reading.limits import Limits
from colpali_rag.reading.office.convert import converted
from colpali_rag.reading.render import DEFAULT_IMAGE_SIZE, Job, Recipe, Renderer
from colpali_rag.reading.sources import File, PathLike, SkippedFile, Sources, discover, fingerprint, is_data, locate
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
    """Render the pages of files or folders, one at a time, with no model and no index.

    The options are checked at once, and each file when its turn comes. A page that cannot be read is logged
    and left out.

    Args:
        source: A file, a folder, an fsspec URL, bytes, a binary file object or a `(name, data)` pair; or
            an iterable of these. Folders are read recursively.
        password: The password of encrypted PDFs, or a function from a file's source name to its password.
        name: The source name for bytes or a file object.
        root: A folder or URL that holds every path in `source`. Source names are then relative to it;
            otherwise they are absolute.
        image_size: The longest edge of each image, in pixels. An image file is never enlarged.
        limits: Bounds on the size of a file and the time it takes. By default, `Limits()`.

    Returns:
        The pages in order, each with its image and its text.

    Raises:
        InputError: An option is invalid. While iterating: a source has no name, or lies outside `root`.
        ReadError: While iterating: a file cannot be read, is past a limit, or changes while it is read.

    Example:
        ```python
        from colpali_rag import read_pages

        pages = list(read_pages("reports", root="reports", image_size=800))
        print(len(pages), pages[1].id, pages[1].image().size)
        # 5 annual.pdf#page=2 (800, 600)
        ```
    """
    require_positive("image_size", image_size)
    if not (password is None or isinstance(password, str) or callable(password)):
        raise InputError(f"password is a string or a function that returns one, not {type(password).__name__}.")
    if not (limits is None or isinstance(limits, Limits)):
        raise InputError(f"limits must be a Limits, such as Limits(max_pages=100), not {type(limits).__name__}.")
    files = discover(source, name, None if root is None else locate(root))
    if root is not None and is_data(source):
        warn_no_effect("root", "bytes and file objects keep the name that they come with")
    return _read_all(files, password, image_size, limits or Limits())


def open_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise ReadError(f"It cannot be read: {error.strerror}.") from None


def digest_of_file(path: str) -> str:
    try:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise ReadError(f"It cannot be read: {error.strerror}.") from None


def fingerprint_of_file(path: str) -> str | None:
    try:
        return fingerprint(os.stat(path))
    except OSError:
        return None


@contextmanager
def unchanged(path: str, seen: str | None) -> Iterator[None]:
    """Each page is read within this, so that none is ever given the digest of other content."""
    try:
        yield
    finally:
        if fingerprint_of_file(path) != seen:
            raise ReadError("The file changed while it was being read. Add it again once it is complete.")


def _read_all(files: Iterable[File | SkippedFile], password: Password, edge: int, limits: Limits) -> Iterator[Page]:
    with closing(Renderer()) as renderer:
        for found in files:
            try:
                if isinstance(found, File):
                    secret = password(found.source) if callable(password) else password
                    yield from _read(found, renderer, secret, edge, limits)
                elif found.failed:
                    raise ReadError(found.reason)
                else:
                    logger.info("Skipped %s: %s", found.source, found.reason)
            except ReadError as error:
                raise ReadError(f"{found.source}: {error}") from None


def _read(file: File, renderer: Renderer, password: str | None, edge: int, limits: Limits) -> Iterator[Page]:
    with file.on_disk(limits) as (path, kind), ExitStack() as cleanup:
        job = Job(path, kind, limits, password)
        seen = fingerprint_of_file(path)
        digest = digest_of_file(path)
        lost: list[str] = []
        if kind == "office":
            pdf, lost = cleanup.enter_context(converted(path, file.source, limits))
            job = Job(pdf, "pdf", limits)
        count, warnings, _ = renderer.inspect(job)
        warnings += lost
        logged: set[str] = set()
        readable = False
        for number in range(1, count + 1):
            with unchanged(path, seen):
                page = renderer.render(job, number, Recipe(edge))
            page_warnings = [page] if isinstance(page, str) else page.warnings
            for warning in warnings + page_warnings:
                if warning not in logged:
                    logged.add(warning)
                    logger.warning("%s: %s", file.source, warning)
            if not isinstance(page, str):
                readable = True
                yield Page(file.source, number, page.label or str(number), page.text, {}, page.picture.copy, digest)
        if not readable:
            raise ReadError("The PDF is damaged: none of its pages can be read.")
