"""What OCR has read on a page."""

import json
import re
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np
from PIL import Image

from colpali_rag.text.cleanup import is_garbled
from colpali_rag.text.matching import has_phrase
from colpali_rag.types.geometry import NO_LAYOUT, Box, Layout, Word

# Boxes are stored as whole numbers, in this many steps to the page.
_STEPS = 10_000


@runtime_checkable
class Ocr(Protocol):
    """An OCR engine, as `PageIndex(ocr=)` takes it."""

    def read(self, image: Image.Image) -> list[Word]:
        """Read one page. It is called from one background thread.

        Args:
            image: The page as it is shown, in RGB.

        Returns:
            Its words in reading order, each with its box as shares of the image's width and height.
        """


@dataclass(frozen=True)
class Transcript:
    """`text` has a space between words and a line break between lines. `boxes` has one for each word, or none."""

    text: str = ""
    boxes: tuple[Box, ...] = ()

    def with_own(self, own_text: str) -> str:
        """A scan's own text, such as a stamp, is exact, and so is kept where OCR has read it otherwise."""
        if not self.text:
            return own_text
        is_needless = not own_text.strip() or is_garbled(own_text) or has_phrase(self.text, own_text)
        return self.text if is_needless else f"{self.text}\n{own_text}"

    def layout(self) -> Layout:
        """Each character has its whole word's box."""
        if not self.boxes:
            return NO_LAYOUT
        lengths = [len(word) for word in re.findall(r"[^ \n]+[ \n]?", self.text)]
        boxes = np.repeat(np.array(self.boxes, np.float32), lengths, axis=0)
        return Layout(self.text, boxes)

    def to_json(self) -> str:
        boxes = [[round(side * _STEPS) for side in box] for box in self.boxes]
        return json.dumps({"text": self.text, "boxes": boxes}, separators=(",", ":"))

    @classmethod
    def from_json(cls, stored: str) -> Self:
        data = json.loads(stored)
        return cls(str(data["text"]), tuple(Box(*(side / _STEPS for side in box)) for box in data["boxes"]))
