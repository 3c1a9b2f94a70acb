"""An answer and its checked citations."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from colpali_rag.types.geometry import Box
from colpali_rag.types.page import Page
from colpali_rag.types.search import Hit
from colpali_rag.util.strings import counted


@dataclass(frozen=True)
class Citation:
    """One [n] in an answer, held against its page.

    Args:
        number: The n.
        page: The page. `None` if there is no such page, or if it is a passage of text.
        claim: What it answers for: its sentence, and the unmarked text before it in its paragraph, list or table.
        status: "found" if each figure, date and quotation in the claim is printed on a page that the claim cites,
            and "missing" if one is not, which is also true of a correct sum. "unchecked" if the claim has none, if
            the page has no text, if OCR did not read one, or if only the other cited pages print them. "invalid" if
            there is no such page.
        boxes: Where on this page they are printed. Where a scan has none, `ask` gives the regions that matched the
            question.
        missing: The figures, dates and quotations that were not found.
        span: Where its brackets are in the answer's text, as a slice's start and end.
    """

    number: int
    page: Page | None
    claim: str
    status: Literal["found", "missing", "unchecked", "invalid"]
    boxes: list[Box] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    span: tuple[int, int] = (0, 0)

    def __post_init__(self) -> None:
        # Serializers give a tuple back as a list.
        object.__setattr__(self, "span", tuple(self.span))

    def to_dict(self) -> dict[str, Any]:
        """Give the citation as plain values.

        Returns:
            Its fields, ready for JSON, with `page` as `Page.to_dict` gives it.
        """
        return {
            "number": self.number,
            "page": self.page.to_dict() if self.page else None,
            "claim": self.claim,
            "status": self.status,
            "boxes": [list(box) for box in self.boxes],
            "missing": list(self.missing),
            "span": list(self.span),
        }


@dataclass(frozen=True)
class Usage:
    """What an answer cost, as its server counted.

    Args:
        prompt_tokens: Those that the model read, images included.
        completion_tokens: Those that it wrote.
    """

    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Coverage:
    """How much of the index an answer was made from.

    Args:
        pages_read: The pages that the model was shown.
        documents_read: The documents that those are from.
        documents_in_scope: The documents that the filter let the search choose from.
    """

    pages_read: int = 0
    documents_read: int = 0
    documents_in_scope: int = 0

    def __str__(self) -> str:
        pages = counted(self.pages_read, "page")
        return f"Read {pages} from {self.documents_read:,} of {counted(self.documents_in_scope, 'document')}."


@dataclass(frozen=True)
class Answer:
    """What a language model made of the pages.

    Args:
        text: The answer. A citation [n] in it is `pages[n - 1]`.
        hits: The pages that the model was shown, with their scores.
        citations: One for each [n], in order.
        finish_reason: As the server gave it. Anything but "stop" may mean that the answer is cut short.
        usage: `None` if the server did not say.
        parsed: With a `schema`, the answer as that.
        warnings: Reasons to doubt it, such as that it was cut short. They are logged too.
        unsupported: Each figure, date and quotation that is printed neither in the question nor on the pages cited
            for it, or where none is cited, on any page shown. What is cited to a scan cannot be told, and is not here.
        coverage: How much the model read.
        timings: The seconds that went on `encode` and `search`, and on `rerank` and `generate` where they ran.
    """

    text: str
    hits: list[Hit]
    citations: list[Citation] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage | None = None
    parsed: object = None
    warnings: list[str] = field(default_factory=list)
    unsupported: list[str] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    timings: dict[str, float] = field(default_factory=dict, compare=False)

    @property
    def pages(self) -> list[Page]:
        """The pages that the model was shown, in the order of their citation numbers."""
        return [hit.page for hit in self.hits]

    def to_dict(self) -> dict[str, Any]:
        """Give the answer as plain values, without its pages' images.

        Returns:
            Its fields, ready for JSON.
        """
        return {
            "text": self.text,
            "hits": [hit.to_dict() for hit in self.hits],
            "citations": [citation.to_dict() for citation in self.citations],
            "finish_reason": self.finish_reason,
            "usage": asdict(self.usage) if self.usage else None,
            "parsed": to_jsonable_python(self.parsed),
            "warnings": list(self.warnings),
            "unsupported": list(self.unsupported),
            "coverage": asdict(self.coverage),
            "timings": dict(self.timings),
        }

    def __str__(self) -> str:
        return self.text
