"""What a decoder makes of one page."""

from typing import NamedTuple

from PIL import Image


class PageContent(NamedTuple):
    image: Image.Image | None  # None if only the text was asked for.
    size: tuple[float, float]
    text: str
    label: str
    warnings: list[str]
