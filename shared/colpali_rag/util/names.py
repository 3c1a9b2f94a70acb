"""The names of documents and pages."""

import functools
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import PureWindowsPath

from colpali_rag.errors import InputError
from colpali_rag.util.urls import is_url, scrubbed, without_fragment, without_secrets


def file_name_of(source: str) -> str:
    # Anywhere but in a Windows path, a backslash is part of a name.
    if "\\" in source[:3] and PureWindowsPath(source).drive:
        source = source.replace("\\", "/")
    return without_secrets(source).split("/")[-1]


def split_page_id(page_id: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)#page=([0-9]{1,9})", page_id, re.DOTALL) if isinstance(page_id, str) else None
    if not match:
        raise InputError(f"{scrubbed(repr(page_id))} is not a page id. One looks like 'report.pdf#page=3'.")
    return match[1], int(match[2])


def lookup_name(source: str) -> str:
    """The file name under which a document's record is found, however it is spelled."""
    return unicodedata.normalize("NFC", file_name_of(without_fragment(source)))


def spelling(source: str) -> str:
    """The same for all the ways of writing one source: in any Unicode form, and with any signature."""
    return unicodedata.normalize("NFC", without_secrets(source))


def given_name(name: str) -> str:
    """The source of a document that the caller names. A link that is given as a name loses its secrets too."""
    return without_secrets(name) if is_url(name) else name


def folders_above(source: str) -> set[str]:
    return {"", "/", *(source[:at] for at, letter in enumerate(source) if letter in ("/", os.sep))}


def as_cased_on_disk(path: str) -> str:
    """An absolute path in the case that its folders list it in, on a disk to which `Reports` is `reports`."""
    folder, name = os.path.split(path)
    if not name:
        return path.upper() if re.fullmatch(r"[a-z]:\\", path) else path

    folder = as_cased_on_disk(folder)
    with suppress(OSError, ValueError):
        if name != name.swapcase() and os.path.samefile(path, os.path.join(folder, name.swapcase())):
            listed = _names_in(folder, os.stat(folder).st_mtime_ns).get(name.casefold(), [name])
            name = name if name in listed else listed[0]
    return os.path.join(folder, name)


@functools.lru_cache(maxsize=64)
def _names_in(folder: str, changed: int) -> dict[str, list[str]]:
    """A folder's names by their folded case. It is listed once for as long as it has not `changed`."""
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        names.setdefault(name.casefold(), []).append(name)
    return names
