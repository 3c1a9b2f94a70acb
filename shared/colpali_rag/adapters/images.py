"""Pictures given as queries."""

import os

from PIL import Image

from colpali_rag.errors import InputError
from colpali_rag.util.images import as_seen, check_image, opening


def open_image(image: Image.Image | str | os.PathLike[str]) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    what = f"The query image {image}"
    try:
        with opening(what), Image.open(image) as opened:
            return as_seen(check_image(opened, what)).copy()
    except OSError as error:
        raise InputError(f"Cannot read the query image {image}: {error}") from None
