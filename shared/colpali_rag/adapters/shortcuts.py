"""Conveniences behind the adapters' `from_files` and image queries."""

import os
import shutil
import tempfile
import weakref
from typing import Any

from PIL import Image

from colpali_rag.errors import InputError, ReadError
from colpali_rag.index import PageIndex
from colpali_rag.util.images import as_seen

_ADD_OPTIONS = ("metadata", "password", "root", "name", "progress")


def index_files(sources: Any, location: Any = None, **options: Any) -> PageIndex:
    """Open an index and add files to it, raising if none could be indexed."""
    adding = {name: options.pop(name) for name in _ADD_OPTIONS if name in options}
    given = options.pop("index", location)
    temporary = tempfile.mkdtemp(prefix="colpali-rag-") if given is None else None
    index = given if isinstance(given, PageIndex) else PageIndex(temporary or given, **options)
    if temporary:
        weakref.finalize(index, shutil.rmtree, temporary, ignore_errors=True)
    try:
        report = index.add(sources, **adding)
        if not report.added and not report.unchanged:
            report.raise_for_failures()
            raise ReadError(f"Nothing could be indexed ({report}). Give PDFs or images, or a folder of them.")
    except BaseException:
        if index is not given:
            index.close()
        raise
    return index


def open_image(image: Image.Image | str | os.PathLike[str]) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    try:
        with Image.open(image) as opened:
            return as_seen(opened).copy()
    except OSError as error:
        raise InputError(f"Cannot read the query image {image}: {error}") from None
