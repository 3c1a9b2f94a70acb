"""Render PDFs with PDFium. It is not thread-safe and can crash, so this runs in worker processes only."""

import ctypes
import functools
import io
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image

from colpali_rag.errors import ReadError
from colpali_rag.reading.content import PageContent
from colpali_rag.reading.kinds import HEAD_BYTES
from colpali_rag.reading.pdf.layout import read_layout
from colpali_rag.reading.pdf.notes import text_layer
from colpali_rag.reading.pdf.text import fields, shown_text
from colpali_rag.text.cleanup import clean, is_garbled
from colpali_rag.types.geometry import Box, Layout, in_pixels
from colpali_rag.util.streams import RangedFile

_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".xls", ".xlsx", ".ppt", ".pptx", ".msg", ".eml", ".tif")
_BEYOND_LATIN = 0x250
_EDGE_TO_SEE_FONTS = 1024
_WIDEST_ZOOM = 100_000  # Pixels across the whole page.


class PdfFile:
    """The caller closes `stream`, after this."""

    def __init__(self, stream: IO[bytes], password: str | None) -> None:
        with ExitStack() as stack:
            document, self.is_locked = _load(_from_header(stream), password, stack)
            self._document = stack.enter_context(closing(document))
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

    def draw(self, number: int, edge: int) -> Image.Image:
        with self._page(number) as page:
            return _draw(page, edge)[0]

    def crop(self, number: int, box: Box, edge: int) -> Image.Image:
        """Only the region is drawn, so it costs the same however small it is."""
        with self._page(number) as page:
            width, height = page.get_size()
            scale = edge / max((box.right - box.left) * width, (box.bottom - box.top) * height)
            scale = min(scale, _WIDEST_ZOOM / max(width, height))
            across = math.ceil(width * scale)
            down = math.ceil(height * scale)
            left, top, right, bottom = in_pixels(box, (across, down))
            # Just under, since these are rounded up too.
            margins = [max(pixels - 0.5, 0) / scale for pixels in (left, down - bottom, across - right, top)]
            with closing(page.render(scale=scale, crop=margins, rev_byteorder=True)) as bitmap:
                image: Image.Image = bitmap.to_pil().convert("RGB")
        return image

    def layout(self, number: int) -> Layout:
        with self._page(number) as page, text_layer(self._document, page, number) as layer:
            return read_layout(page, layer, self._document.formenv)

    def page(self, number: int, edge: int | None) -> PageContent:
        """With no `edge`, only its text."""
        with self._page(number) as page, text_layer(self._document, page, number) as layer:
            drawing = functools.cache(lambda: _draw(page, edge or _EDGE_TO_SEE_FONTS))
            image = drawing()[0] if edge else None
            size = page.get_size()
            text = layer.get_text_range()
            warnings = _missing_fonts(layer, text, drawing)
            text = shown_text(page, layer, text)
            values = [value for value, _ in fields(page, self._document.formenv)]
        if is_garbled(text):
            warnings.append(
                "Its text is garbled on some pages, since a font has no Unicode map. Those pages are searched by "
                "image only, like scans. Run OCR on the file to search their words."
            )
        text = "\n".join([clean(text), *values]).strip()
        return PageContent(image, size, text, self._document.get_page_label(number - 1), warnings)

    @contextmanager
    def _page(self, number: int) -> Iterator[Any]:
        try:
            with closing(self._document[number - 1]) as page:
                if not min(page.get_size()) > 0:
                    raise ValueError("it has no size")
                yield page
        except (pdfium.PdfiumError, ValueError) as error:
            raise ReadError(f"Page {number} is unreadable and was left out: {error}") from None


def _draw(page: Any, edge: int) -> tuple[Image.Image, Any]:
    """The image, and what converts the page's coordinates to its own."""
    scale = (edge - 1e-3) / max(page.get_size())  # Just under, since PDFium rounds the size up.
    # With four bytes a pixel, Pillow takes the bitmap as it is.
    with closing(page.render(scale=scale, rev_byteorder=True, prefer_bgrx=True)) as bitmap:
        return bitmap.to_pil().convert("RGB"), bitmap.get_posconv(page)


def _from_header(stream: IO[bytes]) -> RangedFile:
    """The file from its PDF header on: PDFium looks for that in the first kilobyte only."""
    start = max(stream.read(HEAD_BYTES).find(b"%PDF-"), 0)

    def fetch(offset: int, length: int) -> bytes:
        stream.seek(start + offset)
        return stream.read(length)

    return RangedFile(stream.seek(0, io.SEEK_END) - start, fetch)


def _load(stream: RangedFile, password: str | None, stack: ExitStack) -> tuple[Any, bool]:
    """The document, and whether it took the password to open it."""
    # Not PdfDocument(stream): for a PDF with no pages it reports the previous file's error.
    access, keep_alive = pdfium.internal.get_bufreader(stream)
    stack.callback(lambda: (access, keep_alive))
    for attempt in dict.fromkeys([None, password]):
        handle = raw.FPDF_LoadCustomDocument(access, attempt.encode() if attempt else None)
        if handle:
            return pdfium.PdfDocument(handle), bool(attempt)
    code = raw.FPDF_GetLastError()
    if code == raw.FPDF_ERR_PASSWORD:
        problem = "The password is wrong" if password else "The PDF needs a password"
        raise ReadError(f"{problem}. Give it with password= or --password.")
    if code == raw.FPDF_ERR_SECURITY:
        raise ReadError("The PDF is locked by a certificate or DRM. Save an unprotected copy.")
    raise ReadError("The PDF is damaged or incomplete. Copy or download it again.")


def _missing_fonts(layer: Any, text: str, drawing: Callable[[], tuple[Image.Image, Any]]) -> list[str]:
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
        image, positions = drawing()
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
