"""What an encoder is, and what an index remembers about one. Imports no torch."""

import asyncio
import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.errors import InputError, ModelError
from colpali_rag.types import ModelInfo
from colpali_rag.util.arrays import Reducer
from colpali_rag.util.images import as_seen, check_image
from colpali_rag.util.strings import check_queries
from colpali_rag.util.vectors import Vectors, as_vectors, pack

PROBE_QUERY = "total revenue by region in 2024"
_PROBE_ROWS = 32

QueryWord = tuple[str, list[int]]  # A word of a query, and the rows of its vectors.


@runtime_checkable
class Encoder(Protocol):
    """Anything with these two methods can be an index's `model`.

    The index drops rows of zeros and scales the rest to unit length. It records the encoder under its
    `name` attribute, or else under the name of its class.
    """

    def encode_pages(self, images: Sequence[Image.Image], /) -> list[Vectors]:
        """Embed page images.

        Args:
            images: The pages, in RGB.

        Returns:
            One `(n, dim)` array for each image, in order. `n` may differ between them.
        """

    def encode_queries(self, texts: Sequence[str], /) -> list[Vectors]:
        """Embed queries.

        Args:
            texts: The queries, none of them empty.

        Returns:
            One `(n, dim)` array for each text, in order, with the same `dim` as the pages.
        """


@runtime_checkable
class ReducingEncoder(Protocol):
    """An encoder that can make each page's vectors fewer before they leave its device."""

    is_on_gpu: bool

    def encode_reduced(self, pages: Sequence[Any], reducer: Reducer | None) -> list[Vectors]: ...


@dataclass(frozen=True)
class Prepared:
    """A page that has been resized for a model."""

    pixels: NDArray[np.uint8]
    size: tuple[int, int]  # Of the image that they were made from.


