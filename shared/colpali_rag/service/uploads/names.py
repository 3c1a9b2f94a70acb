"""What an uploaded file is called in the index. The name is never a place on disk."""

import posixpath
import re

from colpali_rag import InputError

_MAX_CHARS = 4096
_NOT_RELATIVE = re.compile(r"(\s*([A-Za-z]:|\.{0,2})/)*\s*")


def with_slashes(given: str) -> str:
    return given.replace("\\", "/").strip()


def source_for(given: str) -> str:
    """The relative path alone, so that it cannot be the absolute path or URL of a file indexed from elsewhere."""
    if len(given) > _MAX_CHARS:
        raise InputError(f"A file's name has {len(given):,} characters; the limit is {_MAX_CHARS:,}. Rename it.")
    path = with_slashes(given)
    if path.rpartition("/")[2] in ("", ".", ".."):
        raise InputError(f"Each uploaded file needs a name, such as 'north/plan.pdf', not {given!r}.")
    return _NOT_RELATIVE.sub("", posixpath.normpath(path), count=1)
