"""Hold each citation of an answer against the text of its page."""

import functools
import logging
from collections.abc import Iterable

from colpali_rag.answer.claims import Claim, checkables, read_claims
from colpali_rag.answer.passages import unique_contexts
from colpali_rag.errors import InputError, NotFoundError, StoreError
from colpali_rag.reading.nodes import Node, as_context
from colpali_rag.text.matching import Text
from colpali_rag.types import Citation, Hit, Page, layout_of
from colpali_rag.types.geometry import NO_LAYOUT, Layout

logger = logging.getLogger(__name__)


def check_citations(text: str, pages: Iterable[Page | Hit | Node | str]) -> list[Citation]:
    """Look for each figure and quotation of a cited sentence on the pages that it cites. No model is used.

    It shows that they are printed there, not that the sentence is right about them.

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
    contexts = unique_contexts(item.page if isinstance(item, Hit) else as_context(item) for item in pages)
    sources = {number: _Source(context) for number, context in enumerate(contexts, 1)}
    return [citation for claim in read_claims(text) for citation in _check(claim, sources)]


class _Source:
    def __init__(self, context: Page | str) -> None:
        self.page = context if isinstance(context, Page) else None
        self._text = context.text if isinstance(context, Page) else context
        self.has_text = bool(self._text.strip())

    def prints(self, forms: list[str]) -> bool:
        return any(self._read.find(form) for form in forms)

    @functools.cached_property
    def layout(self) -> Layout:
        try:
            return layout_of(self.page) if self.page else NO_LAYOUT
        except (NotFoundError, StoreError) as error:  # The answer stands without its boxes.
            logger.warning("%s", error)
            return NO_LAYOUT

    @functools.cached_property
    def _read(self) -> Text:
        return Text(self._text)


def _check(claim: Claim, sources: dict[int, _Source]) -> list[Citation]:
    cited = [sources[mark.number] for mark in claim.marks if mark.number in sources]
    pages = [source.page for source in cited if source.page]
    names = [name for page in pages for name in (page.source, page.file_name) if "." in name]
    numbers = [number for page in pages for number in (str(page.number), page.label) if number]
    wanted = checkables(claim.text, names, numbers)
    missing = [item for item, forms in wanted.items() if not any(source.prints(forms) for source in cited)]
    # What was not found may be on a cited scan.
    is_open = not wanted or (missing and not all(source.has_text for source in cited))
    citations = []
    for number, span in claim.marks:
        source = sources.get(number)
        if source is None:
            citations.append(Citation(number, None, claim.text, "invalid", span=span))
            continue
        here = [form for forms in wanted.values() if source.prints(forms) for form in forms]
        boxes = source.layout.find(here) if here else []
        if is_open or not source.has_text:
            citations.append(Citation(number, source.page, claim.text, "unchecked", boxes, span=span))
        else:
            citations.append(
                Citation(number, source.page, claim.text, "missing" if missing else "found", boxes, missing, span)
            )
    return citations
