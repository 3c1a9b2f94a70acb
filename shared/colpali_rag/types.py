"""What callers get back, and the names of the values that they pass."""

import base64
import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from colpali_rag.errors import InputError, NotFoundError, ReadError, require_positive
from colpali_rag.util.heat import hottest_regions
from colpali_rag.util.images import JPEG, from_bytes, resize, shrink, to_jpeg
from colpali_rag.util.layout import NO_LAYOUT, Box, Layout, Word, checked_box, in_pixels
from colpali_rag.util.metadata import Metadata
from colpali_rag.util.names import file_name_of

Mode = Literal["visual", "text", "hybrid"]
Query = str | Image.Image | ArrayLike
Where = Mapping[str, Any]
UserMetadata = Mapping[str, Any] | Callable[[str], Mapping[str, Any] | None] | None
Grid = NDArray[np.float32]

_HEAT_COLOUR = (255, 64, 0)
_LARGEST_DRAWING = 12_000


@dataclass(frozen=True)
class Drawing:
    """The `loader` of a page whose original is kept."""

    jpeg: Callable[[], bytes]
    draw: Callable[[int], Image.Image]
    crop: Callable[[Box, int], Image.Image]
    layout: Callable[[], Layout]

    def __call__(self) -> bytes:
        return self.jpeg()


@dataclass(frozen=True)
class Page:
    """One page of a document.

    Args:
        source: The document's name in the index: its path, its URL, or the name that it was given.
        number: The page's place in the document, counted from 1.
        label: The page number as it is printed, such as "iv".
        text: The text layer. It is empty for a scan.
        metadata: What was stored with the page.
        loader: Gives a PIL image or the bytes of an image file. `None` for a page that has no image.
        file_digest: The SHA-256 of the file that `read_pages` read it from. By this, `PageIndex.add_pages` tells
            more pages of a document from a new edition of it.
    """

    source: str
    number: int
    label: str = ""
    text: str = field(default="", repr=False)
    metadata: Metadata = field(default_factory=dict, hash=False)
    loader: Callable[[], Image.Image | bytes] | None = field(default=None, repr=False, compare=False)
    file_digest: str | None = field(default=None, repr=False, compare=False)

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
            Each word with its box. Empty if the page has no text layer, or the index does not keep its original.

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
        return layout_of(self).find([text])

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
    return page.loader.layout() if isinstance(page.loader, Drawing) and page.text else NO_LAYOUT


def _check_size(size: int) -> None:
    require_positive("size", size)
    if size > _LARGEST_DRAWING:
        raise InputError(f"size may be at most {_LARGEST_DRAWING:,} pixels.")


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


@dataclass(frozen=True)
class Document:
    """An indexed document.

    Args:
        source: Its name in the index.
        pages: How many of its pages are indexed.
        metadata: What was stored with it.
        version: Changes whenever its content or metadata does.
    """

    source: str
    pages: int
    metadata: Metadata = field(hash=False)
    version: str


@dataclass(frozen=True)
class ModelInfo:
    """What an index remembers about its model. The field names are part of the stored format.

    Args:
        name: A hub name, an absolute path, a URL, or the name of a user's encoder.
        kind: "checkpoint", "service" or "object".
        origin: The hub name that a downloaded folder came from.
        family: The architecture, such as "ColQwen2".
        revision: The hub's commit.
        base: The model that an adapter was trained on.
        base_revision: That model's commit.
        resolution: The longest edge that the model sees, in pixels.
        prompts: The text that is put around pages and queries.
        device: Where it ran.
        dtype: The precision that it ran in.
        dim: How many numbers of each vector are kept, if `dim` was given.
        attention: "bidirectional", where a causal backbone is made so.
        positions: "grid", where patches are given the places that the model's own code leaves out.
    """

    name: str
    kind: str = "checkpoint"
    origin: str | None = None
    family: str | None = None
    revision: str | None = None
    base: str | None = None
    base_revision: str | None = None
    resolution: int | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    dtype: str | None = None
    dim: int | None = None
    attention: str | None = None
    positions: str | None = None


@dataclass(frozen=True)
class Entry:
    """A line of a `Report`.

    Args:
        source: The document or file.
        reason: What happened to it, where that needs saying.
        pages: How many pages it has.
    """

    source: str
    reason: str | None = None
    pages: int = 0


@dataclass
class Report:
    """What a run did. A source is in one of the first five lists, and may have `warnings` too.

    Args:
        added: Documents that were written, new or changed.
        unchanged: Documents that needed nothing.
        removed: Documents that left the index.
        skipped: Files that are not documents, such as hidden ones.
        failed: Files that could not be indexed, each with its reason.
        warnings: Things worth knowing, such as a page that was left out.
    """

    added: list[Entry] = field(default_factory=list)
    unchanged: list[Entry] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    skipped: list[Entry] = field(default_factory=list)
    failed: list[Entry] = field(default_factory=list)
    warnings: list[Entry] = field(default_factory=list)

    def raise_for_failures(self) -> None:
        """Turn failures into an error.

        Raises:
            ReadError: `failed` is not empty. The message lists each entry.
        """
        if self.failed:
            lines = "".join(f"\n  {entry.source}: {entry.reason}" for entry in self.failed)
            raise ReadError(f"{len(self.failed)} of the files could not be indexed:{lines}")

    def __str__(self) -> str:
        counts = [f"{len(entries)} {name}" for name, entries in vars(self).items() if entries]
        return ", ".join(counts) or "nothing found"


