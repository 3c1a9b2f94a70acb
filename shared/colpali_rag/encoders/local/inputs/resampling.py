"""Bilinear resizing that rounds as torch's does, without torch.

Pillow's differs by one level here and there. NeoMME scales each patch to full contrast, which makes that matter.
"""

import math

import numpy as np
from numpy.typing import NDArray


def resize_bilinear(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """`size` is a width and a height. Across first and then down, rounding after each."""
    across = _resize_rows(pixels.swapaxes(0, 1), size[0]).swapaxes(0, 1)
    return _resize_rows(across, size[1])


def _resize_rows(pixels: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    if count == len(pixels):
        return pixels
    step = len(pixels) / count
    radius = max(step, 1.0)
    centres = (np.arange(count)[:, None] + 0.5) * step
    rows = np.floor(centres - radius + 0.5).astype(int) + np.arange(2 * math.ceil(radius) + 1)
    weights = (1 - np.abs(rows + 0.5 - centres) / radius).clip(0) * ((rows >= 0) & (rows < len(pixels)))
    weights /= weights.sum(axis=1, keepdims=True)
    bits = max(each for each in range(23) if weights.max() * 2**each + 0.5 < 2**15)  # torch's weights are int16.
    fixed = (weights * 2**bits + 0.5).astype(np.int32)
    pixels = np.ascontiguousarray(pixels)
    total = np.full((count, *pixels.shape[1:]), 2 ** (bits - 1), np.int32)
    for source, weight in zip(rows.T, fixed.T, strict=True):
        if weight.any():
            total += pixels.take(source, axis=0, mode="clip") * weight[:, None, None]
    return (total >> bits).clip(0, 255).astype(np.uint8)
