"""Find an answer's citation marks, in the many ways that models write them, and leave other brackets alone."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from colpali_rag.text.matching import Span

_NUMBER = r"\d{1,9}(?: *[\u2013-] *\d{1,9})?"
_NUMBERS = rf"{_NUMBER}(?: *(?:[,;&]|,? and) *[\^#]?{_NUMBER})*"
_KIND = r"(?:sources?|src|docs?|documents?|refs?|references?|cite|citations?|images?|passages?|context|s)[ .:_#]*"
_PLACE = r"(?:pages?|pp?\.?|slides?) ?"
_BRACKETS = re.compile(
    r"\\?[\[\u3010\uff3b]{1,2}(?P<inside>[^\[\]\u3010\u3011\uff3b\uff3d\n]{1,200}?)\\?[\]\u3011\uff3d]{1,2}"
    r"(?:\((?:https?://|#)[^()\s]*\))?"
    rf"|\((?P<named>(?:sources?|refs?|references?)[ .:#]*{_NUMBERS}(?:, *{_PLACE}{_NUMBERS})?)\)"
    r"|<sup>\[?(?P<raised>[\d, -]+)\]?</sup>"
    # Not a power, as in m² or 10³.
    r"|(?:(?<=[.,;:!?%])|(?<=[^\W\d]{4}))(?P<superscript>[\u00b9\u00b2\u00b3\u2074-\u2079]{1,2})",
    re.IGNORECASE,
)
_SUPERSCRIPTS = str.maketrans("\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079", "123456789")
# What follows the numbers says where on the page, or in which file.
_CITING = re.compile(
    rf" *(?P<kind>\^|#|{_KIND})?(?P<numbers>{_NUMBERS}(?:(?:, *| and ){_KIND}{_NUMBERS})*)"
    rf"(?P<where>(?::\d+)?\u2020.*|[,:]? *\(?{_PLACE}\d.*|[,:] *[^\W\d].*\.\w{{3,4}}\b.*|: +[^\W\d].*)? *",
    re.IGNORECASE,
)
_BY_PAGE = re.compile(rf" *{_PLACE}({_NUMBERS}) *", re.IGNORECASE)
_PLAIN = re.compile(rf" *{_NUMBERS} *")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_VARIABLE = re.compile(r"(?:(?<![\w'\u2019])[a-z]|_[a-z]+|\b[a-z]{2,}[A-Z]\w*|\b(?:arr|array|lst|args|argv))\Z")
_LONGEST_RANGE = 50
_MOST_LABELS = 99


class Mark(NamedTuple):
    """One cited number, with the place of the brackets that hold it."""

    number: int
    span: Span


def find_marks(text: str, page_numbers: Sequence[int | None]) -> list[Mark]:
    """`page_numbers` has an item for each thing that the model was shown: its place in its document, if it has one."""
    code = [found.span() for found in _CODE.finditer(text)]
    marks: list[Mark] = []
    for found in _BRACKETS.finditer(text):
        if any(start < found.start() < end for start, end in code):
            continue

        inside = next(filter(None, found.groups())).translate(_SUPERSCRIPTS)
        numbers = _cited(inside, page_numbers)
        follows_a_mark = bool(marks) and marks[-1].span[1] == found.start()
        if found["superscript"] and numbers and numbers[0] > len(page_numbers):
            continue
        if found["inside"] and _PLAIN.fullmatch(inside) and _is_text(found, numbers, len(page_numbers), follows_a_mark):
            continue
        marks += [Mark(number, _own_span(found)) for number in numbers]
    return marks


def _own_span(found: re.Match[str]) -> Span:
    """Without a bracket that belongs to the text around it, as the last one in "[see [1]]" does."""
    spare = found[0].count("]") - found[0].count("[")
    return found.start() + max(-spare, 0), found.end() - max(spare, 0)


def _cited(inside: str, page_numbers: Sequence[int | None]) -> list[int]:
    if by_page := _BY_PAGE.fullmatch(inside):
        # The prompt gives a page both numbers. This is the one that it calls a page.
        numbers = list(_numbers(by_page[1]))
        labels = [label for label, number in enumerate(page_numbers, 1) if number in numbers]
        return labels if set(numbers) <= set(page_numbers) else numbers
    parts = [_CITING.fullmatch(part) for part in inside.split(";")]
    return [number for part in parts if part for number in _numbers(part["numbers"])] if all(parts) else []


def _is_text(found: re.Match[str], numbers: list[int], shown: int, follows_a_mark: bool) -> bool:
    """Whether bare numbers in brackets are a year, an interval or a subscript."""
    unknown = [number for number in numbers if not 1 <= number <= shown]
    if any(number > _MOST_LABELS for number in unknown):
        return True
    if len(numbers) > 1 and (0 in numbers or (unknown == numbers and max(numbers) > 9)):
        return True

    before = found.string[max(found.start() - 30, 0) : found.start()]
    if follows_a_mark or not re.search(r"[A-Za-z_\]]\Z", before):
        return False
    return numbers == [0] or bool(re.search(r"\w\[\d+\]\Z", before) or _VARIABLE.search(before))


def _numbers(listed: str) -> Iterator[int]:
    for part in re.findall(_NUMBER, listed):
        ends = [int(each) for each in re.findall(r"\d+", part)]
        is_range = len(ends) == 2 and 0 < ends[1] - ends[0] <= _LONGEST_RANGE
        yield from range(ends[0], ends[1] + 1) if is_range else ends
