"""Heat maps: where on a page each query vector finds its match."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import Word
from colpali_rag.errors import NotFoundError
from colpali_rag.page import Page
from colpali_rag.vectors import Vectors

Grid = NDArray[np.float32]

_COLOUR = (255, 64, 0)


@dataclass(frozen=True)
class Explanation:
    """Each map is a grid of similarities that covers the page exactly, with row 0 at the top."""

    page: Page
    score: float
    heatmap: Grid = field(repr=False)
    words: dict[str, Grid] = field(repr=False)

    def peak(self, word: str | None = None) -> tuple[float, float]:
        """The hottest point, as shares of the page's width and height."""
        grid = self._grid(word)
        row, column = divmod(int(grid.argmax()), grid.shape[1])
        return (column + 0.5) / grid.shape[1], (row + 0.5) / grid.shape[0]

    def image(self, word: str | None = None) -> Image.Image:
        """The page with the heat map of one word, or of the whole query, laid over it."""
        grid, page = self._grid(word), self.page.image()
        floor = float(np.median(grid))
        heat = ((grid - floor) / max(float(grid.max()) - floor, 1e-6)).clip(0, 1) ** 3
        mask = Image.fromarray((heat * 150).astype(np.uint8)).resize(page.size, Image.Resampling.BICUBIC)
        return Image.composite(Image.new("RGB", page.size, _COLOUR), page, mask)

    def _grid(self, word: str | None) -> Grid:
        if word is not None and word not in self.words:
            raise NotFoundError(f"{word!r} is not a word of the query. Choose from {list(self.words)}.")
        return self.heatmap if word is None else self.words[word]


def explain(
    page: Page, score: float, query: Vectors, words: list[Word], vectors: Vectors, cells: NDArray[np.int64]
) -> Explanation:
    similarity = (query @ vectors.T)[:, cells]
    maps: dict[str, Grid] = {}
    for word, rows in words:
        if rows:
            maps.setdefault(word, similarity[rows].mean(axis=0))
    # The words alone, since a query's padding tokens match blank paper.
    return Explanation(page, score, np.max(list(maps.values()) or similarity, axis=0), maps)
