"""Read the text that a PDF page shows. Like the rest of PDFium, this runs in worker processes only."""

import ctypes
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2.raw as raw

from colpali_rag.reading.pdf.direction import RIGHT_TO_LEFT, Glyph, in_reading_order

Box = tuple[float, float, float, float]  # Left, bottom, right and top, before the page is rotated.

_LINE_END_HYPHEN = "\x02"
_FAR = 1e7
UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_PASSWORD = 1 << 13  # A bit of a text field's flags.
_CHOICES = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)


def shown_text(page: Any, layer: Any, text: str) -> str:
    """Leave out what is cropped from the layer's text, and put the rest in reading order."""
    box = page.get_bbox()
    if not RIGHT_TO_LEFT.search(text) and not _overflows(layer, box):
        return text  # Asking where each character is costs ten times as much.
    lines = (in_reading_order(line).strip() for line in _lines(layer, box))
    # Half of a surrogate pair may be a character of its own.
    return "\n".join(filter(None, lines)).encode("utf-16", "surrogatepass").decode("utf-16", "ignore")


def _overflows(layer: Any, box: Box) -> bool:
    left, bottom, right, top = box
    margins = [
        (-_FAR, _FAR, left, -_FAR),
        (right, _FAR, _FAR, -_FAR),
        (left, _FAR, right, top),
        (left, bottom, right, -_FAR),
    ]
    return any(raw.FPDFText_GetBoundedText(layer, *margin, None, 0) > 0 for margin in margins)


def _lines(layer: Any, box: Box) -> Iterator[list[Glyph]]:
    line: list[Glyph] = []
    matrix = raw.FS_MATRIX()
    heading = 0.0
    for at in range(layer.count_chars()):
        letter = chr(min(raw.FPDFText_GetUnicode(layer, at), 0x10FFFF))
        if letter in "\r\n":
            yield line
            line = []
            continue
        left, bottom, right, top = layer.get_charbox(at)
        if letter == " " or not overlap((left, bottom, right, top), box):
            if line and line[-1].text != " ":
                line.append(Glyph(" ", 0.0))
            continue
        # From the glyph's upright, since OCR layers mirror the baseline of right-to-left text.
        raw.FPDFText_GetMatrix(layer, at, matrix)
        angle = math.atan2(matrix.c, matrix.d)
        if not line or math.cos(angle - heading) < 0.5:
            yield line
            line = []
            heading = angle
        line.append(Glyph(letter, ((left + right) * math.cos(heading) - (bottom + top) * math.sin(heading)) / 2))
        if letter == _LINE_END_HYPHEN and raw.FPDFText_IsHyphen(layer, at):
            yield [*line[:-1], Glyph("-", line[-1].place)]
            line = []
    yield line


def overlap(one: Box, other: Box) -> bool:
    return one[0] <= other[2] and other[0] <= one[2] and one[1] <= other[3] and other[1] <= one[3]


def fields(page: Any, form: Any) -> list[tuple[str, Box]]:
    """What the page's form fields show and where, from the top down. The text layer has none of it."""
    box = page.get_bbox()
    found = []
    for at in range(raw.FPDFPage_GetAnnotCount(page) if form else 0):
        widget = raw.FPDFPage_GetAnnot(page, at)
        try:
            rect = raw.FS_RECTF()
            if raw.FPDFAnnot_GetFlags(widget) & UNSEEN or not raw.FPDFAnnot_GetRect(widget, rect):
                continue
            left, right = sorted((rect.left, rect.right))
            bottom, top = sorted((rect.bottom, rect.top))
            if left < right and bottom < top and overlap((left, bottom, right, top), box):
                found.append((-round(top), left, _value(form, widget), (left, bottom, right, top)))
        finally:
            raw.FPDFPage_CloseAnnot(widget)
    return [(re.sub("\r\n?", "\n", value).strip(), frame) for _, _, value, frame in sorted(found) if value.strip()]


def _value(form: Any, widget: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in _CHOICES:  # The value may be a code, where the page shows a label.
        options = range(raw.FPDFAnnot_GetOptionCount(form, widget))
        chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, widget, at)]
        if chosen:
            return ", ".join(_string(raw.FPDFAnnot_GetOptionLabel, form, widget, at) for at in chosen)
    elif kind != raw.FPDF_FORMFIELD_TEXTFIELD or raw.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD:
        return ""
    return _string(raw.FPDFAnnot_GetFormFieldValue, form, widget)


def _string(getter: Callable[..., int], *args: Any) -> str:
    size = getter(*args, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*args, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "ignore").rstrip("\0")
