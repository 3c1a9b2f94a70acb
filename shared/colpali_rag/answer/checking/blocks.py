"""Cut an answer into its Markdown blocks, and those into sentences."""

import functools
import itertools
import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from colpali_rag.text.facts import QUOTATION
from colpali_rag.text.matching import Span

# The callers put this in place of each character of a mark.
MARKED = "\ufffc"

_END = re.compile(
    r"""(?P<stop>[.!?\u3002\uff01\uff1f])["'\u201d\u2019\u00bb)*_]*"""
    rf"(?P<marks>(?:,? ?{MARKED}+)*)(?P<gap>\s*)|[\r\n]+"
)
_ABBREVIATION = re.compile(
    r"(?<![\w'])(?:[^\W\d]|nos?|pp|approx|ca|vs|fig|sec|art|vol|mrs?|ms|dr|st|est|incl"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\Z",
    re.IGNORECASE,
)
# "28. Oktober 2021" is one date.
_DAY_BEFORE_MONTH = re.compile(rf"(?<![\d.,])\d\d?\. [^\W\d{MARKED}]+\.? \d{{4}}")
_ITEM_NUMBER = re.compile(r"^[ \t>#*_-]*\(?(\d{1,3}[.)])[*_]*(?=[ \t])", re.MULTILINE)
_ROW_NUMBER = re.compile(r"^[ \t]*\|[ *]*(\d{1,3})[ .*]*\|", re.MULTILINE)
_BULLET = re.compile(r"\s*[\u2022\u25cf\u25aa\u2013]")
_LEADS_IN = re.compile(rf":[\s*_{MARKED}]*\Z")


class Block(NamedTuple):
    """A paragraph, or a list or table with the line that leads into it. Its first `heading` sentences are that line."""

    sentences: list[Span]
    heading: int


def without_numbering(text: str) -> str:
    """The numbers of items and of rows are no figures. Spaces take their place, so that all else stays where it is."""
    spans = [found.span(1) for found in _ITEM_NUMBER.finditer(text)]
    for table in re.finditer(r"(?:^[ \t]*\|.*\n?)+", text, re.MULTILINE):
        rows = list(_ROW_NUMBER.finditer(text, *table.span()))
        if len(rows) > 1 and [int(row[1]) for row in rows] == list(range(1, len(rows) + 1)):
            spans += [row.span(1) for row in rows]
    return overwritten(text, spans, " ")


def overwritten(text: str, spans: list[Span], filler: str) -> str:
    letters = list(text)
    for start, end in spans:
        letters[start:end] = filler * (end - start)
    return "".join(letters)


def read_blocks(text: str, plain: str) -> list[Block]:
    """`plain` is the same text without its numbering, and with `MARKED` for its marks."""
    line_starts = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text)), len(text)]
    blocks: list[Block] = []
    was_list = False
    leads_in = False
    for token in _parser().parse(text):
        if token.level or not token.map or token.type == "hr":
            continue
        start, end = (line_starts[min(line, len(line_starts) - 1)] for line in token.map)
        sentences = _sentences(plain, start, end)
        is_list = token.type.endswith("list_open") or bool(_BULLET.match(text, start))

        heading = int(token.type == "table_open")
        if leads_in:
            lead = blocks.pop().sentences
            blocks.append(Block(lead + sentences, len(lead) + heading))
        elif is_list and was_list:
            blocks[-1].sentences.extend(sentences)
        else:
            leads = [at for at, span in enumerate(sentences[:-1], 1) if _LEADS_IN.search(plain, *span)]
            blocks.append(Block(sentences, leads[0] if leads else heading))
        was_list = is_list
        leads_in = bool(_LEADS_IN.search(plain, start, end))
    return blocks


@functools.cache
def _parser() -> MarkdownIt:
    # With these rules, "[1]: ..." would vanish as the definition of a link, and an indented line would be code.
    return MarkdownIt("js-default").disable(["reference", "code"])


def _sentences(text: str, start: int, end: int) -> list[Span]:
    whole = [found.span() for kind in (QUOTATION, _DAY_BEFORE_MONTH) for found in kind.finditer(text, start, end)]
    ends = [at for found in _END.finditer(text, start, end) if (at := _end_of(found, whole))]
    return [(first, last) for first, last in itertools.pairwise([start, *ends, end]) if text[first:last].strip()]


def _end_of(found: re.Match[str], whole: list[Span]) -> int | None:
    text = found.string
    if not found["stop"] or "\n" in found["gap"]:
        return found.end()
    if any(start < found.end() < end for start, end in whole) or (found["stop"].isascii() and not found["gap"]):
        return None
    goes_on = text[found.end() : found.end() + 1].islower()
    if found["marks"]:
        # In "It rose. [2] says why", the mark opens the next sentence.
        opens = goes_on and found["marks"].startswith(" ") and found["stop"] == "."
        return found.start("marks") if opens else found.end()
    return None if goes_on or _ABBREVIATION.search(text[max(found.start() - 8, 0) : found.start()]) else found.end()
