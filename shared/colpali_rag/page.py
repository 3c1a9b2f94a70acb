"""The values that callers get back: pages, hits and documents."""

import base64
import html
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from PIL import Image

from colpali_rag.errors import InputError, NotFoundError
from colpali_rag.imaging import JPEG, from_bytes, shrink, to_jpeg
from colpali_rag.metadata import Metadata


def file_name_of(source: str) -> str:
    return re.split(r"[/\\]", source)[-1] if re.match(r"[A-Za-z]:\\|\\\\", source) else source.split("/")[-1]


def split_page_id(page_id: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)#page=([0-9]{1,9})", page_id, re.DOTALL) if isinstance(page_id, str) else None
    if not match:
        raise InputError(f"{page_id!r} is not a page id. One looks like 'report.pdf#page=3'.")
    return match[1], int(match[2])


@dataclass(frozen=True)
class Page:
    """One page of a document. `number` counts from 1; `label` is the number as printed."""

    source: str
    number: int
    label: str = ""
    text: str = field(default="", repr=False)
    metadata: Metadata = field(default_factory=dict, hash=False)
    # Gives a PIL image or the bytes of an image file. None for a page that has no image.
    loader: Callable[[], Image.Image | bytes] | None = field(default=None, repr=False, compare=False)

    @property
    def id(self) -> str:
        return f"{self.source}#page={self.number}"

    @property
    def file_name(self) -> str:
        return file_name_of(self.source)

    @property
    def has_image(self) -> bool:
        return self.loader is not None

    def image(self) -> Image.Image:
        """The page as an RGB picture, loaded now."""
        loaded = self._load()
        return from_bytes(loaded) if isinstance(loaded, bytes) else loaded.copy()

    def jpeg(self, max_size: int | None = None) -> bytes:
        """The page as a JPEG file whose longest edge is at most `max_size`."""
        loaded = self._load()
        image = from_bytes(loaded) if isinstance(loaded, bytes) else loaded
        fitted = shrink(image, max_size) if max_size else image
        if isinstance(loaded, bytes) and fitted.format == "JPEG":
            return loaded
        return to_jpeg(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))

    def all_metadata(self) -> Metadata:
        """The user's metadata with the reserved keys that name this page."""
        return {
            **self.metadata,
            "page_id": self.id,
            "source": self.source,
            "file_name": self.file_name,
            "page_number": self.number,
            "page_label": self.label or str(self.number),
        }

    def _load(self) -> Image.Image | bytes:
        if self.loader is None:
            raise NotFoundError(f"{self.id} has no image: it was indexed without one. Use its text.")
        return self.loader()

    def _repr_html_(self, note: str = "") -> str:
        if self.has_image:
            data = base64.b64encode(self.jpeg(360)).decode()
            body = f'<img alt="" style="border:1px solid #8886" src="data:{JPEG};base64,{data}">'
        else:
            body = f"<p>{html.escape(self.text[:300])}</p>"
        caption = html.escape(f"{self.file_name}, page {self.number}{note}")
        style = "display:inline-block;vertical-align:top;max-width:360px;margin:6px"
        return f'<figure style="{style}">{body}<figcaption>{caption}</figcaption></figure>'


@dataclass(frozen=True)
class Hit:
    """A page that a search found. A higher score is better."""

    page: Page
    score: float

    def _repr_html_(self) -> str:
        return self.page._repr_html_(f" ({self.score:.3f})")


class Hits(list[Hit]):
    """A plain list that Jupyter shows as thumbnails."""

    def _repr_html_(self) -> str:
        return "".join(hit._repr_html_() for hit in self) or "<p>No pages found.</p>"


@dataclass(frozen=True)
class Document:
    """An indexed document. `version` changes whenever its content or metadata does."""

    source: str
    pages: int
    metadata: Metadata = field(hash=False)
    version: str
