"""Choose LibreOffice's import filter for a file. Left to itself, it would try any of its hundred or so parsers."""

import csv
import html
import io
import mmap
import re
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from typing import IO, NamedTuple

from colpali_rag.errors import ReadError
from colpali_rag.reading.kinds import HEAD_BYTES, OFFICE_SUFFIXES, is_html, suffix_of

PROTECTED = "It is password-protected, and passwords are used for PDFs only. Save a copy without one, or export a PDF."
PLAIN_ZIP = "This is a ZIP archive, not an Office file. Unpack it, and add the files in it."
DAMAGED = "It is damaged, or is not an Office file, whatever the name says. Copy it again, or open it and save it."
_COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OPEN_DOCUMENT = "application/vnd.oasis.opendocument."


class Format(NamedTuple):
    program: str  # The part of LibreOffice that reads it.
    filter: str
    may_be_protected: bool = False  # Only LibreOffice can tell, since it knows Excel's default password.
    rewritten: bytes | None = None  # What LibreOffice gets in place of the file.
    is_zipped: bool = False


_BY_PART = {
    r"word/document\d*\.xml": Format("writer", "MS Word 2007 XML"),
    r"ppt/presentation\.xml": Format("impress", "Impress MS PowerPoint 2007 XML"),
    r"xl/workbook\.xml": Format("calc", "Calc MS Excel 2007 XML"),
    r"xl/workbook\.bin": Format("calc", "Calc MS Excel 2007 Binary"),
}
_BY_MEDIA_TYPE = {
    "text": Format("writer", "writer8"),
    "presentation": Format("impress", "impress8"),
    "spreadsheet": Format("calc", "calc8"),
    "graphics": Format("draw", "draw8"),
}
_BY_STREAM = {
    "WordDocument": Format("writer", "MS Word 97"),
    "PowerPoint Document": Format("impress", "MS PowerPoint 97"),
    "Workbook": Format("calc", "MS Excel 97"),
    "Book": Format("calc", "MS Excel 95"),
}
# Word's header with its encryption bit, Excel's first record with FILEPASS after it, and PowerPoint's token.
_ENCRYPTION = re.compile(
    rb"\xec\xa5.\0.{7}[\x01\x03\x11\x13\x51\x53]|\x09\x08\x10\0\0\x06\x05\0.{12}(\x86\0\0\0)?\x2f\0|\x14\0\0\0\xdf\xc4\xd1\xf3",
    re.DOTALL,
)


def format_of(path: str, name: str) -> Format:
    """By the content, among Office formats only. A file that is none of them is refused with the reason."""
    suffix = suffix_of(name)
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
        if head.startswith(_COMPOUND):
            return _of_compound(file, OFFICE_SUFFIXES.get(suffix))
        if head.startswith(b"PK"):
            found = _of_zip(file)
            if found is None:
                raise ReadError(PLAIN_ZIP)
            return found._replace(is_zipped=True)
    if head.startswith(rb"{\rtf"):
        return Format("writer", "Rich Text Format")
    if suffix in (".doc", ".xls"):  # Many programs export text and web pages under these two names.
        return _of_text(Path(path).read_bytes(), suffix)
    if is_html(head):
        raise ReadError("This is an HTML page, not an Office file. Download it again, or print it to PDF.")
    raise ReadError(DAMAGED)


def is_plain_zip(file: IO[bytes]) -> bool:
    try:
        return _of_zip(file) is None
    except ReadError:
        return False


def _of_zip(file: IO[bytes]) -> Format | None:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            media_type, manifest = (
                _start_of(archive, part) if part in names else "" for part in ("mimetype", "META-INF/manifest.xml")
            )
    except Exception:  # Each decompressor has its own exceptions.
        raise ReadError(DAMAGED) from None
    if media_type.startswith(_OPEN_DOCUMENT):
        if "encryption-data" in manifest:
            raise ReadError(PROTECTED)
        return _BY_MEDIA_TYPE.get(media_type.strip().removeprefix(_OPEN_DOCUMENT).removesuffix("-template"))
    for part, found in _BY_PART.items():
        if any(re.fullmatch(part, name, re.IGNORECASE) for name in names):
            return found
    return None


