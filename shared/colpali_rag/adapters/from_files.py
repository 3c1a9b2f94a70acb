"""What both retrievers' `from_files` does: open an index, make the retriever, add the files."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from colpali_rag.encoders.checkpoint import canonical_name
from colpali_rag.errors import InputError, ReadError
from colpali_rag.index import PageIndex
from colpali_rag.index.options import AddOptions, OpenOptions, refuse_unknown
from colpali_rag.reading.sources import Sources
from colpali_rag.store.connect import Location

_Retriever = TypeVar("_Retriever")

# The rest of `PageIndex`'s options cannot be read back from an open index.
_IN_INFO = ("model", "resolution", "dim", "compression", "image_size", "originals")


class FromFilesOptions(OpenOptions, AddOptions, total=False):
    """The keyword arguments of `PageIndex` and of its `add`."""


def retriever_from_files(
    make: Callable[[PageIndex], _Retriever],
    sources: Sources,
    location: Location | PageIndex | None,
    index: Location | PageIndex | None,
    options: FromFilesOptions,
) -> _Retriever:
    refuse_unknown(options, FromFilesOptions)
    if location is not None and index is not None and location != index:
        raise InputError("location and index both say where the pages go. Give only one.")
    place = location if index is None else index
    opening = _only(OpenOptions, options)
    if isinstance(place, PageIndex):
        _require_settings(place, opening)
        target = place
    else:
        target = open_index(place, opening)
    try:
        retriever = make(target)  # First, so that a bad option does not wait for hours of indexing.
        report = target.add(sources, **_only(AddOptions, options))
        if not report.added and not report.unchanged:
            report.raise_for_failures()
            raise ReadError(f"Nothing could be indexed ({report}). Give PDFs or images, or a folder of them.")
    except BaseException:
        if target is not place:
            target.close()
        raise
    return retriever


def _only(kind: type, options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in kind.__annotations__}


def open_index(location: Location | None, options: dict[str, Any]) -> PageIndex:
    """With no location, the index is temporary."""
    if location is not None:
        return PageIndex(location, **options)
    folder = tempfile.mkdtemp(prefix="colpali-rag-")
    try:
        index = PageIndex(folder, **options)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(index, shutil.rmtree, folder, ignore_errors=True)
    return index


def _require_settings(index: PageIndex, options: Mapping[str, object]) -> None:
    """An open index cannot take on options, so each must be true of it already."""
    asked = {name: value for name, value in options.items() if _asks_something(name, value)}
    if not asked:
        return
    info = index.info()
    for name, value in asked.items():
        if name == "model" and isinstance(value, str | os.PathLike):
            value = canonical_name(value)
        if name not in _IN_INFO or not isinstance(value, str | int | None):
            raise InputError(f"{name} cannot be set on an index that is already open. Give it to PageIndex only.")
        if value != info[name]:
            raise InputError(
                f"The open index has {name}={info[name]!r}, not {value!r}. Omit {name}, or give a new location."
            )


def _asks_something(name: str, value: object) -> bool:
    if name == "create":  # The index exists, which meets either value.
        return False
    if name == "compression" and value == "auto":  # It means what the index has.
        return False
    if name == "image_size":  # Here None asks for no images.
        return value is not ...
    return value is not None
