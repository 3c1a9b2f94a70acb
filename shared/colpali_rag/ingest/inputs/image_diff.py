"""Whether a page image is the one that is stored."""

import hashlib
from collections.abc import Callable
from enum import Enum, auto

import numpy as np
from PIL import Image

from colpali_rag.errors import NotFoundError, StoreError
from colpali_rag.store.models import RetrievedPage
from colpali_rag.util.images import from_bytes, shrink, to_jpeg

# In levels of 255, on a thumbnail: above what JPEG and another size of rendering do to one page.
_THUMBNAIL = (32, 32)
_MOST_ANYWHERE = 32
_MOST_ON_AVERAGE = 4


class Comparison(Enum):
    """The result of comparing a given page image with the stored one."""

    SAME = auto()
    DIFFERENT = auto()
    # This is a reason to embed the page again, but not to remove others.
    UNSURE = auto()


def pixel_digest(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def compare(stored: RetrievedPage, pixels: str, load: Callable[[], Image.Image], same_file: bool) -> Comparison:
    """A page that was not given as an image, or that version 0.1 stored, has only its JPEG to go by."""
    if stored.pixels == pixels:
        return Comparison.SAME
    if not stored.page.has_image:
        if stored.pixels:
            return Comparison.DIFFERENT
        return Comparison.SAME if same_file else Comparison.UNSURE

    try:
        jpeg = stored.page.jpeg()
    except (NotFoundError, StoreError):
        return Comparison.UNSURE

    old = from_bytes(jpeg)
    if pixel_digest(old) == pixels:
        # It came out of the index.
        return Comparison.SAME
    if stored.pixels:
        return Comparison.DIFFERENT

    new = load()
    if to_jpeg(shrink(new, max(old.size))) == jpeg:
        return Comparison.SAME
    if not _look_alike(old, new):
        # Even a page of the same file may have been turned or painted over.
        return Comparison.DIFFERENT
    return Comparison.SAME if same_file else Comparison.UNSURE


def _look_alike(one: Image.Image, other: Image.Image) -> bool:
    first, second = (np.asarray(image.resize(_THUMBNAIL, Image.Resampling.BILINEAR), int) for image in (one, other))
    gaps = np.abs(first - second)
    return bool(gaps.max() <= _MOST_ANYWHERE and gaps.mean(axis=(0, 1)).max() <= _MOST_ON_AVERAGE)
