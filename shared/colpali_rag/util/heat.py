"""Regions out of a heat map."""

import numpy as np
from numpy.typing import NDArray

from colpali_rag.util.layout import Box

_EDGE = 0.7  # A region ends where the heat falls to this share of its peak, above the map's median.


def hottest_regions(grid: NDArray[np.float32], extent: tuple[float, float], count: int) -> list[Box]:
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
