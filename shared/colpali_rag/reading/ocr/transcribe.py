"""Have an OCR engine read one page, and put its words into lines."""

import itertools
from collections.abc import Iterable

from PIL import Image, ImageDraw

from colpali_rag.errors import ReadError
from colpali_rag.text.matching import has_phrase
from colpali_rag.types import Box, Drawing, Ocr, Page, Transcript, Word
from colpali_rag.types.geometry import in_pixels
from colpali_rag.util.strings import shown, storable_text

# About 170 dots an inch on A4, and the most that RapidOCR looks at.
_EDGE = 2000
_INK_MARGIN = 4
_WRONG_WORD = (
    "The OCR engine gave {}. Each word must be Word(text, Box(left, top, right, bottom)), with the box as shares of "
    "the image from 0 to 1."
)


def transcribe(page: Page, engine: Ocr) -> Transcript:
    """It is empty if the page shows nothing but its own text, as a title page does."""
    image = page.loader.draw(_EDGE) if isinstance(page.loader, Drawing) else page.image()
    if _shows_only(image, page.words()):
        return Transcript()

    words = [piece for word in engine.read(image) for piece in _checked(word)]
    text = "\n".join(" ".join(word.text for word in line) for line in _lines(words))
    if page.text and has_phrase(page.text, text):
        return Transcript()
    return Transcript(text, tuple(word.box for word in words))


def _shows_only(image: Image.Image, words: list[Word]) -> bool:
    if not words:
        return False
    rest = image.convert("L")
    paper = rest.getpixel((0, 0))
    for word in words:
        left, top, right, bottom = in_pixels(word.box, rest.size)
        around = (left - _INK_MARGIN, top - _INK_MARGIN, right + _INK_MARGIN, bottom + _INK_MARGIN)
        ImageDraw.Draw(rest).rectangle(around, paper)
    return rest.getextrema() == (paper, paper)


def _checked(word: Word) -> list[Word]:
    """An engine may give several words as one, or a box that reaches a little past the page."""
    try:
        text, sides = word
        box = Box(*map(float, sides))
    except (TypeError, ValueError):
        raise ReadError(_WRONG_WORD.format(shown(word))) from None
    is_on_the_page = all(-0.1 <= side <= 1.1 for side in box) and box.left <= box.right and box.top <= box.bottom
    if not (isinstance(text, str) and is_on_the_page):
        raise ReadError(_WRONG_WORD.format(shown(word)))

    box = Box(*(min(max(side, 0.0), 1.0) for side in box))
    return [Word(piece, box) for piece in storable_text(text).split()]


def _lines(words: list[Word]) -> Iterable[list[Word]]:
    """On a page that lies on its side, the words of a line stand above one another."""
    pairs = list(itertools.pairwise(word.box for word in words))
    in_a_row = [_overlap(one.top, one.bottom, other.top, other.bottom) for one, other in pairs]
    in_a_column = [_overlap(one.left, one.right, other.left, other.right) for one, other in pairs]
    goes_on = in_a_column if sum(in_a_column) > sum(in_a_row) else in_a_row

    lines = [[word] for word in words[:1]]
    for word, is_same_line in zip(words[1:], goes_on, strict=True):
        if is_same_line:
            lines[-1].append(word)
        else:
            lines.append([word])
    return lines


def _overlap(start: float, end: float, other_start: float, other_end: float) -> bool:
    shared = min(end, other_end) - max(start, other_start)
    return shared > min(end - start, other_end - other_start) / 2
