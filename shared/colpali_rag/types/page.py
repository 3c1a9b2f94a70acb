"""A page of a document, whose image and word boxes are loaded when they are asked for."""

import base64
import copy
import html
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from PIL import Image
from pydantic_core import to_jsonable_python

from colpali_rag.errors import InputError, NotFoundError, require_positive
from colpali_rag.types.geometry import NO_LAYOUT, Box, Layout, Word, checked_box, in_pixels
from colpali_rag.util.images import JPEG, from_bytes, resize, shrink, to_jpeg, to_png
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import file_name_of

_LARGEST_DRAWING = 12_000


@dataclass(frozen=True)
class ImageWithWords:
    """The `loader` of a page that can say where its words stand."""

    jpeg: Callable[[], bytes]
    layout: Callable[[], Layout]

    def __call__(self) -> bytes:
        return self.jpeg()


@dataclass(frozen=True)
class Drawing(ImageWithWords):
    """The `loader` of a page whose original is kept."""

    draw: Callable[[int], Image.Image]
    crop: Callable[[Box, int], Image.Image]


@dataclass(frozen=True)
class LoadedImage:
    """The `loader` of a page that has been pickled or checkpointed, which needs no index."""

    data: bytes = field(repr=False)
    words: Layout = field(repr=False)

    def __call__(self) -> bytes:
        return self.data

    def layout(self) -> Layout:
        return self.words


Loader = Callable[[], Image.Image | bytes] | None


