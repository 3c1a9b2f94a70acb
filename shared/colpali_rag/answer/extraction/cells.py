"""Hold an extracted value against the page that the model named for it."""

import math
import re
from decimal import Decimal
from typing import Any

from colpali_rag.answer.checking.evidence import Evidence
from colpali_rag.answer.extraction.fields import Reading
from colpali_rag.answer.requests import leaves
from colpali_rag.text.facts import Phrase, read_facts
from colpali_rag.types import Cell

_NOTHING = re.compile(r"\W*|null|none|n/?a|unknown|not (?:found|stated|specified|provided|available|given)\.?", re.I)
# These may stand around a figure or a date, and be printed otherwise or elsewhere.
_DRESSING = re.compile(r"\W*(?:[A-Z]{3}|thousand|million|billion|T00:00:00Z?)?\W*(?:[A-Z]{3})?\W*")


def is_empty(reading: Reading, shown: list[Evidence]) -> bool:
    """Models also say "not found" in words. Where the named page prints those very words, they are its value."""
    value = reading.value
    if isinstance(value, str) and _NOTHING.fullmatch(value.strip()):
        page = _named(reading, shown)
        return not (page and reading.label and page.prints(Phrase(value)))
    return not list(leaves(value)) or (isinstance(value, float) and math.isnan(value))


def checked_cell(reading: Reading, typed: Any, shown: list[Evidence]) -> Cell:
    page = _named(reading, shown)
    if page is None:
        return Cell(typed, None, [], "invalid")

    facts = [_fact(leaf) for leaf in leaves(reading.value) if not isinstance(leaf, bool) and leaf != ""]
    if not facts or not page.has_text:
        return Cell(typed, page.page, [], "unchecked")
    printed = [fact for fact in facts if page.prints(fact)]
    if printed == facts:
        return Cell(typed, page.page, page.boxes(printed), "found")
    return Cell(typed, page.page, page.boxes(printed), "unchecked" if page.is_ocr else "missing")


def _named(reading: Reading, shown: list[Evidence]) -> Evidence | None:
    if reading.label is None and len(shown) == 1:
        return shown[0]
    return dict(enumerate(shown, 1)).get(reading.label or 0)


def _fact(value: str | float) -> Phrase:
    """A figure or a date may be printed in any form. Anything else, such as a name or a code, must stand as it is."""
    text = value if isinstance(value, str) else f"{Decimal(str(value)).normalize():f}"
    facts = read_facts(text)
    if len(facts) == 1:
        before, _, after = text.partition(facts[0].written)
        is_a_code = re.search(r"[A-Za-z][-/#]?\Z", before) or re.match(r"[-/]\w", after)
        if not is_a_code and all(_DRESSING.fullmatch(side) for side in (before, after)):
            return facts[0]
    return Phrase(text)
