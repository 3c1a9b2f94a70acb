"""Find a figure or a phrase in a page's text, however it is spaced, cased and punctuated.

Text is read as a row of units: one for each letter, and one for each whole number. So 412 is never inside 7,412.80.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from colpali_rag.text.cleanup import HAN, KANA

Span = tuple[int, int]

# Spaces and marks that only ever group digits.
_GROUPING = "\u00a0\u2009\u202f\u2019\u066c"
_SIGNS = {"\u066b": ".", **dict.fromkeys(_GROUPING, "'")}
_NUMBER = r"\d+(?:[.,]\d+|'\d{3}(?!\d))*"
_UNIT = re.compile(rf"(?P<number>{_NUMBER})|[^\W\d_]")
_GROUPED = re.compile(r"([1-9]\d{0,2}(?P<by>[,.' ])(?:\d{2,3}(?P=by))*\d{3})(?:(?!(?P=by))[.,](\d+))?")
_PLAIN = re.compile(r"(\d+)(?:[.,](\d+))?")
_SPACED = re.compile(r"[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,']?\d)")
_NOT_A_LETTER = re.compile(r"[\W\d_]+")
_SIGN_FOR_LETTERS = re.compile("[\u2103\u2109\u2116\u2120-\u2122]")
_UNSPACED_SCRIPT = re.compile(rf"[{KANA}{HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7af]")


class _Unit(NamedTuple):
    start: int
    end: int
    # "1.234" may be a little over one, or over a thousand.
    readings: frozenset[str]
    is_number: bool


class Text:
    def __init__(self, text: str) -> None:
        self._folded, self._places = _fold(text)
        self._units = list(_units(self._folded))
        self._spaced = self._spaced_numbers()
        self._starts: dict[str, set[int]] = defaultdict(set)
        for at in range(len(self._units)):
            for _, readings in self._steps(at):
                for reading in readings:
                    self._starts[reading].add(at)

    def find(self, phrase: str) -> list[Span]:
        """Each place where the phrase stands, from the start of a word or number to the end of one."""
        wanted = Text(phrase)
        spans = set()
        for units in wanted._rows():
            for first in {at for unit in units[:1] for each in unit.readings for at in self._starts.get(each, ())}:
                for end in self._ends(units, first):
                    if self._is_edge(first) and self._is_edge(end):
                        start = self._places[self._units[first].start]
                        spans.add((start, self._places[self._units[end - 1].end - 1] + 1))
        return sorted(spans)

    def _ends(self, wanted: list[_Unit], first: int) -> set[int]:
        ends = {first}
        for unit in wanted:
            ends = {end for at in ends for end, readings in self._steps(at) if readings & unit.readings}
            if not ends:
                break
        return ends

    def _steps(self, at: int) -> list[tuple[int, frozenset[str]]]:
        if at >= len(self._units):
            return []
        alone = (at + 1, self._units[at].readings)
        return [alone, self._spaced[at]] if at in self._spaced else [alone]

    def _spaced_numbers(self) -> dict[int, tuple[int, frozenset[str]]]:
        """A spaced 7 412 may be one number or two cells of a table, so it is both."""
        found = {}
        for at, unit in enumerate(self._units):
            spaced = _SPACED.match(self._folded, unit.start) if unit.is_number else None
            if spaced:
                found[at] = (at + spaced[0].count(" ") + 1, _readings(spaced[0]))
        return found

    def _rows(self) -> list[list[_Unit]]:
        """As it stands, and with its spaced numbers read as one."""
        joined = []
        at = 0
        while at < len(self._units):
            end, readings = self._steps(at)[-1]
            joined.append(self._units[at]._replace(readings=readings))
            at = end
        return [self._units, joined] if self._spaced else [self._units]

    def _is_edge(self, at: int) -> bool:
        if not 0 < at < len(self._units):
            return True
        before, after = self._units[at - 1 : at + 1]
        if before.end < after.start or before.is_number or after.is_number:
            return True
        return bool(_UNSPACED_SCRIPT.search(self._folded, before.start, after.end))


def has_phrase(text: str, phrase: str) -> bool:
    # The first test is far quicker, and rules most texts out.
    return _bare_letters(phrase) in _bare_letters(text) and bool(Text(text).find(phrase))


def _bare_letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKD", _SIGN_FOR_LETTERS.sub("", text)).casefold())


def _fold(text: str) -> tuple[str, list[int]]:
    """Lower case without accents, with the place in `text` of each character."""
    folded = []
    places = []
    for at, letter in enumerate(text):
        for plain in letter.lower() if letter.isascii() else _plain(letter):
            folded.append(plain)
            places.append(at)
    return "".join(folded), places


def _plain(letter: str) -> str:
    if letter in _SIGNS:
        return _SIGNS[letter]
    if letter.isdecimal():
        return str(int(letter))
    if unicodedata.category(letter) in ("No", "So"):
        # A footnote's number is no digit of the figure before it.
        return " "
    parts = unicodedata.normalize("NFKD", letter).casefold()
    return "".join(part for part in parts if not "\u0300" <= part <= "\u036f" and part != "\xad")


def _units(folded: str) -> Iterator[_Unit]:
    for found in _UNIT.finditer(folded):
        if not found["number"]:
            yield _Unit(*found.span(), frozenset(found[0]), False)
            continue
        readings = _readings(found[0])
        before = folded[max(found.start() - 2, 0) : found.start()]
        if before.endswith(".") and before[:-1] in ("", *" \n($-") and found[0].isdigit():
            readings = _readings(f"0.{found[0]}")
        if readings:
            yield _Unit(*found.span(), readings, True)
        else:  # A date, a version or a list.
            for piece in re.finditer(r"\d+", found[0]):
                yield _Unit(found.start() + piece.start(), found.start() + piece.end(), _readings(piece[0]), True)


def _readings(number: str) -> frozenset[str]:
    readings = set()
    if grouped := _GROUPED.fullmatch(number):
        readings.add(_value(grouped[1].replace(grouped["by"], ""), grouped[3]))
    if plain := _PLAIN.fullmatch(number):
        # Read as a decimal, 42,000 would be 42. One that may be grouped keeps its zeros.
        readings.add(f"{plain[1]}.{plain[2]}" if grouped else _value(plain[1], plain[2]))
    return frozenset(readings)


def _value(whole: str, part: str | None) -> str:
    return f"{whole.lstrip('0') or '0'}.{(part or '').rstrip('0')}".rstrip(".")
