"""Boxes on a page, and where its words and characters stand."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colpali_rag.errors import InputError
from colpali_rag.text.matching import Span, Text


class Box(NamedTuple):
    """A region of a page, as shares of its width and height as it is shown, from the top left.

    Attributes:
        left: From 0 to 1.
        top: From 0 to 1.
        right: From `left` to 1.
        bottom: From `top` to 1.
    """

    left: float
    top: float
    right: float
    bottom: float


class Word(NamedTuple):
    """A run of characters between spaces.

    Attributes:
        text: As it is printed, with any punctuation.
        box: Around its ink.
    """

    text: str
    box: Box


@dataclass(frozen=True)
class Layout:
    """`text` has a space between words and a line break between lines. Each character has a row of `boxes`."""

    text: str
    boxes: NDArray[np.float32]

    def words(self) -> list[Word]:
        return [Word(found[0], self._around(*found.span())) for found in re.finditer(r"[^ \n]+", self.text)]

    def find(self, phrase: str) -> list[Box]:
        return self.around_lines(Text(self.text).find(phrase))

    def around_lines(self, spans: Iterable[Span]) -> list[Box]:
        """A box for each line of each of these places in `text`."""
        lines = re.compile(r"[^\n]+")
        return [self._around(*line.span()) for span in sorted(set(spans)) for line in lines.finditer(self.text, *span)]

    def _around(self, start: int, end: int) -> Box:
        boxes = self.boxes[start:end]
        return Box(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())


NO_LAYOUT = Layout("", np.empty((0, 4), np.float32))


def checked_box(box: object) -> Box:
    """Cut to the page, so that a box may be given a margin without care."""
    try:
        given = Box(*map(float, box))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise InputError("A box is four numbers: left, top, right and bottom.") from None
    cut = Box(*(min(max(side, 0.0), 1.0) for side in given))
    if not (cut.left < cut.right and cut.top < cut.bottom and all(-1 <= side <= 2 for side in given)):
        raise InputError(
            f"{tuple(given)} is no region of a page. Give left, top, right and bottom as shares from 0 to 1."
        )
    return cut


def in_pixels(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """At least one pixel each way."""
    width, height = size
    left = min(round(box.left * width), width - 1)
    top = min(round(box.top * height), height - 1)
    return left, top, max(round(box.right * width), left + 1), max(round(box.bottom * height), top + 1)
