"""An OCR engine for the pages of `colours`. As a program, it reads an index's scans and is killed at the third."""

import os
import signal
import sys

from colpali_rag import Box, PageIndex, Word
from tests.support.colours import ColourEncoder, key_of

TOTAL_BOX = Box(0.5, 0.25, 0.75, 0.5)


class ColourOcr:
    """On page 7 it reads "receipt7 total 1007"."""

    def __init__(self):
        self.keys = []

    def read(self, image):
        key = key_of(image)
        self.keys.append(key)
        return [Word(f"receipt{key} total", Box(0.1, 0.25, 0.4, 0.5)), Word(str(1000 + key), TOTAL_BOX)]


class Doomed(ColourOcr):
    def read(self, image):
        if len(self.keys) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().read(image)


if __name__ == "__main__":
    PageIndex(sys.argv[1], model=ColourEncoder(), ocr=Doomed()).wait()
