"""Tell a file's type from its first bytes."""

import re
from pathlib import PurePosixPath

from colpali_rag.errors import ReadError

HEAD_BYTES = 65_536
_SUFFIXES = {".pdf", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".heic", ".heif"}
OFFICE_SUFFIXES = {
    f".{suffix}": program
    for program, suffixes in {
        "writer": "doc docx docm dot dotx dotm odt ott",
        "impress": "ppt pptx pptm pps ppsx ppsm potx potm odp otp",
        "calc": "xls xlsx xlsm xlsb xlt xltx xltm ods ots",
        "draw": "odg",
    }.items()
    for suffix in suffixes.split()
}
_SIGNATURES = {
    "pdf": rb"\s*%PDF-",
    "image": rb"\x89PNG\r\n|\xff\xd8\xff|RIFF....WEBP|II[*+]\0|MM\0[*+]",
    "heic": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    # By the first member of the ZIP, so that an archive of Office files is not taken for one.
    "office": rb"PK\x03\x04.{26}(mimetypeapplication/vnd\.oasis\.opendocument\.(text|presentation|spreadsheet)"
    rb"|(?=\[Content_Types\]\.xml|_rels/|docProps/|word/|ppt/|xl/).*(word/document|ppt/presentation|xl/workbook))",
}


def suffix_of(name: str) -> str:
    """Of a link, the query is left out."""
    return PurePosixPath(name.partition("?")[0] if "://" in name else name).suffix.lower()


def has_document_suffix(name: str) -> bool:
    """Whether it is named as a PDF or an image."""
    return PurePosixPath(name).suffix.lower() in _SUFFIXES


def is_html(head: bytes) -> bool:
    return bool(re.search(rb"<!doctype html|<html", head[:2048], re.IGNORECASE))


def kind_of(head: bytes, name: str) -> str:
    """Return "pdf", "image", "heic" or "office", or refuse with the reason."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    named_office = suffix_of(name) in OFFICE_SUFFIXES
    if not (has_document_suffix(name) or named_office):
        raise ReadError("Unsupported type: not a PDF, PNG, JPEG, WebP, TIFF or Office file. Convert it to PDF.")
    if not head:
        raise ReadError("The file is empty. Copy or download it again.")
    if named_office:
        return "office"
    if re.search(rb"%PDF-\d", head):
        return "pdf"
    if is_html(head):
        raise ReadError("This is an HTML page, not a PDF or image. Download it again, or print it to PDF.")
    raise ReadError("The content is not a PDF or an image, whatever the name says. It may be damaged.")
