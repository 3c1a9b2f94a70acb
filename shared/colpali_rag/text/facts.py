"""Facts are what can be looked up on a page: figures, dates and quotations. Read them from a text, and find them."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from colpali_rag.text.dates import Date, Mention, find_dates
from colpali_rag.text.matching import Span, Text

QUOTATION = re.compile(
    r'(?<![A-Za-z0-9])"([^"\n]+)"'
    r"|[\u201c\u201e]([^\u201c\u201d\n]+)[\u201c\u201d]"
    r"|\u00ab([^\u00ab\u00bb\n]+)\u00bb"
    r"|\u300c([^\u300c\u300d\n]+)\u300d"
    # Single quotes, which must not be apostrophes.
    r"|(?<!\w)['\u2018]([^\W\d](?:[^'\u2018\u2019\n]|(?<=\w)['\u2019](?=\w))*)['\u2019](?!\w)"
)
# A key in an answer that is written as JSON is the model's own word, and quotes nothing.
_KEY = re.compile(r"""(\{|[\]}"'\d],)\s*(["'])[^"'\n]+\2(?=\s*:)""")
_ELLIPSIS = re.compile(r"\.\.\.|\u2026|\[[^\]]*\]")
_SPACED = r"[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,]?\d)"
_FIGURE = re.compile(
    rf"{_SPACED}|(?:(?<![\w.)])\.)?\d+(?:[.,/:\u066b\u066c\u2013-]\d+|['\u00a0\u2009\u202f\u2019]\d{{3}}(?!\d))*"
)
_RANGE = re.compile(r"([\d.,]+)[\u2013-]([\d.,]+)")
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = re.compile(rf"[*_]*\s*({'|'.join(_SCALES)})\b", re.IGNORECASE)
_SCALED = re.compile(rf"(?<![\d.,])(\d{{1,3}}(?:\.\d{{1,3}})?){_SCALE.pattern}", re.IGNORECASE)
_ORDINAL = re.compile("st|nd|rd|th")
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_IN_WORDS = {
    **{str(number): word for number, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())},
    **{f"{number}0": word for number, word in enumerate(_TENS.split(), 2)},
}


class Printed:
    """A page's text, made ready for facts to be found in it."""

    def __init__(self, text: str) -> None:
        self.text = text

    @functools.cached_property
    def phrases(self) -> Text:
        return Text(self.text)

    @functools.cached_property
    def dates(self) -> list[Mention]:
        return find_dates(self.text)

    def dated(self, wanted: Date) -> list[Span]:
        return [each.span for each in self.dates if any(date.includes(wanted) for date in each.readings)]


@dataclass(frozen=True)
class Phrase:
    """Words that must stand on the page in this order. Each kind of fact has `written`, as its text had it."""

    written: str

    def places(self, page: Printed) -> list[Span]:
        return page.phrases.find(self.written)


@dataclass(frozen=True)
class Figure(Phrase):
    """A number, a range or a code of digits. `scale` is the power of ten of a word such as "million" after it."""

    scale: int = 0
    is_ordinal: bool = False

    def places(self, page: Printed) -> list[Span]:
        places = [span for form in self._forms() for span in page.phrases.find(form) if self._fits(page, span)]
        for found in _SCALED.finditer(page.text):
            if Decimal(found[1]).scaleb(_SCALES[found[2].lower()]) == self._value():
                places.append(found.span())
        return places

    def _forms(self) -> Iterator[str]:
        yield self.written
        if ends := _RANGE.fullmatch(self.written):
            yield from (f"{ends[1]} {word} {ends[2]}" for word in ("to", "and", "through"))
        elif self.scale and (value := self._value()):
            yield f"{value:f}"
        if self.written in _IN_WORDS:
            yield _IN_WORDS[self.written]

    def _value(self) -> Decimal | None:
        if re.fullmatch(r"\d{1,3}(?:,?\d{3}){0,5}(?:\.\d{1,6})?", self.written):
            return Decimal(self.written.replace(",", "")).scaleb(self.scale)
        return None

    def _fits(self, page: Printed, span: Span) -> bool:
        """42 billion is not 42 million, and the 10 of 28/10/21 counts nothing."""
        scale = _SCALE.match(page.text, span[1])
        if self.scale and scale and _SCALES[scale[1].lower()] != self.scale:
            return False
        if self.is_ordinal or not self.written.isdigit() or len(self.written) > 2:
            return True
        around = (each.span for each in page.dates if each.readings[0].day)
        return not any(
            start <= span[0] < end and not any(map(str.isalpha, page.text[start:end])) for start, end in around
        )


@dataclass(frozen=True)
class When(Phrase):
    """A day, a month, a quarter or a year. Any of its readings will do."""

    readings: tuple[Date, ...] = ()

    @property
    def is_a_year(self) -> bool:
        return not any(self.readings[0][1:])

    def places(self, page: Printed) -> list[Span]:
        places = [span for date in self.readings for span in page.dated(date) or _in_pieces(date, page)]
        return places or super().places(page)


def _in_pieces(date: Date, page: Printed) -> list[Span]:
    """A table often has its year in a heading, and a report often names a quarter by its last day."""
    if date.quarter and not any(each.readings[0].quarter for each in page.dates):
        return page.dated(Date(month=3 * date.quarter)) if re.search(r"(?i)three\s+months|quarter", page.text) else []
    if date.year is None or not date.month:
        return []
    years = page.dated(Date(date.year))
    without_year = [each for each in page.dates if each.readings[0].year is None]
    rest = [each.span for each in without_year if each.readings[0].includes(date._replace(year=None))]
    return rest + years if rest and years else []


def read_facts(text: str) -> list[Phrase]:
    """Each quotation, and then each date and figure in the order of the text."""
    text = _KEY.sub(r"\1 ; ", text)
    quoted = []
    for quotation in QUOTATION.finditer(text):
        parts = _ELLIPSIS.split(next(filter(None, quotation.groups())))
        quoted += [Phrase(part.strip(" ;,")) for part in parts if any(map(str.isalnum, part))]

    text = QUOTATION.sub(" ; ", text)
    figures = [found.span() for found in _FIGURE.finditer(text)]
    placed: list[tuple[int, Phrase]] = []
    for (start, end), readings in find_dates(text):
        # Digits that go on, as in 2024-0042, are a code.
        if not any(first < start < last or first < end < last for first, last in figures):
            placed += [(start, each) for each in _whens(text[start:end], readings)]
            text = f"{text[:start]}{';' * (end - start)}{text[end:]}"

    for found in _FIGURE.finditer(text):
        scale = _SCALE.match(text, found.end())
        figure = Figure(found[0], _SCALES[scale[1].lower()] if scale else 0, bool(_ORDINAL.match(text, found.end())))
        placed.append((found.start(), figure))
    return list(dict.fromkeys([*quoted, *(fact for _, fact in sorted(placed, key=lambda each: each[0]))]))


def _whens(written: str, readings: list[Date]) -> list[When]:
    """In "30 June 2023 and 2022", the first is a day, and the other is held to no more than its year."""
    if len({date.year for date in readings}) == 1:
        return [When(written, tuple(readings))]
    first, *others = readings
    opening = written[: written.index(str(first.year)) + 4]
    return [When(opening, (first,)), *(When(str(date.year), (Date(date.year),)) for date in others)]
