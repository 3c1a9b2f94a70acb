"""Heat maps: where on a page a query matched."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.errors import NotFoundError, require_positive
from colpali_rag.types.geometry import Box
from colpali_rag.types.page import Page

Grid = NDArray[np.float32]
_HEAT_COLOUR = (255, 64, 0)
# A region ends where the heat falls to this share of its peak, above the map's median.
_EDGE = 0.7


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
        return _hottest_regions(self.heatmap, self.extent, n)

    def image(self, word: str | None = None, size: int | None = None) -> Image.Image:
        """Draw a heat map.

        Args:
            word: A word of the query, or `None` for all of it.
            size: The longest edge, as `Page.image` takes it.

        Returns:
            The page, with the map laid over it.

        Raises:
            NotFoundError: The word is not in the query, or the page has no image.
        """
        grid = self._grid(word)
        page = self.page.image(size)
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


def _hottest_regions(grid: Grid, extent: tuple[float, float], count: int) -> list[Box]:
    from scipy import ndimage

    heat = grid - np.median(grid)
    across = extent[0] / grid.shape[1]
    down = extent[1] / grid.shape[0]
    taken = np.zeros(grid.shape, bool)
    regions: list[Box] = []
    while len(regions) < count and heat.max() > 0:
        peak = np.unravel_index(heat.argmax(), heat.shape)
        labels, _ = ndimage.label(heat >= _EDGE * heat[peak])
        rows, columns = ndimage.find_objects(labels)[labels[peak] - 1]
        if not taken[rows, columns].any():
            right = min(columns.stop * across, 1.0)
            regions.append(Box(columns.start * across, rows.start * down, right, min(rows.stop * down, 1.0)))
            taken[rows, columns] = True
        # Its rim goes too, or that would be the next region.
        heat[max(rows.start - 1, 0) : rows.stop + 1, max(columns.start - 1, 0) : columns.stop + 1] = 0
    return regions