@dataclass(frozen=True)
class Progress:
    """How far a run has come.

    Args:
        source: The document in hand.
        files_done: Files that have ended, well or badly.
        files_total: Files in the run. It is 0 in `wait`, which counts pages.
        pages_done: Pages written in this run.
        fraction: The share of the run that is done: by bytes, or in `wait` by pages.
    """

    source: str
    files_done: int
    files_total: int
    pages_done: int
    fraction: float


OnProgress = Callable[[Progress], object]


@dataclass(frozen=True)
class Explanation:
    """Where a query matched a page. Each map is a grid of similarities over the whole page, with row 0 at the top.

    Args:
        page: The page.
        score: Its visual score for the query.
        heatmap: The map of the whole query.
        words: A map for each word of the query.
        extent: The width and height of each map, as shares of the page's. They are over 1 for a model that pads
            the page, as NeoMME does: its last column and row reach past the right and bottom edges.
    """

    page: Page
    score: float
    heatmap: Grid = field(repr=False)
    words: dict[str, Grid] = field(repr=False)
    extent: tuple[float, float] = field(default=(1.0, 1.0), repr=False)

    def peak(self, word: str | None = None) -> tuple[float, float]:
        """Find the hottest point.

        Args:
            word: A word of the query, or `None` for all of it.

        Returns:
            `(x, y)`, as shares of the page's width and height.

        Raises:
            NotFoundError: The word is not in the query.
        """
        grid = self._grid(word)
        row, column = divmod(int(grid.argmax()), grid.shape[1])
        across, down = self._cells_on_page(grid)
        # The middle of the part of that cell which is on the page.
        return (column + min(column + 1, across)) / 2 / across, (row + min(row + 1, down)) / 2 / down

    def regions(self, n: int = 3) -> list[Box]:
        """Find the regions that matched best.

        Args:
            n: How many at most.

        Returns:
            Boxes that do not overlap, the best first.
        """
        require_positive("n", n)
        return hottest_regions(self.heatmap, self.extent, n)

    def image(self, word: str | None = None) -> Image.Image:
        """Draw a heat map.

        Args:
            word: A word of the query, or `None` for all of it.

        Returns:
            The page, with the map laid over it.

        Raises:
            NotFoundError: The word is not in the query, or the page has no image.
        """
        grid = self._grid(word)
        page = self.page.image()
        floor = float(np.median(grid))
        heat = ((grid - floor) / max(float(grid.max()) - floor, 1e-6)).clip(0, 1) ** 3
        cells = Image.fromarray((heat * 150).astype(np.uint8))
        mask = cells.resize(page.size, Image.Resampling.BICUBIC, box=(0, 0, *self._cells_on_page(grid)))
        return Image.composite(Image.new("RGB", page.size, _HEAT_COLOUR), page, mask)

    def _cells_on_page(self, grid: Grid) -> tuple[float, float]:
        return grid.shape[1] / self.extent[0], grid.shape[0] / self.extent[1]

    def _grid(self, word: str | None) -> Grid:
        if word is not None and word not in self.words:
            raise NotFoundError(f"{word!r} is not a word of the query. Choose from {list(self.words)}.")
        return self.heatmap if word is None else self.words[word]


@dataclass(frozen=True)
class Citation:
    """One [n] in an answer, held against its page.

    Args:
        number: The n.
        page: The page. `None` if there is no such page, or if it is a passage of text.
        claim: The sentence that cites it.
        status: "found" if each figure and quotation in the claim is printed on a page that the claim cites, and
            "missing" if one is not, which is also true of a correct sum. "unchecked" if the claim has none, or
            the page has no text. "invalid" if there is no such page.
        boxes: Where on this page they are printed. For a scan, `ask` gives the regions that matched the question.
        missing: The figures and quotations that were not found.
        span: Where its brackets are in the answer's text, as a slice's start and end.
    """

    number: int
    page: Page | None
    claim: str
    status: Literal["found", "missing", "unchecked", "invalid"]
    boxes: list[Box] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    span: tuple[int, int] = (0, 0)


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
    """

    text: str
    hits: list[Hit]
    citations: list[Citation] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Usage | None = None
    parsed: object = None
    warnings: list[str] = field(default_factory=list)

    @property
    def pages(self) -> list[Page]:
        """The pages that the model was shown, in the order of their citation numbers."""
        return [hit.page for hit in self.hits]

    def __str__(self) -> str:
        return self.text
