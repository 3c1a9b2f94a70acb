"""What an encoder is, and what an index remembers about one. Imports no torch."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.errors import InputError, ModelError
from colpali_rag.util.images import as_seen
from colpali_rag.util.text import check_queries
from colpali_rag.util.vectors import Vectors, as_vectors, pack

PROBE_QUERY = "total revenue by region in 2024"
_PROBE_ROWS = 32

Word = tuple[str, list[int]]  # A word of a query, and the rows of its vectors.


@runtime_checkable
class Encoder(Protocol):
    """Anything with these two methods can be an index's `model`. Each gives one `(n, dim)` array an input."""

    def encode_pages(self, images: Sequence[Image.Image], /) -> list[Vectors]: ...
    def encode_queries(self, texts: Sequence[str], /) -> list[Vectors]: ...


@dataclass(frozen=True)
class ModelInfo:
    name: str  # A hub name, an absolute path, a URL, or the name of a user's encoder.
    kind: str = "checkpoint"  # Or "service", or "object".
    origin: str | None = None  # The hub name that a downloaded folder came from.
    family: str | None = None
    revision: str | None = None
    base: str | None = None
    base_revision: str | None = None
    resolution: int | None = None
    prompts: dict[str, str] = field(default_factory=dict)
    device: str | None = None
    dtype: str | None = None


class BaseEncoder(ABC):
    """An `Encoder`, with what the index needs to feed it quickly, check it and explain its matches."""

    info: ModelInfo
    batch_size: int = 4
    page_edge: int = 1536  # The longest edge at which to render for it.
    # The CPU work on a page image, which a worker process can do. Its result goes to `encode_prepared`.
    prepare: Callable[[Image.Image], Any] | None = None

    @abstractmethod
    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]: ...

    @abstractmethod
    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]: ...

    def encode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        """One unit-length `(n, dim)` array for each image."""
        if isinstance(images, Image.Image) or not all(isinstance(each, Image.Image) for each in images):
            raise InputError("encode_pages takes a list of PIL images.")
        encoded = []
        for start in range(0, len(images), self.batch_size):
            batch = [as_seen(image) for image in images[start : start + self.batch_size]]
            encoded += self.encode_prepared([self.prepare(each) for each in batch] if self.prepare else batch)
        return encoded

    async def aencode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        encoded = []
        for start in range(0, len(images), self.batch_size):  # Cancelling stops at the next batch.
            encoded += await asyncio.to_thread(self.encode_pages, images[start : start + self.batch_size])
        return encoded

    async def aencode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return await asyncio.to_thread(self.encode_queries, texts)

    def locate(self, size: tuple[int, int]) -> tuple[NDArray[np.int64], int]:
        """For an image of this size: which vector lies in each cell of a grid over it, and the total."""
        raise ModelError(f"{self.info.name} does not say where its vectors lie, so it has no heat maps.")

    def words(self, query: str) -> list[Word]:
        return []

    @functools.cached_property
    def probe(self) -> dict[str, str]:
        """A few vectors for fixed inputs. If they change, the model has."""
        return {name: pack(vectors[:: -(-len(vectors) // _PROBE_ROWS)]) for name, vectors in self._probe().items()}

    def _probe(self) -> dict[str, Vectors]:
        return {"query": self.encode_queries([PROBE_QUERY])[0], "page": self.encode_pages([probe_page()])[0]}


class ForeignEncoder(BaseEncoder):
    """A user's own encoder, whose output is checked since nothing else is known about it."""

    def __init__(self, inner: Encoder) -> None:
        self._inner = inner
        self.info = ModelInfo(name_of(inner), kind="object")

    def encode_prepared(self, pages: Sequence[Any]) -> list[Vectors]:
        return checked(self._inner.encode_pages(list(pages)), len(pages), self.info.name)

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return checked(self._inner.encode_queries(check_queries(texts)), len(texts), self.info.name)

    def _probe(self) -> dict[str, Vectors]:
        return {"query": self.encode_queries([PROBE_QUERY])[0]}  # A page may cost its owner money.


def name_of(encoder: Encoder) -> str:
    return str(getattr(encoder, "name", None) or type(encoder).__qualname__)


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