@dataclass(frozen=True)
class Page:
    """One page of a document. Pickling it loads its image, so that the copy needs no index.

    Args:
        source: The document's name in the index: its path, its URL, or the name that it was given.
        number: The page's place in the document, counted from 1.
        label: The page number as it is printed, such as "iv".
        text: The text layer. For a scan it is what OCR has read, or else empty.
        metadata: What was stored with the page.
        loader: Gives a PIL image or the bytes of an image file. `None` for a page that has no image.
        file_digest: The SHA-256 of the file that `read_pages` read it from. By this, `PageIndex.add_pages` tells
            more pages of a document from a new edition of it.
        text_source: Where `text` comes from: "file", or "ocr", which may have misread it. `None` if it is empty.
    """

    source: str
    number: int
    label: str = ""
    text: str = field(default="", repr=False)
    metadata: Metadata = field(default_factory=dict, hash=False)
    if TYPE_CHECKING:
        loader: Loader = None
    else:
        # It is no field, so that `asdict`, and FastAPI with it, never reaches the index behind it.
        loader: InitVar[Loader] = None
    file_digest: str | None = field(default=None, repr=False, compare=False)
    text_source: Literal["file", "ocr"] | None = field(default=None, repr=False, compare=False)

    def __post_init__(self, loader: Loader) -> None:  # type: ignore[override]
        object.__setattr__(self, "loader", loader)
        has_text = self.text and not str(self.text).isspace()
        object.__setattr__(self, "text_source", (self.text_source or "file") if has_text else None)

    @property
    def id(self) -> str:
        """`<source>#page=<number>`, which `PageIndex.get` takes."""
        return f"{self.source}#page={self.number}"

    @property
    def file_name(self) -> str:
        """The last part of `source`."""
        return file_name_of(self.source)

    @property
    def has_image(self) -> bool:
        """False for a page that was indexed without an image."""
        return self.loader is not None

    def image(self, size: int | None = None) -> Image.Image:
        """Load the page's picture.

        Args:
            size: The longest edge, in pixels, up to 12,000. Where the index keeps the original, the page is
                drawn afresh at that size; otherwise its image is scaled. By default, the index's `image_size`.

        Returns:
            An RGB image.

        Raises:
            InputError: `size` is out of range.
            NotFoundError: The page has no image, or its document has since been replaced or deleted.
        """
        if size is None:
            loaded = self._load()
            return from_bytes(loaded) if isinstance(loaded, bytes) else loaded.copy()
        _check_size(size)
        return resize(self.loader.draw(size) if isinstance(self.loader, Drawing) else self.image(), size)

    def crop(self, box: Sequence[float], size: int | None = None) -> Image.Image:
        """Show a region of the page.

        Args:
            box: A `Box`, or its four numbers. What reaches past the page is left out.
            size: The longest edge of the result, as for `image`, which is as sharp as the original allows. By
                default, the region is cut from the page's usual image.

        Returns:
            An RGB image.

        Raises:
            InputError: The box is empty or not in shares of the page, or `size` is out of range.
            NotFoundError: The page has no image, or its document has since been replaced or deleted.
        """
        region = checked_box(box)
        if size is not None:
            _check_size(size)
            if isinstance(self.loader, Drawing):
                return resize(self.loader.crop(region, size), size)
        image = self.image()
        cut = image.crop(in_pixels(region, image.size))
        return resize(cut, size) if size else cut

    def words(self) -> list[Word]:
        """Say where the page's words are printed.

        Returns:
            Each word with its box. Empty if the page has no text, or if that is the file's and the index does not
            keep the original.

        Raises:
            NotFoundError: Its document has since been replaced or deleted.
        """
        return layout_of(self).words()

    def find(self, text: str) -> list[Box]:
        """Say where a word, figure or phrase is printed, whatever its case, spacing and separators.

        Args:
            text: What to look for. It never matches a part of a word or of a number.

        Returns:
            A box for each line of each place where it stands. Empty where `words` is.

        Raises:
            NotFoundError: Its document has since been replaced or deleted.
        """
        if not isinstance(text, str):
            raise InputError(f"text must be a string, not a {type(text).__name__}.")
        return layout_of(self).find(text)

    def jpeg(self, max_size: int | None = None) -> bytes:
        """Load the page's picture as a JPEG file.

        Args:
            max_size: The longest edge, in pixels. A smaller image is not enlarged.

        Returns:
            The file's bytes.

        Raises:
            NotFoundError: The page has no image, or its document has since been replaced or deleted.
        """
        loaded = self._load()
        image = from_bytes(loaded) if isinstance(loaded, bytes) else loaded
        fitted = shrink(image, max_size) if max_size else image
        if isinstance(loaded, bytes) and fitted.format == "JPEG":
            return loaded
        return to_jpeg(fitted if fitted.mode == "RGB" else fitted.convert("RGB"))

    def all_metadata(self) -> Metadata:
        """Everything that a `where` filter can test.

        Returns:
            The user's metadata, with the reserved keys that name this page.
        """
        return {
            **self.metadata,
            "page_id": self.id,
            "source": self.source,
            "file_name": self.file_name,
            "page_number": self.number,
            "page_label": self.label or str(self.number),
        }

    def to_dict(self) -> dict[str, Any]:
        """Give the page as plain values, without its image.

        Returns:
            Its `id`, `source`, `file_name`, `number`, `label`, `text`, `text_source`, `metadata` and `has_image`,
            ready for JSON.
        """
        names = ("id", "source", "file_name", "number", "label", "text", "text_source", "metadata", "has_image")
        return {name: to_jsonable_python(getattr(self, name)) for name in names}

    def _asdict(self) -> dict[str, Any]:
        """The arguments that make this page anywhere. LangGraph's serializer looks for this name."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        if not self.has_image:
            return values
        loaded = self._load()
        return values | {
            "loader": LoadedImage(loaded if isinstance(loaded, bytes) else to_png(loaded), layout_of(self))
        }

    def __getstate__(self) -> dict[str, Any]:
        return self._asdict()

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self, metadata=copy.deepcopy(self.metadata, memo))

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


def layout_of(page: Page) -> Layout:
    return page.loader.layout() if isinstance(page.loader, ImageWithWords | LoadedImage) and page.text else NO_LAYOUT


def _check_size(size: int) -> None:
    require_positive("size", size)
    if size > _LARGEST_DRAWING:
        raise InputError(f"size may be at most {_LARGEST_DRAWING:,} pixels.")
