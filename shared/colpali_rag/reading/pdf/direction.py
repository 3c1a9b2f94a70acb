"""Put Arabic and Hebrew in reading order, from where the letters stand.

PDFium gives some words, and some lines, backwards. What it gives in a possible order is left alone.
"""

import itertools
import re
import unicodedata
from typing import NamedTuple

RIGHT_TO_LEFT = re.compile(r"[\u05d0-\u05f2\u0620-\u064a\u066e-\u06d3\u0750-\u077f\ufb1d-\ufdff\ufe70-\ufefc]")
_FINAL_LETTERS = tuple("\u05da\u05dd\u05df\u05e3\u05e5\u0629")  # No word starts with one.


class Glyph(NamedTuple):
    """A character, or several that stay together."""

    text: str
    place: float  # Of its middle, growing to the right as the line is read upright.


def in_reading_order(line: list[Glyph]) -> str:
    text = _joined(line)
    count = len(RIGHT_TO_LEFT.findall(text))
    if not count:
        return text
    groups = itertools.groupby(line, lambda glyph: glyph.text == " ")
    words = [_word(list(glyphs)) for is_space, glyphs in groups if not is_space]
    sides = [_side(word.text, digits=0) for word in words]
    main = -1 if 2 * count >= sum(map(str.isalpha, text)) else 1
    return " ".join(word.text for word in _ordered(words, sides, main))


def _word(glyphs: list[Glyph]) -> Glyph:
    text = _joined(glyphs)
    place = sum(glyph.place for glyph in glyphs) / len(glyphs)
    if not RIGHT_TO_LEFT.search(text):
        return Glyph(text, place)
    letters = _clusters(glyphs)
    ordered = _joined(_ordered(letters, [_side(letter.text, digits=1) for letter in letters], -1))
    # An OCR layer may hold the right letters in made-up places.
    is_worse = ordered.startswith(_FINAL_LETTERS) and not text.startswith(_FINAL_LETTERS)
    return Glyph(text if is_worse else ordered, place)


def _clusters(glyphs: list[Glyph]) -> list[Glyph]:
    """Keep each vowel sign with its letter, and the letters of a ligature together."""
    letters: list[Glyph] = []
    early = ""
    for glyph in glyphs:
        is_sign = unicodedata.category(glyph.text) == "Mn"
        if letters and (is_sign or glyph.place == letters[-1].place):
            letters[-1] = Glyph(letters[-1].text + glyph.text, letters[-1].place)
        elif is_sign:
            early += glyph.text
        else:
            letters.append(Glyph(glyph.text + early, glyph.place))
            early = ""
    return letters


def _side(text: str, digits: int) -> int:
    """-1 for what is read leftwards, 1 for rightwards, and 0 for what follows its neighbours."""
    if RIGHT_TO_LEFT.search(text):
        return -1
    if any(map(str.isalpha, text)):
        return 1
    return digits if any(map(str.isdigit, text)) else 0


def _ordered(parts: list[Glyph], sides: list[int], main: int) -> list[Glyph]:
    """Go in the main direction, and turn round for each stretch that is read the other way."""
    pairs = list(zip(parts, sides, strict=True))
    along = [part.place * main for part, side in pairs if side == main]
    against = [
        (second.place - first.place) * main
        for (first, one), (second, other) in itertools.pairwise(pairs)
        if one == other == -main
    ]
    if along == sorted(along) and max(against, default=0) <= 0:
        return parts
    pairs.sort(key=lambda pair: pair[0].place * main)
    ordered = [part for part, _ in pairs]
    shape = "".join("x" if side == -main else "." if side == main else " " for _, side in pairs)
    for stretch in re.finditer("x( *x)*", shape):
        start, end = stretch.span()
        ordered[start:end] = reversed(ordered[start:end])
    return ordered


def _joined(glyphs: list[Glyph]) -> str:
    return "".join(glyph.text for glyph in glyphs)
