"""Read the dates in a text, whole or partial, however they are written."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from colpali_rag.text.matching import Span

_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "sv", "da", "nb", "fi", "pl", "cs", "ru", "uk", "tr", "id")
_QUARTERS = ("first", "second", "third", "fourth")
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_ORDINAL = r"(?:st|nd|rd|th|er|\.|\u00ba)?"
_START = r"(?<![\d.,/])"
_END = r"(?!\d|[.,/:]\d)"
# A table's heading may give one day for several years.
_MORE_YEARS = rf"(?:,?\s+(?:and\s+)?{_YEAR}{_END}(?![-/]))*"
_YEAR_FIRST = re.compile(rf"{_START}({_YEAR})(?:([-./])|\s?[年년]\s?)(\d\d?)(?(2)\2|\s?[月월]\s?)(\d\d?)(?!\d)[日일]?")
_YEAR_LAST = re.compile(rf"{_START}(?<!\d-)(\d\d?)([-./]) ?(\d\d?)\2 ?({_YEAR}|\d\d){_END}(?!-\d\d?\b(?![./]))")
_MONTH_IN_DIGITS = re.compile(
    rf"{_START}(?:(?P<month>0?[1-9]|1[0-2])/(?P<year>{_YEAR}){_END}|({_YEAR})\s?[年년]\s?(\d\d?)\s?[月월])"
)
_QUARTER = re.compile(
    rf"\bQ ?([1-4]){_END}|\b([1-4])Q(?![a-z])|\bquarter ([1-4]){_END}"
    rf"|\b(?:({'|'.join(_QUARTERS)})|([1-4])(?:st|nd|rd|th))[\s-]+(?:fiscal\s+)?quarter\b",
    re.IGNORECASE,
)
_LONE_YEAR = re.compile(rf"{_START}{_YEAR}{_END}|(?:\bFY ?|(?<=\dQ)|(?<=\s)['\u2019])\d\d{_END}")
# Alone, "May" is more often a verb.
_BEFORE_A_MONTH = re.compile(r"\b(?:in|of|by|on|until|since|from|to|and|during|for)\s\Z", re.IGNORECASE)


class Date(NamedTuple):
    """What a text states of a date. The rest is None. A year of two digits is kept as it is."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    quarter: int | None = None

    def includes(self, other: "Date") -> bool:
        """Whether this states all that the other does."""
        if other.year is not None and not _same_year(self.year, other.year):
            return False
        return all(theirs in (None, ours) for ours, theirs in zip(self[1:], other[1:], strict=True))


class Mention(NamedTuple):
    """A date at its place. 04/11/2027 has two readings."""

    span: Span
    readings: list[Date]


def find_dates(text: str) -> list[Mention]:
    """In order. Where two overlap, the fuller one counts."""
    taken = bytearray(len(text))
    mentions = []
    for reader in (_in_digits, _named, _partial):
        for mention in reader(text):
            start, end = mention.span
            if mention.readings and not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                mentions.append(mention)
    return sorted(mentions, key=lambda mention: mention.span)


def _in_digits(text: str) -> Iterator[Mention]:
    for found in _YEAR_FIRST.finditer(text):
        yield Mention(found.span(), _possible(Date(int(found[1]), int(found[3]), int(found[4]))))

    dates = list(_YEAR_LAST.finditer(text))
    # One date that can be read only one way shows how its text writes the others.
    day_is_first = {found[2] for found in dates if int(found[3]) <= 12 < int(found[1]) <= 31}
    month_is_first = {found[2] for found in dates if int(found[1]) <= 12 < int(found[3]) <= 31}
    for found in dates:
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        mark = found[2]
        readings = []
        if mark in day_is_first or mark not in month_is_first:
            readings.append(Date(year, second, first))
        if mark in month_is_first or (mark not in day_is_first and mark != "."):
            readings.append(Date(year, first, second))
        yield Mention(found.span(), _possible(*readings))


def _named(text: str) -> Iterator[Mention]:
    for found in _named_date().finditer(text):
        name = found["month"].casefold()
        day = found["day_before"] or found["day_after"]
        years = re.findall(r"\d+", found["years"] or found["short_year"] or "")
        if name in _month_numbers() and _is_a_month(found, has_day=bool(day), has_year=bool(years)):
            date = Date(None, _month_numbers()[name], int(day) if day else None)
            yield Mention(found.span(), [date._replace(year=int(year)) for year in years] or [date])


def _is_a_month(found: re.Match[str], has_day: bool, has_year: bool) -> bool:
    """Many names are other words too, as in "3 out of 10". The less surrounds one, the plainer it must be."""
    name = found["month"]
    if has_day and has_year:
        return True
    if name.casefold() not in _names("en", "wide") | _names("en", "abbreviated") | {"sept": 9}:
        return (has_day or has_year) and any(name.casefold() in _names(each, "wide") for each in _LANGUAGES)
    if has_day or has_year:
        return has_year or name[0].isupper()
    if name.casefold() == "may":
        return name[0].isupper() and bool(
            _BEFORE_A_MONTH.search(found.string, max(found.start() - 8, 0), found.start())
        )
    return name[0].isupper()


def _partial(text: str) -> Iterator[Mention]:
    for found in _MONTH_IN_DIGITS.finditer(text):
        date = Date(int(found["year"] or found[3]), int(found["month"] or found[4]))
        yield Mention(found.span(), _possible(date))
    for found in _QUARTER.finditer(text):
        which = next(filter(None, found.groups())).lower()
        yield Mention(found.span(), [Date(quarter=int(which) if which.isdigit() else _QUARTERS.index(which) + 1)])
    for found in _LONE_YEAR.finditer(text):
        yield Mention(found.span(), [Date(int(re.sub(r"\D", "", found[0])))])


def _possible(*dates: Date) -> list[Date]:
    return [date for date in dates if 1 <= (date.month or 0) <= 12 and date.day in (None, *range(1, 32))]


def _same_year(one: int | None, other: int) -> bool:
    return one is not None and (one == other or (min(one, other) < 100 and one % 100 == other % 100))


@functools.cache
def _named_date() -> re.Pattern[str]:
    names = "|".join(map(re.escape, sorted(_month_numbers(), key=len, reverse=True)))
    return re.compile(
        rf"(?:{_START}(?P<day_before>{_DAY}){_ORDINAL}(?:\s+(?:of|de)\s+|[\s/-]*))?"
        rf"(?<![^\W\d])(?P<month>{names})(?![^\W\d])"
        rf"(?(day_before)|(?:\.?\s+(?:the\s+)?(?P<day_after>{_DAY})(?:st|nd|rd|th)?(?![\d%]|[.,]\d{{1,3}}(?!\d)))?)"
        rf"(?:\.?(?:,\s*|\s+(?:of\s+|de\s+)?|[/-]?)(?P<years>{_YEAR}{_END}{_MORE_YEARS})"
        rf"|(?:[/-]|\s*['\u2019]|(?<!\s))(?P<short_year>\d\d){_END})?",
        re.IGNORECASE,
    )


@functools.cache
def _month_numbers() -> dict[str, int]:
    numbers = {"sept": 9}
    # English is last, so that it wins where two languages share a name.
    for width in ("abbreviated", "wide"):
        for language in (*_LANGUAGES, "en"):
            numbers |= _names(language, width)
    return numbers


@functools.cache
def _names(language: str, width: str) -> dict[str, int]:
    from babel import Locale

    forms = Locale(language).months
    named = (item for context in ("format", "stand-alone") for item in forms[context][width].items())
    return {name.casefold().rstrip("."): number for number, name in named}
