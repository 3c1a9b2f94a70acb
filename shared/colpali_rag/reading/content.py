"""What a decoder makes of one page."""

from typing import NamedTuple

from PIL import Image


class PageContent(NamedTuple):
    image: Image.Image
    text: str
    label: str
    warnings: list[str]
