"""Read where a PDF page's words stand. Like the rest of PDFium, this runs in worker processes only."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
import pypdfium2.raw as raw
from numpy.typing import NDArray

from colpali_rag.reading.pdf.direction import RIGHT_TO_LEFT, Glyph, in_reading_order
from colpali_rag.reading.pdf.text import Box, fields, overlap
from colpali_rag.text.cleanup import clean, is_garbled
from colpali_rag.types.geometry import Layout

_DEVICE = 10**6
_HYPHENS = "\x02\ufffe"  # PDFium's, for one at a line's end.

_Letters = list[tuple[str, Box]]


def read_layout(page: Any, layer: Any, form: Any) -> Layout:
    lines = [] if is_garbled(layer.get_text_range()) else list(_lines(layer, page.get_bbox()))
    # A field does not say where in its frame each word is.
    lines += [[[(letter, box) for letter in word] for word in value.split()] for value, box in fields(page, form)]
    letters: _Letters = []
    for line in lines:
        for word in filter(None, map(_as_read, _in_order(line))):
            letters += [*word, (" ", word[-1][1])]
        if letters:
            letters[-1] = ("\n", letters[-1][1])
    boxes = np.array([box for _, box in letters], np.float64).reshape(-1, 4)
    return Layout("".join(letter for letter, _ in letters), _as_shown(page, boxes))


def _lines(layer: Any, shown: Box) -> Iterator[list[_Letters]]:
    line: list[_Letters] = [[]]
    for at in range(layer.count_chars()):
        letter = chr(min(raw.FPDFText_GetUnicode(layer, at), 0x10FFFF))
        box = layer.get_charbox(at)
        if box[0] >= box[2] or box[1] >= box[3]:  # An OCR layer's glyphs have no ink.
            box = layer.get_charbox(at, loose=True)
        if letter in " \t\r\n" or not overlap(box, shown):
            line.append([])
        else:
            line[-1].append(("-" if letter in _HYPHENS else letter, box))
        if letter in "\r\n" + _HYPHENS:
            yield [word for word in line if word]
            line = [[]]
    yield [word for word in line if word]


def _in_order(line: list[_Letters]) -> list[_Letters]:
    backwards = sum(bool(RIGHT_TO_LEFT.match(letter)) for word in line for letter, _ in word)
    if 2 * backwards <= sum(map(len, line)):
        return line
    return sorted(line, key=lambda word: -word[0][1][0])


def _as_read(word: _Letters) -> _Letters:
    """Spelt as `page.text` has it. Where that differs from its glyphs, each letter gets the whole word's box."""
    printed = "".join(letter for letter, _ in word)
    text = printed
    if RIGHT_TO_LEFT.search(text):
        text = in_reading_order([Glyph(letter, (box[0] + box[2]) / 2) for letter, box in word])
    if not (text.isascii() and text.isprintable()):
        # Half of a surrogate pair may be a character of its own.
        text = clean(text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore"))
    if text == printed:
        return word
    lefts, bottoms, rights, tops = zip(*(box for _, box in word), strict=True)
    return [(letter, (min(lefts), min(bottoms), max(rights), max(tops))) for letter in text]


def _as_shown(page: Any, boxes: NDArray[np.float64]) -> NDArray[np.float32]:
    """PDFium says where three corners land once the page is cropped and turned, and the rest follows."""
    left, bottom, right, top = page.get_bbox()
    origin, across, up = (_on_device(page, *corner) for corner in ((left, bottom), (right, bottom), (left, top)))
    shares = (boxes.reshape(-1, 2, 2) - (left, bottom)) / (right - left, top - bottom)
    corners = origin + shares @ np.stack([across - origin, up - origin])
    shown: NDArray[np.float32] = np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, 1).astype(np.float32)
    return shown


def _on_device(page: Any, x: float, y: float) -> NDArray[np.float64]:
    column = ctypes.c_int()
    row = ctypes.c_int()
    raw.FPDF_PageToDevice(page, 0, 0, _DEVICE, _DEVICE, 0, x, y, column, row)
    return np.array([column.value / _DEVICE, row.value / _DEVICE])
