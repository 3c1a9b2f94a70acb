"""Cut an answer into sentences, and say what each cites and what in it can be checked."""

import calendar
import re
from collections.abc import Iterator
from typing import NamedTuple

from colpali_rag.text.matching import Span

_NUMBERS = r"\d{1,9}(?: *[,;\u2013-] *\d{1,9})*"
_MARK = re.compile(rf"[\[\u3010] *({_NUMBERS}) *[\]\u3011]")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_QUOTATION = re.compile(
    r'(?<![A-Za-z0-9])"([^"\n]+)"'
    r"|[\u201c\u201e]([^\u201c\u201d\n]+)[\u201c\u201d]"
    r"|\u00ab([^\u00ab\u00bb\n]+)\u00bb"
    r"|\u300c([^\u300c\u300d\n]+)\u300d"
    # Single quotes, which must not be apostrophes.
    r"|(?<!\w)['\u2018]([^\W\d](?:[^'\u2018\u2019\n]|(?<=\w)['\u2019](?=\w))*)['\u2019](?!\w)"
)
_ELLIPSIS = re.compile(r"\.\.\.|\u2026|\[[^\]]*\]")
_END = re.compile(
    r"""(?P<stop>[.!?\u3002\uff01\uff1f])["'\u201d\u2019\u00bb)*_]*"""
    rf"(?P<marks>(?:,? ?{_MARK.pattern})*)(?P<gap>\s*)|\n+"
)
_ABBREVIATION = re.compile(r"(?<![\w'])(?:[^\W\d]|nos?|pp|approx|ca|vs|fig|sec|art|vol|mrs?|ms|dr|st|est|incl)\Z", re.I)
_ONLY_MARKS = re.compile(
    rf"\W*(?:(?:sources?|see|references?|citations?)\W*)?(?:{_MARK.pattern}[^\w\[]*(?:and )?)+", re.I
)
_ITEM = re.compile(r"[\s>#*-]*\d{1,3}[.)](?=\s|\Z)")
_SPACED = r"[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?(?![.,]?\d)"
_FIGURE = re.compile(
    rf"{_SPACED}|(?:(?<![\w.])\.)?\d+(?:[.,/:\u066b\u066c\u2013-]\d+|['\u00a0\u2009\u202f\u2019]\d{{3}}(?!\d))*"
)
_DATE = re.compile(r"(\d{4})[-./](\d\d?)[-./](\d\d?)|(\d\d?)[-./](\d\d?)[-./](\d{4})")
_RANGE = re.compile(r"([\d.,]+)[\u2013-]([\d.,]+)")
_LONGEST_RANGE = 50


class Mark(NamedTuple):
    number: int
    span: Span


class Claim(NamedTuple):
    text: str
    marks: list[Mark]


def read_claims(text: str) -> list[Claim]:
    """The sentences that cite something."""
    code = [found.span() for found in _CODE.finditer(text)]
    claims = []
    for start, end in _sentences(text):
        marks = [
            Mark(number, found.span())
            for found in _MARK.finditer(text, start, end)
            if not _within(found.start(), code)
            for number in _numbers(found[1])
        ]
        if marks:
            claims.append(Claim(text[start:end].strip(), marks))
    return claims


def checkables(claim: str, names: list[str], page_numbers: list[str]) -> dict[str, list[str]]:
    """Each figure and quotation, with the ways in which a page might print it.

    What only says where the claim comes from is left out: the cited files' `names`, and their `page_numbers`.
    """
    text = _MARK.sub(" ; ", claim)
    for name in names:
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", " ; ", text)
    if item := _ITEM.match(text):
        text = text[item.end() :]
    if page_numbers:
        number = rf"(?:{'|'.join(map(re.escape, page_numbers))})(?![.,]?\d)"
        text = re.sub(
            rf"\b(?:pages?|pp?\.|slides?) ?{number}(?:(?:, ?| and |[\u2013-]){number})*", " ; ", text, flags=re.I
        )
    found: dict[str, list[str]] = {}
    for quotation in _QUOTATION.finditer(text):
        for part in _ELLIPSIS.split(next(filter(None, quotation.groups()))):
            if any(map(str.isalnum, part)):
                found[part.strip(" ;,")] = [part]
    for figure in _FIGURE.findall(_QUOTATION.sub(" ; ", text)):
        found[figure] = [figure, *_other_forms(figure)]
    return found


def _other_forms(figure: str) -> Iterator[str]:
    if date := _DATE.fullmatch(figure):
        year, first, second = date.group(1, 2, 3) if date[1] else date.group(6, 4, 5)
        for month, day in [(first, second)] if date[1] else [(first, second), (second, first)]:
            if 1 <= int(month) <= 12:
                yield from (f"{year}-{month}-{day}", f"{day}/{month}/{year}", f"{month}/{day}/{year}")
                for name in (calendar.month_name[int(month)], calendar.month_abbr[int(month)]):
                    yield from (f"{day} {name} {year}", f"{name} {day}; {year}")
    elif ends := _RANGE.fullmatch(figure):
        yield from (f"{ends[1]} {word} {ends[2]}" for word in ("to", "and", "through"))


def _sentences(text: str) -> list[Span]:
    quotations = [found.span() for found in _QUOTATION.finditer(text)]
    spans: list[Span] = []
    start = 0
    for end in [*(end for found in _END.finditer(text) if (end := _end_of(found, quotations))), len(text)]:
        if _ITEM.fullmatch(text[start:end].rstrip()) and "\n" not in text[start:end]:
            continue
        if spans and _ONLY_MARKS.fullmatch(text[start:end]):  # Such as "Source: [1]", on a line of its own.
            spans[-1] = (spans[-1][0], end)
        elif text[start:end].strip():
            spans.append((start, end))
        start = end
    return spans


def _end_of(found: re.Match[str], quotations: list[Span]) -> int | None:
    text = found.string
    if not found["stop"] or "\n" in found["gap"]:
        return found.end()
    if _within(found.end(), quotations) or (found["stop"].isascii() and not found["gap"]):
        return None
    goes_on = text[found.end() : found.end() + 1].islower()
    if found["marks"]:  # In "It rose. [2] says why", the mark opens the next sentence.
        return (
            found.start("marks") if goes_on and found["marks"].startswith(" ") and found["stop"] == "." else found.end()
        )
    return None if goes_on or _ABBREVIATION.search(text[max(found.start() - 8, 0) : found.start()]) else found.end()


def _numbers(listed: str) -> Iterator[int]:
    for part in re.split("[,;]", listed):
        ends = [int(each) for each in re.findall(r"\d+", part)]
        is_range = len(ends) == 2 and 0 < ends[1] - ends[0] <= _LONGEST_RANGE
        yield from range(ends[0], ends[1] + 1) if is_range else ends


def _within(at: int, spans: list[Span]) -> bool:
    return any(start < at < end for start, end in spans)