def _start_of(archive: zipfile.ZipFile, part: str) -> str:
    with archive.open(part) as stream:
        return stream.read(HEAD_BYTES).decode("latin-1")


def _of_compound(file: IO[bytes], program: str | None) -> Format:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def has(stream: str) -> bool:
            name = f"{stream}\0".encode("utf-16-le")  # A directory entry: the name, its length, and 2 for a stream.
            entry = re.escape(name) + b".{%d}" % (64 - len(name)) + re.escape(bytes([len(name), 0, 2]))
            return bool(re.search(entry, data, re.DOTALL))

        found = [each for stream, each in _BY_STREAM.items() if has(stream)]
        if not found:
            raise ReadError(PROTECTED if has("EncryptedPackage") else DAMAGED)
        # With several, one is the document and the rest are embedded in it.
        best = next((each for each in found if each.program == program), found[0])
        return best._replace(may_be_protected=bool(_ENCRYPTION.search(data)))


def _of_text(data: bytes, suffix: str) -> Format:
    text = _decoded(data)
    if re.search(r"[\0-\x08\x0e-\x19]", text):
        raise ReadError(DAMAGED)
    start = text[:HEAD_BYTES].lstrip().lower()
    if start.startswith("<") and re.search(r"<(html|body|table|div|p)[\s>]", start) and "<workbook" not in start:
        body = _Markup.of(text)
    elif start.startswith(("<?xml", "<workbook", "mime-version:", "message-id:", "date:")) and "<" in start:
        raise ReadError(f"This is XML or a web archive, named {suffix}. Open it, and save it as {suffix}x.")
    elif suffix == ".xls":
        body = _table(text)
    else:
        body = "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines())
    page = f'<html><head><meta charset="utf-8"></head><body>{body}</body></html>'.encode(errors="replace")
    if suffix == ".xls":
        return Format("calc", "HTML (StarCalc)", rewritten=page)
    return Format("writer", "HTML (StarWriter)", rewritten=page)


def _decoded(data: bytes) -> str:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace")
    declared = re.search(rb"""charset=["']?([\w-]+)""", data[:2048])
    for encoding in ("utf-8-sig", declared[1].decode() if declared else "cp1252"):
        try:
            return data.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    return data.decode("cp1252", "replace")


def _table(text: str) -> str:
    delimiter = max("\t;,", key=text.partition("\n")[0].count)
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    except csv.Error:
        raise ReadError(DAMAGED) from None
    cells = ("".join(f'<td sdnum="1033;0;@">{html.escape(cell)}</td>' for cell in row) for row in rows)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


class _Markup(HTMLParser):
    """A web page's text, lists and tables, with nothing that could name another file."""

    _KEPT = re.compile("table|tr|td|th|p|div|br|h[1-6]|ul|ol|li|b|strong|i|em|u|sub|sup|pre|blockquote")
    _UNSEEN = ("script", "style", "title", "xml")

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._unseen: str | None = None

    @classmethod
    def of(cls, text: str) -> str:
        parser = cls()
        try:
            parser.feed(text)
            parser.close()
        except AssertionError:  # How HTMLParser refuses a bad declaration.
            raise ReadError(DAMAGED) from None
        return "".join(parser._parts)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in self._UNSEEN:
            self._unseen = self._unseen or tag
        elif self._KEPT.fullmatch(tag):
            spans = [
                f'{key}="{value}"' for key, value in attrs if key in ("colspan", "rowspan") and str(value).isdigit()
            ]
            as_text = ['sdnum="1033;0;@"'] if tag in ("td", "th") else []
            self._parts.append(f"<{' '.join([tag, *spans, *as_text])}>")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        elif self._KEPT.fullmatch(tag):
            self._parts.append(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._parts.append(html.escape(data))
