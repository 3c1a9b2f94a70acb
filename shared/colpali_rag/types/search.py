"""What a search takes, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike
from PIL import Image

from colpali_rag.types.page import Page

Mode = Literal["visual", "text", "hybrid"]
Query = str | Image.Image | ArrayLike
Where = Mapping[str, Any]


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
