"""What a search takes, and what it returns."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError, require_positive
from colpali_rag.types.page import Page
from colpali_rag.util.strings import shown

Mode = Literal["visual", "text", "hybrid"]
Query = str | Image.Image | ArrayLike
Where = Mapping[str, Any]

_MOST_NEIGHBOURS = 100
_CANDIDATES = 20


class Reranker(Protocol):
    """A second model, which reads a query together with each of the pages that a search has found."""

    def score(self, query: str, pages: Sequence[Page]) -> Sequence[float]:
        """Say how well each page answers a query.

        Args:
            query: The search's text.
            pages: The candidates, with their `text` and `image()`.

        Returns:
            A number for each page, higher for a better one. A page that gets NaN keeps its rank.
        """


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """All that a search takes besides its query, checked once. `PageIndex.search` describes each."""

    k: int = 4
    where: Where | None = None
    mode: Mode = "visual"
    exact: bool = False
    max_per_document: int | None = None
    min_score: float | None = None
    neighbours: int = 0
    contains: str | None = None
    reranker: Reranker | str | None = None
    candidates: int | None = None

    def __post_init__(self) -> None:
        require_positive("k", self.k)
        if self.max_per_document is not None:
            require_positive("max_per_document", self.max_per_document)
        if self.mode not in get_args(Mode):
            raise InputError(f"mode must be visual, text or hybrid, not {self.mode!r}.")

        score = self.min_score
        if score is not None:
            if isinstance(score, bool) or not isinstance(score, numbers.Real) or math.isnan(score):
                raise InputError(f"min_score must be a number, such as 0.5, not {shown(score)}.")
            if self.mode != "visual":
                raise InputError(f"min_score needs mode='visual', since {self.mode} scores have no scale.")

        reach = self.neighbours
        if isinstance(reach, bool) or not isinstance(reach, int) or not 0 <= reach <= _MOST_NEIGHBOURS:
            raise InputError(f"neighbours must be a whole number from 0 to {_MOST_NEIGHBOURS}, not {shown(reach)}.")

        phrase = self.contains
        if phrase is not None and not (isinstance(phrase, str) and any(map(str.isalnum, phrase))):
            raise InputError(f"contains must be a phrase with a letter or a digit in it, not {shown(phrase)}.")
        self._check_reranking()

    def _check_reranking(self) -> None:
        given = self.reranker
        is_usable = isinstance(given, str) or any(callable(getattr(given, name, None)) for name in ("score", "predict"))
        if given is not None and not is_usable:
            raise InputError(
                "reranker is a name or URL for load_reranker, a CrossEncoder, or an object with score(query, pages), "
                f"not a {type(given).__name__}."
            )
        if self.candidates is not None:
            require_positive("candidates", self.candidates)
            if given is None:
                raise InputError("candidates is how many pages a reranker reads. Give a reranker too.")
            if self.candidates < self.k:
                raise InputError(f"candidates is {self.candidates}, and must be at least k, which is {self.k}.")

    @property
    def depth(self) -> int:
        """How many pages a reranker reads."""
        return self.candidates or max(_CANDIDATES, self.k)

    def keywords(self) -> dict[str, Any]:
        """As `PageIndex.search` takes them."""
        return dict(vars(self))


@dataclass(frozen=True)
class Hit:
    """A page that a search found.

    Args:
        page: The page.
        score: Higher is better. A visual score is at most 1; the others only order one query's hits.
    """

    page: Page
    score: float

    def to_dict(self) -> dict[str, Any]:
        """Give the hit as plain values.

        Returns:
            `page`, as `Page.to_dict` gives it, and `score`.
        """
        return {"page": self.page.to_dict(), "score": float(self.score)}

    def _repr_html_(self) -> str:
        return self.page._repr_html_(f" ({self.score:.3f})")


class Hits(list[Hit]):
    """What a search returns: a list of hits, best first, that Jupyter shows as thumbnails.

    Args:
        hits: The list's items.

    Attributes:
        pending: How many of the pages searched have not been embedded yet, and so could match only by text.
        timings: The seconds that went on `encode`, `search` and, where there was a reranker, `rerank`. Queries that
            are encoded together share that time equally.
    """

    pending: int = 0

    def __init__(self, hits: Iterable[Hit] = (), /) -> None:
        super().__init__(hits)
        self.timings: dict[str, float] = {"encode": 0.0, "search": 0.0}

    def _repr_html_(self) -> str:
        return "".join(hit._repr_html_() for hit in self) or "<p>No pages found.</p>"
