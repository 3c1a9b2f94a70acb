"""Hold an answer against the text of its pages."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from colpali_rag.answer.checking.claims import Claim, Claims
from colpali_rag.answer.checking.evidence import Evidence
from colpali_rag.answer.passages import unique_contexts
from colpali_rag.errors import InputError
from colpali_rag.reading.nodes import Node, as_context
from colpali_rag.text.facts import Phrase, When, read_facts
from colpali_rag.types import Citation, Hit, Page

_PAGE_REFERENCE = re.compile(
    r"\b(?:pages?|pp?\.|slides?) ?(\d+(?:(?:, ?| and |[\u2013-])\d{1,3}(?![.,]?\d))*)(?![.,]?\d)", re.IGNORECASE
)
_COUNT = re.compile(r"\b(\d[\d,]*) (?:[a-z]+ )?(?:out )?of (?:the |all )?(\d+(?:,\d{3})*)\b")
# A link's address and a subscript state nothing.
_NOT_A_FACT = re.compile(r"(?<=\])\(https?://\S*\)|(?<=[A-Za-z_])(?:\[\d\d?\])+|&#\d+;")


def check_citations(text: str, pages: Iterable[Page | Hit | Node | str]) -> list[Citation]:
    """Look for an answer's figures, dates and quotations on the pages that it cites for them. No model is used.

    A mark answers for its sentence, and for all the unmarked text before it in its paragraph, list or table. The check
    shows that they are printed there, not that the answer is right about them.

    Args:
        text: An answer, with citations such as [1], `[1][2]` or [1, 2].
        pages: What the model was shown, as `build_prompt` numbers it: pages, hits, an adapter's nodes or documents,
            or passages of text.

    Returns:
        One `Citation` for each number, in order.

    Raises:
        InputError: `text` is not a string.

    Example:
        ```python
        from colpali_rag import PageIndex, check_citations

        with PageIndex("./index") as index:
            index.add("reports/annual.pdf")
            pages = [index.get("annual.pdf#page=2")]
            for citation in check_citations("North made 42 [1]. South made 420 [1].", pages):
                print(citation.status, citation.missing)
                # found []
                # missing ['420']
        ```
    """
    if not isinstance(text, str):
        raise InputError(f"text must be the answer's text, not a {type(text).__name__}.")
    return check_answer(text, pages).citations


class Checked(NamedTuple):
    """What `Answer` has under these names."""

    citations: list[Citation]
    unsupported: list[str]


def check_answer(text: str, pages: Iterable[Page | Hit | Node | str], question: str = "", note: str = "") -> Checked:
    """`note` is what the model was told of its sample. It may repeat those counts, which are on no page."""
    contexts = unique_contexts(item.page if isinstance(item, Hit) else as_context(item) for item in pages)
    shown = {number: Evidence(context) for number, context in enumerate(contexts, 1)}
    claims = Claims(text, [each.page.number if each.page else None for each in shown.values()])
    asked = Evidence(question)
    told = set(_COUNT.findall(note))
    plain = _COUNT.sub(lambda found: ";" * len(found[0]) if found.groups() in told else found[0], claims.plain)

    citations = []
    unsupported = []
    for claim in sorted(claims.all, key=lambda claim: claim.spans[0]):
        check = _Check(claim, plain, shown)
        citations += check.citations(text)
        unsupported += [fact.written for fact in check.missing if not (check.is_open or asked.prints(fact))]
    return Checked(sorted(citations, key=lambda citation: citation.span), list(dict.fromkeys(unsupported)))


class _Check:
    """One claim's facts, held against the pages that it cites, or against all if it cites none."""

    def __init__(self, claim: Claim, plain: str, shown: dict[int, Evidence]) -> None:
        self._claim = claim
        self._shown = shown
        cited = [shown[mark.number] for mark in claim.marks if mark.number in shown]
        pages = cited or list(shown.values())
        beside = [shown[mark.number] for mark in claim.beside if mark.number in shown]

        stated = _without_references("\n".join(plain[start:end] for start, end in claim.spans), shown)
        self._facts = read_facts(stated)
        self.missing = [
            fact
            for fact in self._facts
            if not any(page.prints(fact) for page in (pages + beside if isinstance(fact, When) else pages))
        ]

        # What was not found may be on a scan. Text that cites nothing gets that benefit from pages with no text only
        # if all are such.
        scans = [page for page in pages if not page.has_text]
        self.is_open = any(page.is_ocr for page in pages) or (bool(scans) and (bool(cited) or scans == pages))

    def citations(self, text: str) -> list[Citation]:
        claim = "".join(text[start:end] for start, end in self._claim.spans).strip()
        citations = []
        for number, span in self._claim.marks:
            evidence = self._shown.get(number)
            if evidence is None:
                citations.append(Citation(number, None, claim, "invalid", span=span))
                continue
            here = [fact for fact in self._facts if evidence.prints(fact)]
            status = self._status(here)
            missing = [fact.written for fact in self.missing if status == "missing"]
            citations.append(Citation(number, evidence.page, claim, status, evidence.boxes(here), missing, span))
        return citations

    def _status(self, here: list[Phrase]) -> Literal["found", "missing", "unchecked"]:
        if self.missing:
            return "unchecked" if self.is_open else "missing"
        # A year is on most pages of a report, and shows nothing about a figure beside it.
        telling = [fact for fact in self._facts if not (isinstance(fact, When) and fact.is_a_year)] or self._facts
        return "found" if any(fact in here for fact in telling) else "unchecked"


def _without_references(text: str, shown: dict[int, Evidence]) -> str:
    """Leave out what only says where a claim comes from: the names of the files shown, and their pages' numbers."""
    pages = [each.page for each in shown.values() if each.page]
    names = {name for page in pages for name in (page.source, page.file_name) if "." in name}
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", " ; ", text)

    known = {*map(str, shown), *(number for page in pages for number in (str(page.number), page.label))}

    def without_known(found: re.Match[str]) -> str:
        return re.sub(r"\d+", lambda number: " ; " if number[0] in known else number[0], found[1])

    return _NOT_A_FACT.sub(" ; ", _PAGE_REFERENCE.sub(without_known, text))