class BaseEncoder(ABC):
    """What `load_encoder` returns: an `Encoder`, with what an index needs to feed, check and explain it.

    Attributes:
        info: Which model this is, and how it runs.
        batch_size: How many pages are encoded at once.
        page_edge: The longest edge, in pixels, at which to render pages for it.
        prepare: The CPU work on a page image, which a worker process can do, or `None` if it has none.
    """

    info: ModelInfo
    batch_size: int = 4
    page_edge: int = 1536
    prepare: Callable[[Image.Image], Prepared] | None = None
    _packed_probe: dict[str, str] | None = None
    _guard: "Callable[[BaseEncoder], None] | None" = None
    _as_recorded: "Callable[[ModelInfo], BaseEncoder] | None" = None  # The same checkpoint, run as an index ran it.

    @abstractmethod
    def encode_prepared(self, pages: Sequence[Prepared | Image.Image]) -> list[Vectors]:
        """Embed pages that have been through `prepare`. Most callers want `encode_pages`.

        Args:
            pages: What `prepare` returned for each page, or RGB images where `prepare` is `None`.

        Returns:
            One `(n, dim)` array of unit-length rows for each page, in order.

        Raises:
            ModelError: The model failed, or one page is too much for its memory.
        """

    @abstractmethod
    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        """Embed queries. Several threads may call this at once.

        Args:
            texts: A list of queries, even for one.

        Returns:
            One `(n, dim)` array of unit-length rows for each text, in order.

        Raises:
            InputError: `texts` is not a list of strings, or a query is empty or too long.
            ModelError: The model failed.
        """

    def encode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        """Embed page images, a batch at a time.

        Args:
            images: A list of PIL images, even for one, of any mode.

        Returns:
            One `(n, dim)` array of unit-length rows for each image, in order.

        Raises:
            InputError: `images` is not a list of PIL images, or one is empty or has over 150 million pixels.
            ModelError: The model failed, or one page is too much for its memory.
        """
        encoded = []
        for batch in self._batches(images):
            pages = [as_seen(check_image(image, "An image")) for image in batch]
            encoded += self.encode_prepared([self.prepare(page) for page in pages] if self.prepare else pages)
        return encoded

    async def aencode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        """`encode_pages`, without blocking the event loop. Cancelling stops it at the next batch.

        Args:
            images: A list of PIL images, even for one, of any mode.

        Returns:
            One `(n, dim)` array of unit-length rows for each image, in order.

        Raises:
            InputError: `images` is not a list of PIL images, or one is empty or has over 150 million pixels.
            ModelError: The model failed, or one page is too much for its memory.
        """
        encoded = []
        for batch in self._batches(images):
            encoded += await asyncio.to_thread(self.encode_pages, batch)
        return encoded

    async def aencode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        """`encode_queries`, without blocking the event loop.

        Args:
            texts: A list of queries, even for one.

        Returns:
            One `(n, dim)` array of unit-length rows for each text, in order.

        Raises:
            InputError: `texts` is not a list of strings, or a query is empty or too long.
            ModelError: The model failed.
        """
        return await asyncio.to_thread(self.encode_queries, texts)

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        """Say where on a page its vectors lie.

        Args:
            size: The width and height of the page's image, in pixels.

        Returns:
            A `(rows, columns)` grid over the page, each cell holding the index of the vector that lies
            there, and the number of vectors that such a page has in all. See also `extent`.

        Raises:
            ModelError: This model does not say where its vectors lie.
        """
        raise ModelError(f"{self.info.name} does not say where its vectors lie, so it has no heat maps.")

    def extent(self, size: tuple[int, int]) -> tuple[float, float]:
        """Say how far the grid of `locate` reaches.

        Args:
            size: The width and height of the page's image, in pixels.

        Returns:
            The grid's width and height, as shares of the page's. They are over 1 for a model that pads the page.
        """
        return 1.0, 1.0

    def words(self, query: str) -> list[QueryWord]:
        """Say which of a query's vectors belong to each of its words.

        Args:
            query: The text, as given to `encode_queries`.

        Returns:
            Each word with the rows of its vectors, in order. Empty if the model does not say.
        """
        return []

    @property
    def probe(self) -> dict[str, str]:
        """A few vectors for fixed inputs. If they change, the model has."""
        # Python 3.11's `cached_property` holds a lock meanwhile, which a fork would inherit taken.
        if self._packed_probe is None:
            found = self._probe().items()
            self._packed_probe = {name: pack(rows[:: math.ceil(len(rows) / _PROBE_ROWS)]) for name, rows in found}
        return self._packed_probe

    @probe.setter
    def probe(self, packed: dict[str, str]) -> None:
        self._packed_probe = packed

    def _for_trial(self) -> Self:
        """The same model with no guard, at the resolution at which it is tried."""
        twin = copy.copy(self)
        twin._guard = None
        return twin

    def _before_pages(self) -> None:
        if self._guard:
            self._guard(self)

    def _batches(self, images: Sequence[Image.Image]) -> list[Sequence[Image.Image]]:
        """Cut beforehand, since `batch_size` falls when memory runs out."""
        if isinstance(images, Image.Image) or not all(isinstance(each, Image.Image) for each in images):
            raise InputError("encode_pages takes a list of PIL images.")
        size = self.batch_size
        return [images[start : start + size] for start in range(0, len(images), size)]

    def _probe(self) -> dict[str, Vectors]:
        return {"query": self.encode_queries([PROBE_QUERY])[0], "page": self.encode_pages([probe_page()])[0]}


class ForeignEncoder(BaseEncoder):
    """A user's own encoder, whose output is checked since nothing else is known about it."""

    def __init__(self, inner: Encoder) -> None:
        self._inner = inner
        self.info = ModelInfo(str(getattr(inner, "name", None) or type(inner).__qualname__), kind="object")

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        return checked(self._inner.encode_pages(list(pages)), len(pages), self.info.name)

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return checked(self._inner.encode_queries(check_queries(texts)), len(texts), self.info.name)

    def _probe(self) -> dict[str, Vectors]:
        return {"query": self.encode_queries([PROBE_QUERY])[0]}  # A page may cost its owner money.


def checked(results: Sequence[Any], expected: int, name: str) -> list[Vectors]:
    if len(results) != expected:
        raise ModelError(f"{name} returned {len(results)} results for {expected} inputs.")
    try:
        return [as_vectors(result, f"The output of {name}") for result in results]
    except InputError as error:
        raise ModelError(str(error)) from None


def probe_page() -> Image.Image:
    """Drawn by arithmetic, since fonts and drawing code change between versions. Indexes depend on it."""
    y, x = np.mgrid[:448, :448]
    ink = ((y // 7) % 3 == 0) & ((x * x // 97 + y // 21 * 5) % 11 < 7)
    colours = np.stack([255 - x // 4, 255 - y // 4, 255 - (x + y) // 8], axis=-1)
    return Image.fromarray(np.where(ink[..., None], 20, colours).astype(np.uint8))
