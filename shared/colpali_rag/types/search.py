"""What a search takes, and what it returns."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.errors import InputError, require_positive
from colpali_rag.types.page import Page
from colpali_rag.util.strings import shown

Mode = Literal["visual", "text", "hybrid"]
Query = str | Image.Image | ArrayLike
Where = Mapping[str, Any]

_MOST_NEIGHBOURS = 100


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

    def _repr_html_(self) -> str:
        return self.page._repr_html_(f" ({self.score:.3f})")


class Hits(list[Hit]):
    """What a search returns: a list of hits, best first, that Jupyter shows as thumbnails.

    Attributes:
        pending: How many of the pages searched have not been embedded yet, and so could match only by text.
    """

    pending: int = 0

    def _repr_html_(self) -> str:
        return "".join(hit._repr_html_() for hit in self) or "<p>No pages found.</p>"
