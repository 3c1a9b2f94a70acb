"""Draw a text as pages, so that a model that reads images can find it."""

import functools
import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from PIL import Image, ImageDraw, ImageFont

from colpali_rag.types import Page
from colpali_rag.util.metadata import Metadata

logger = logging.getLogger(__name__)

_EDGE = 1024
_MARGIN = 48
_LEADING = 1.35
# A short text is drawn large. The last size is that of a text which runs over several pages.
_SIZES = (160, 96, 64, 44, 32, 24)
# Pillow's own font, which is tried first, has little beyond ASCII.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf", "NotoSansCJK-Regular.ttc", "msyh.ttc")
_WORD = re.compile(r"\n|[^\S\n]+|\S+")


def typeset(source: str, text: str, metadata: Metadata) -> list[Page]:
    """The pages' texts, joined, are `text`."""
    name = _font_for(source, text)
    for size in _SIZES:
        lines_a_page = int((_EDGE - 2 * _MARGIN) / (size * _LEADING))
        # No letter is narrower than a fifth of its height, so a long text need not be tried.
        if size == _SIZES[-1] or len(text) <= lines_a_page * 5 * _EDGE / size:
            font = _font(name, size)
            lines = list(_wrapped(text, font))
            splits_a_word = any(font.getlength(word) > _EDGE - 2 * _MARGIN for word in text.split()[:lines_a_page])
            if len(lines) <= lines_a_page and not splits_a_word:
                break

    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    pages = []
    for number, start in enumerate(range(0, len(lines), lines_a_page), 1):
        own = lines[start : start + lines_a_page]
        pages.append(Page(source, number, "", "".join(own), metadata, partial(_drawn, own, font), digest))
    return pages


def _wrapped(text: str, font: ImageFont.FreeTypeFont) -> Iterator[str]:
    """Lines that keep their spaces and line breaks. There is at least one."""
    width = _EDGE - 2 * _MARGIN
    line = ""
    used = 0.0
    for word in _WORD.findall(text):
        is_too_wide = len(word) > width or (not word.isspace() and font.getlength(word) > width)
        for piece in word if is_too_wide else [word]:
            length = font.getlength(" " if piece.isspace() else piece)
            if line.endswith("\n") or (used + length > width and not piece.isspace()):
                yield line
                line, used = "", 0.0
            line += piece
            used += length
    yield line


def _drawn(lines: list[str], font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("RGB", (_EDGE, _EDGE), "white")
    pen = ImageDraw.Draw(image)
    for at, line in enumerate(lines):
        pen.text((_MARGIN, _MARGIN + at * font.size * _LEADING), " ".join(line.split()), "black", font)
    return image


def _font_for(source: str, text: str) -> str | None:
    letters = {letter for letter in text if letter.isalnum()}
    lacking: dict[str | None, int] = {}
    for name in (None, *_SYSTEM_FONTS):
        with suppress(OSError):
            lacking[name] = sum(not _has_glyph(name, letter) for letter in letters)
            if not lacking[name]:
                return name

    best = min(lacking, key=lacking.__getitem__)
    logger.warning(
        "No installed font draws %d of the letters in %s. Its text is kept whole, but only mode='hybrid' or 'text' "
        "can match them. Install DejaVu Sans or Noto Sans CJK, and add it again.",
        lacking[best],
        source,
    )
    return best


@functools.cache
def _has_glyph(name: str | None, letter: str) -> bool:
    font = _font(name, _SIZES[-1])
    return bytes(font.getmask(letter)) != bytes(font.getmask("\U0010ffff"))


@functools.cache
def _font(name: str | None, size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font
