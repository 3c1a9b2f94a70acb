"""Say which part of an answer each mark answers for."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from colpali_rag.answer.checking.blocks import MARKED, Block, overwritten, read_blocks, without_numbering
from colpali_rag.answer.checking.marks import Mark, find_marks
from colpali_rag.text.facts import read_facts
from colpali_rag.text.matching import Span

_CUE = r"(?:(?:data )?sources?|see|references?|citations?|cited|quellen?|fuentes?|fontes?|来源|出典)(?: used)?"
_GROUP = re.compile(rf"{MARKED}+(?:(?:[ ,;&]|and)*{MARKED}+)*")
_CUE_ALONE = re.compile(rf"[\W_]*{_CUE}[\W_]*", re.IGNORECASE)
_SOURCE_LINE = re.compile(
    rf"[^\w{MARKED}]*_*(?:{_CUE}[*_]*\s*[:\uff1a].*|(?:{_CUE}[\W_]*)?{_GROUP.pattern}[\W_]*"
    # An entry in a list of sources names a file or a page.
    rf"|{_GROUP.pattern}(?::.*|[^{MARKED}]*(?:\.[a-z]{{3,4}}|\b(?:pages?|pp?\.) ?[\d\u2013-]+)[\W_]*))\s*",
    re.IGNORECASE,
)


@dataclass
class Claim:
    """Some marks, and the parts of the answer that they answer for. Text that no mark covers is a claim with none."""

    marks: list[Mark]
    spans: list[Span]
    # These are the other marks of its sentence, whose pages may hold a date that the whole sentence is about.
    beside: list[Mark] = field(default_factory=list)


class Claims:
    """An answer, cut into claims. `plain` is its text with neither marks nor numbering, and each character in place."""

    def __init__(self, text: str, page_numbers: Sequence[int | None]) -> None:
        self._marks = find_marks(text, page_numbers)
        self._text = overwritten(without_numbering(text), [mark.span for mark in self._marks], MARKED)
        self.plain = self._text.replace(MARKED, ";")
        self.all: list[Claim] = []
        # No mark has covered these sentences so far.
        self._unclaimed: list[Span] = []
        # This is the claim of the line of sources that has just been read, if one has.
        self._sources: Claim | None = None
        self._in_source_list = False

        for block in read_blocks(text, self._text):
            self._read(block)
        self.all += [Claim([], [span]) for span in self._unclaimed]

    def _read(self, block: Block) -> None:
        waiting: list[Span] = []
        leading: Claim | None = None
        for at, span in enumerate(block.sentences):
            marks = [mark for mark in self._marks if span[0] <= mark.span[0] < span[1]]
            if not marks and _CUE_ALONE.fullmatch(self._text, *span):
                self._in_source_list = True
            elif marks and (self._in_source_list or _SOURCE_LINE.fullmatch(self._text, *span)):
                self._read_sources(span, marks, waiting)
                waiting = []
            elif marks:
                claims = self._of_sentence(span, marks)
                claims[0].spans[:0] = waiting
                self.all += claims
                waiting = []
                leading = claims[-1] if at < block.heading else None
                self._sources = None
            else:
                waiting.append(span)
                self._sources = None
                self._in_source_list = False

        # A mark in a table's head, or in "as follows [1]:", answers for what follows.
        (leading.spans if leading else self._unclaimed).extend(waiting)
        self._in_source_list = self._in_source_list and not self._sources

    def _read_sources(self, span: Span, marks: list[Mark], waiting: list[Span]) -> None:
        """On a line of its own, "Source: [1]" answers for all that is unmarked above it."""
        if not self._text[: span[0]].rpartition("\n")[2].strip():
            waiting = self._unclaimed + waiting
            self._unclaimed = []

        if self._sources:
            self._sources.marks += marks
        elif waiting or not self.all:
            self._sources = Claim(marks, [*waiting, span])
            self.all.append(self._sources)
        else:
            # It only repeats what the text above has cited.
            for mark in marks:
                same = [claim for claim in self.all if any(each.number == mark.number for each in claim.marks)]
                (same or self.all)[-1].marks.append(mark)

    def _of_sentence(self, span: Span, marks: list[Mark]) -> list[Claim]:
        """In "North made 42 [1] and South 24 [2]", each mark has its own part. Otherwise they share the sentence."""
        start, end = span
        cuts = [start, *(group.end() for group in _GROUP.finditer(self._text, start, end))]
        parts = list(zip(cuts, [*cuts[1:-1], end], strict=False))
        each_has_facts = all(read_facts(self.plain[first:last]) for first, last in itertools.pairwise(cuts))
        if len(parts) < 2 or not each_has_facts:
            return [Claim(marks, [span])]
        return [
            Claim([mark for mark in marks if first <= mark.span[0] < last], [(first, last)], marks)
            for first, last in parts
        ]
