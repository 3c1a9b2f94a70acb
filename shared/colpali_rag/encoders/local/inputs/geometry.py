"""How each kind of model fits a page, and where its vectors then lie.

This is the resizing that the stock processors do, without torch, so that render workers can do it. The
page fills the model's canvas, so a grid over the canvas is a grid over the page, except with `Padded`.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.encoders.base import Prepared
from colpali_rag.encoders.local.inputs.resampling import resize_bilinear

Pixels = NDArray[np.uint8]
Size = tuple[int, int]


@dataclass(frozen=True)
class Fixed:
    """Every page is stretched to one square. Vectors run row by row."""

    side: int
    resample: int

    def __call__(self, image: Image.Image) -> Pixels:
        return np.asarray(image.resize((self.side, self.side), self.resample))

    def grid(self, size: Size, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        return positions.reshape(math.isqrt(len(positions)), -1)


@dataclass(frozen=True)
class Dynamic:
    """The page keeps its shape, in whole cells, within a budget of pixels. Vectors run row by row."""

    cell: int
    min_pixels: int
    max_pixels: int
    edge: int | None
    resample: int

    def __call__(self, image: Image.Image) -> Pixels:
        return np.asarray(image.resize(self.canvas(image.size), self.resample))

    def canvas(self, size: Size) -> Size:
        if self.edge and self.edge < max(size):
            scale = self.edge / max(size)
            size = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
        area = size[0] * size[1]
        cells = [round(side / self.cell) for side in size]
        if cells[0] * cells[1] * self.cell**2 > self.max_pixels:
            cells = [max(1, math.floor(side / math.sqrt(area / self.max_pixels) / self.cell)) for side in size]
        elif cells[0] * cells[1] * self.cell**2 < self.min_pixels:
            cells = [math.ceil(side * math.sqrt(self.min_pixels / area) / self.cell) for side in size]
        return cells[0] * self.cell, cells[1] * self.cell

    def grid(self, size: Size, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        return positions.reshape(-1, self.canvas(size)[0] // self.cell)


@dataclass(frozen=True)
class Tiled:
    """The page is stretched over whole tiles. Vectors run tile by tile, and a thumbnail's come last."""

    edge: int
    tile: int
    resample: int

    def __call__(self, image: Image.Image) -> Pixels:
        """Returns the tiles' canvas, with the thumbnail in an extra row if there is more than one tile."""
        scaled, size = self._sizes(image.size)
        canvas = image.resize(scaled, self.resample).resize(size, self.resample)
        if size == (self.tile, self.tile):
            return np.asarray(canvas)
        sheet = Image.new("RGB", (size[0], size[1] + self.tile))
        sheet.paste(canvas)
        sheet.paste(canvas.resize((self.tile, self.tile), self.resample), (0, size[1]))
        return np.asarray(sheet)

    def grid(self, size: Size, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        columns, rows = (side // self.tile for side in self._sizes(size)[1])
        tiles = rows * columns
        thumbnails = 1 if tiles > 1 else 0
        side = math.isqrt(len(positions) // (tiles + thumbnails))
        cells = positions[: tiles * side * side].reshape(rows, columns, side, side)
        return cells.transpose(0, 2, 1, 3).reshape(rows * side, columns * side)

    def _sizes(self, size: Size) -> tuple[Size, Size]:
        width, height = self._with_long_side(size, self.edge)
        wide = size[0] >= size[1]  # The short side is made even.
        scaled = (width, max(height + height % 2, 1)) if wide else (max(width + width % 2, 1), height)
        width, height = self._with_long_side(scaled, math.ceil(max(scaled) / self.tile) * self.tile)
        return scaled, (math.ceil(width / self.tile) * self.tile, math.ceil(height / self.tile) * self.tile)

    @staticmethod
    def _with_long_side(size: Size, length: int) -> Size:
        aspect = size[0] / size[1]
        return (length, int(length / aspect)) if aspect >= 1 else (int(length * aspect), length)


@dataclass(frozen=True)
class Padded:
    """The page keeps its shape, and black fills its last cells on the right and below. Vectors run row by row."""

    cell: int
    edge: int
    min_pixels: float
    max_pixels: float
    resample: int

    def __call__(self, image: Image.Image) -> Pixels:
        width, height = self._fitted(image.size)
        if self.resample == Image.Resampling.BILINEAR:
            page = resize_bilinear(np.asarray(image), (width, height))
        else:
            page = np.asarray(image.resize((width, height), self.resample))
        return np.pad(page, ((0, -height % self.cell), (0, -width % self.cell), (0, 0)))

    def grid(self, size: Size, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        width, height = self._canvas(size)
        return positions[1:].reshape(height // self.cell, width // self.cell)  # The first only announces an image.

    def extent(self, size: Size) -> tuple[float, float]:
        canvas = self._canvas(size)
        page = self._fitted(size)
        return canvas[0] / page[0], canvas[1] / page[1]

    def _canvas(self, size: Size) -> Size:
        width, height = (math.ceil(side / self.cell) * self.cell for side in self._fitted(size))
        return width, height

    def _fitted(self, size: Size) -> Size:
        area = size[0] * size[1]
        wanted = max(1, (self.min_pixels / area) ** 0.5)
        scale = min(wanted, self.edge / max(size), (self.max_pixels / area) ** 0.5)
        nearest, smaller, larger = (
            (max(1, whole(size[0] * scale)), max(1, whole(size[1] * scale))) for whole in (round, math.floor, math.ceil)
        )
        if not self._fits(nearest):
            return smaller
        too_small = max(area, nearest[0] * nearest[1]) < self.min_pixels
        return larger if too_small and self._fits(larger) else nearest

    def _fits(self, size: Size) -> bool:
        return max(size) <= self.edge and size[0] * size[1] <= self.max_pixels


Geometry = Fixed | Dynamic | Tiled | Padded


@dataclass(frozen=True)
class Preparer:
    geometry: Geometry

    def __call__(self, image: Image.Image) -> Prepared:
        return Prepared(self.geometry(image), image.size)
