"""Send a user's file so that a browser saves it, and never runs it."""

import mimetypes
import re
from urllib.parse import quote

from fastapi import Response

from colpali_rag.util.names import file_name_of

# A file is indexed by its content, so its name may claim any type.
_SAFE_TYPE = re.compile(
    r"application/(pdf|msword|vnd\.(ms-excel|ms-powerpoint|(openxmlformats-officedocument|oasis\.opendocument)\..+))"
    r"|text/csv|image/(png|jpeg|webp|tiff|hei[cf])"
)
_LONGEST_NAME = 200


def download(source: str, data: bytes) -> Response:
    name = "".join(letter if letter.isprintable() else "_" for letter in file_name_of(source))
    name = re.sub(r'[\\/:*?"<>|]', "_", name)[-_LONGEST_NAME:].lstrip(". ") or "original"
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    kind = mimetypes.guess_type(plain)[0] or ""
    return Response(
        data,
        media_type=kind if _SAFE_TYPE.fullmatch(kind) else "application/octet-stream",
        headers={"Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"},
    )
