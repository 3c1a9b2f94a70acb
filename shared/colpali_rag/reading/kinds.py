"""Tell a file's type from its first bytes."""

import re
from pathlib import PurePosixPath

from colpali_rag.errors import ReadError

HEAD_BYTES = 65_536
_SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".heic", ".heif"}
_SIGNATURES = {
    "pdf": rb"\s*%PDF-",
    "image": rb"\x89PNG\r\n|\xff\xd8\xff|RIFF....WEBP|II[*+]\0|MM\0[*+]",
    "heic": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
}


def has_document_suffix(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _SUFFIXES


def kind_of(head: bytes, name: str) -> str:
    """Return "pdf", "image" or "heic", or refuse with the reason."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    if not has_document_suffix(name):
        raise ReadError("Unsupported type: not a PDF, PNG, JPEG, WebP or TIFF. Convert it to PDF.")
    if not head:
        raise ReadError("The file is empty. Copy or download it again.")
    if re.search(rb"%PDF-\d", head):
        return "pdf"
    if re.search(rb"<!doctype html|<html", head[:2048], re.IGNORECASE):
        raise ReadError("This is an HTML page, not a PDF or image. Download it again, or print it to PDF.")
    raise ReadError("The content is not a PDF or an image, whatever the name says. It may be damaged.")
