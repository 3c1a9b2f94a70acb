"""Render PDFs with PDFium. It is not thread-safe and can crash, so this runs in worker processes only."""

import ctypes
import io
from contextlib import ExitStack, closing
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from colpali_rag.errors import ReadError
from colpali_rag.reading.content import PageContent
from colpali_rag.reading.kinds import HEAD_BYTES
from colpali_rag.reading.pdf_text import field_values, shown_text
from colpali_rag.util.text_layer import clean, is_garbled

_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".xls", ".xlsx", ".ppt", ".pptx", ".msg", ".eml", ".tif")
_BEYOND_LATIN = 0x250


class _Shifted(io.FileIO):
    """A file seen from its PDF header on: PDFium looks for that in the first kilobyte only."""

    start = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_SET:
            offset += self.start
        return super().seek(offset, whence) - self.start

    def tell(self) -> int:
        return super().tell() - self.start


class PdfFile:
    def __init__(self, path: str, password: str | None) -> None:
        with ExitStack() as stack:
            stream = stack.enter_context(_Shifted(path))
            stream.start = max(stream.read(HEAD_BYTES).find(b"%PDF-"), 0)
            stream.seek(0)
            self._document = stack.enter_context(closing(_load(stream, password, stack)))
            self._document.init_forms()  # Before any page loads, or filled fields are not drawn.
            self.count: int = len(self._document)
            if not self.count:
                raise ReadError("The PDF has no pages. Export it again.")
            self.close = stack.pop_all().close

    def warnings(self) -> list[str]:
        found = []
        document = self._document
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            found.append("This is a dynamic XFA form, so only its placeholder was read. Print it to PDF.")
        names = [document.get_attachment(at).get_name() for at in range(document.count_attachments())]
        inner = [name for name in names if name.lower().endswith(_DOCUMENT_SUFFIXES)]
        if inner:
            found.append(f"Its embedded files were not indexed: {', '.join(inner)}. Extract and add them.")
        return found

    def page(self, number: int, edge: int) -> PageContent:
        try:
            with closing(self._document[number - 1]) as page, closing(page.get_textpage()) as layer:
                # Just under, since PDFium rounds the size up.
                scale = (edge - 1e-3) / max(page.get_size())
                with closing(page.render(scale=scale, rev_byteorder=True)) as bitmap:
                    image = bitmap.to_pil().convert("RGB")
                    text = layer.get_text_range()
                    warnings = _missing_fonts(layer, text, image, bitmap.get_posconv(page))
                text = shown_text(page, layer, text)
                values = field_values(page, self._document.formenv)
        except (pdfium.PdfiumError, ValueError, ZeroDivisionError) as error:
            raise ReadError(f"Page {number} is unreadable and was left out: {error}") from None
        if is_garbled(text):
            warnings.append(
                "Its text is garbled on some pages, since a font has no Unicode map. Those pages are searched by "
                "image only, like scans. Run OCR on the file to search their words."
            )
        text = "\n".join([clean(text), *values]).strip()
        return PageContent(image, text, self._document.get_page_label(number - 1), warnings)


def _load(stream: _Shifted, password: str | None, stack: ExitStack) -> Any:
    # Not PdfDocument(stream): for a PDF with no pages it reports the previous file's error.
    access, keep_alive = pdfium.internal.get_bufreader(stream)
    stack.callback(lambda: (access, keep_alive))
    for attempt in dict.fromkeys([password, None]):  # One password for a folder must not lock out open files.
        handle = raw.FPDF_LoadCustomDocument(access, attempt.encode() if attempt else None)
        if handle:
            return pdfium.PdfDocument(handle)
    code = raw.FPDF_GetLastError()
    if code == raw.FPDF_ERR_PASSWORD:
        problem = "The password is wrong" if password else "The PDF needs a password"
        raise ReadError(f"{problem}. Give it with password= or --password.")
    if code == raw.FPDF_ERR_SECURITY:
        raise ReadError("The PDF is locked by a certificate or DRM. Save an unprotected copy.")
    raise ReadError("The PDF is damaged or incomplete. Copy or download it again.")


def _missing_fonts(layer: Any, text: str, image: Image.Image, positions: Any) -> list[str]:
    """Name fonts that are neither embedded nor installed, whose letters PDFium leaves blank."""
    drawn: dict[str, bool] = {}
    letters = [at for at, letter in enumerate(text) if ord(letter) >= _BEYOND_LATIN and letter.isalpha()]
    for at in letters[:: len(letters) // 32 + 1]:
        char = raw.FPDFText_GetCharIndexFromTextIndex(layer, at)
        owner = raw.FPDFText_GetTextObject(layer, char)
        if not owner or raw.FPDFTextObj_GetTextRenderMode(owner) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            continue
        font = raw.FPDFTextObj_GetFont(owner)
        if raw.FPDFFont_GetIsEmbedded(font):
            continue
        buffer = ctypes.create_string_buffer(256)
        raw.FPDFFont_GetBaseFontName(font, buffer, len(buffer))
        left, bottom, right, top = layer.get_charbox(char, loose=True)
        xs, ys = zip(positions.to_bitmap(left, top), positions.to_bitmap(right, bottom), strict=True)
        patch = image.crop((min(xs), min(ys), max(xs) + 1, max(ys) + 1))
        name = buffer.value.decode(errors="replace")
        drawn[name] = drawn.get(name, False) or patch.getcolors(1) is None
    return [
        f"The font {name} is missing, so its text is blank in the image. Install a font for that script "
        "(such as Noto CJK), then delete and add the file again."
        for name, seen in drawn.items()
        if not seen
    ]
