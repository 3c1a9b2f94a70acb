"""What the pipeline asks of every kind of input."""

import hashlib
import json
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field

from colpali_rag.reading.render import Recipe, Rendered, Renderer
from colpali_rag.store.models import StoredPage
from colpali_rag.store.originals import Original
from colpali_rag.store.store import Store
from colpali_rag.types import Transcript
from colpali_rag.util.metadata import Metadata


@dataclass
class DocumentInput(ABC):
    """A document on its way in. The pipeline calls `prepare`, `open` and `inspect`, and then `read` for each page."""

    source: str
    # None keeps what is stored.
    metadata: Metadata | None = None
    page_metadata: dict[int, Metadata] = field(default_factory=dict)
    stamp: str | None = None
    root: str | None = None
    # This is its share of the progress bar.
    weight: int = 1
    # The digest is that of the file which its pages come from, where that is known.
    file_digest: str | None = None
    # This is known once the input has been inspected.
    original: Original | None = None
    # This is the id of the index that it is copied from.
    copied_from: str | None = None
    needs_model = True

    def prepare(self, store: Store) -> None:  # noqa: B027
        """Look at what is stored. It is called first, while no other writer can change the source."""

    def pixels_of(self, number: int) -> str | None:
        """A digest of the page's image, if it was given as one."""
        return None

    def transcript_of(self, number: int) -> Transcript | None:
        """What OCR had read on the page, if it was given with that."""
        return None

    @abstractmethod
    def open(self, cleanup: ExitStack) -> str:
        """Return a digest of the content."""

    @abstractmethod
    def inspect(self, renderer: Renderer) -> tuple[list[int], list[str]]:
        """Return the page numbers, and any warnings."""

    @abstractmethod
    def read(self, number: int, renderer: Renderer, recipe: Recipe) -> Rendered | StoredPage | str:
        """Return a page to encode, a finished page, or why this page is left out."""

    def version(self, content: str, metadata: Metadata) -> str:
        return version_of(self.source, content, metadata, self.page_metadata)


def version_of(source: str, content: str, metadata: Metadata, page_metadata: dict[int, Metadata]) -> str:
    """The same inputs give the same version, which is how a second run finds the first one's pages."""
    return digest([source, content, metadata, page_metadata])[:32]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
