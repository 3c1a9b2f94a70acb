"""RapidOCR, with the models that its package holds. Nothing is downloaded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from colpali_rag.errors import needs_extra
from colpali_rag.types import Box, Word
from colpali_rag.util.images import shrink

with needs_extra("ocr"):
    import rapidocr

Corners = NDArray[np.floating[Any]]

_GLANCE_EDGE = 1000
_SAMPLE_LINES = 6
# Of a sample line, this many times its height is read, so that a skewed one takes in no neighbour.
_SAMPLE_LENGTH = 10


class RapidOcr:
    """The built-in engine. RapidOCR can read a turned line but misplaces its words, so the page is turned first."""

    def __init__(self) -> None:
        self._engine = rapidocr.RapidOCR(params={"Global.log_level": "error"})

    def read(self, image: Image.Image) -> list[Word]:
        turns = self._turns_to_upright(shrink(image, _GLANCE_EDGE))
        upright = image.rotate(90 * turns, expand=True)
        found = self._engine(upright, use_det=True, use_cls=False, use_rec=True, return_word_box=True)
        if not getattr(found, "txts", None):
            return []

        words = []
        for text, corners, pieces in zip(found.txts, found.boxes, found.word_results, strict=True):
            for word, its_corners in _words_of_line(text, corners, pieces):
                words.append(Word(word, _turned_back(its_corners / upright.size, turns)))
        return words

    def _turns_to_upright(self, image: Image.Image) -> int:
        """In quarters, anticlockwise. The lines' shapes leave two ways, and the one that reads better is taken."""
        found = self._engine(image, use_det=True, use_cls=False, use_rec=False)
        if getattr(found, "boxes", None) is None:
            return 0
        extents = np.ptp(found.boxes, axis=1)
        is_sideways = int(extents[:, 1].sum() > extents[:, 0].sum())
        longest = np.argsort(-extents[:, is_sideways])[:_SAMPLE_LINES]
        samples = [_middle_of(image, found.boxes[at], is_sideways) for at in longest]

        def confidence(turns: int) -> float:
            turned = (sample.rotate(90 * turns, expand=True) for sample in samples)
            results = (self._engine(each, use_det=False, use_cls=False, use_rec=True) for each in turned)
            return sum(sum(getattr(result, "scores", None) or ()) for result in results)

        return max((is_sideways, is_sideways + 2), key=confidence)


def _middle_of(image: Image.Image, corners: Corners, is_sideways: int) -> Image.Image:
    height, length = sorted(float(np.linalg.norm(corners[0] - corners[at])) for at in (1, 3))
    reach = np.array([min(length, _SAMPLE_LENGTH * height), height]) / 2 + 1
    if is_sideways:
        reach = reach[::-1]
    centre = corners.mean(axis=0)
    return image.crop((*(centre - reach).round(), *(centre + reach).round()))


def _words_of_line(text: str, corners: Corners, pieces: Any) -> list[tuple[str, Corners]]:
    """RapidOCR gives a box for each word, or for each letter where the line is not ASCII."""
    words = text.split()
    letters = [box for piece, _, box in pieces or () for letter in piece if not letter.isspace()]
    if len(letters) != sum(map(len, words)):
        return [(word, corners) for word in words]
    ends = np.cumsum([len(word) for word in words])
    return [(word, np.concatenate(letters[end - len(word) : end])) for word, end in zip(words, ends, strict=True)]


def _turned_back(shares: Corners, turns: int) -> Box:
    for _ in range(turns):
        shares = np.stack([1 - shares[:, 1], shares[:, 0]], axis=1)
    return Box(*shares.min(axis=0).tolist(), *shares.max(axis=0).tolist())
