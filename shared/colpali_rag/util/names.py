"""The names of documents and pages."""

import re
import unicodedata
from pathlib import PureWindowsPath

from colpali_rag.errors import InputError


def file_name_of(source: str) -> str:
    # Anywhere but in a Windows path, a backslash is part of a name.
    if "\\" in source[:3] and PureWindowsPath(source).drive:
        source = source.replace("\\", "/")
    return source.split("/")[-1]


def split_page_id(page_id: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)#page=([0-9]{1,9})", page_id, re.DOTALL) if isinstance(page_id, str) else None
    if not match:
        raise InputError(f"{page_id!r} is not a page id. One looks like 'report.pdf#page=3'.")
    return match[1], int(match[2])


def lookup_name(source: str) -> str:
    """The file name under which a document's record is found, however its accents were typed."""
    return unicodedata.normalize("NFC", file_name_of(source))
