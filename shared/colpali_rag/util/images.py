"""Small picture helpers that every layer shares."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from colpali_rag.errors import InputError

JPEG = "image/jpeg"
# For images that are handled in the caller's process. Files are read in workers, under `Limits`.
MAX_PIXELS = 150_000_000
MAX_EDGE = 65_000  # JPEG holds no more.
_LIMITS = f"The limit is {MAX_PIXELS:,} pixels in all and {MAX_EDGE:,} pixels a side. Shrink or crop it."


def check_image(image: Image.Image, what: str) -> Image.Image:
    """Refuse an image by its size, before it is decoded, or else because it cannot be."""
    size = f"{image.width:,} by {image.height:,}"
    if not min(image.size):
        raise InputError(f"{what} has no pixels: it is {size}. Check how it was cropped.")
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_EDGE:
        raise InputError(f"{what} is too large: {size}. {_LIMITS}")
    try:
        image.load()
    except (OSError, ValueError) as error:
        raise InputError(f"{what} is damaged or closed ({error}). Open it again.") from None
    return image


@contextmanager
def opening(what: str) -> Iterator[None]:
    """Put Pillow's refusals to open a file in our words."""
    try:
        yield
    except Image.DecompressionBombError:
        raise InputError(f"{what} is too large. {_LIMITS}") from None
    except UnidentifiedImageError:
        raise InputError(f"{what} cannot be read. Use PIL images or image files, such as PNG or JPEG.") from None


def to_jpeg(image: Image.Image) -> bytes:
    # A sixth of WebP's time at under twice its size, and every LLM server reads it.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def to_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def from_bytes(data: bytes) -> Image.Image:
    return as_seen(Image.open(io.BytesIO(data)))


def shrink(image: Image.Image, edge: int) -> Image.Image:
    """Scale down, never up, so that the longest edge is at most `edge`."""
    return image if edge >= max(image.size) else resize(image, edge)


def resize(image: Image.Image, edge: int) -> Image.Image:
    """Scale so that the longest edge is `edge`."""
    scale = edge / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3.0)


def as_seen(image: Image.Image) -> Image.Image:
    """The RGB picture that a viewer would show: upright, 8-bit and opaque."""
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_8_bit(image)
    if image.has_transparency_data:
        image = _on_paper(image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bit(image: Image.Image) -> Image.Image:
    # Pillow clips deep images at 255. Scanners fill 10, 12 or 16 bits, so scale by the brightest pixel.
    values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(0)
    return Image.fromarray((values * (255 / max(float(values.max()), 1e-6))).round().astype(np.uint8))


def _on_paper(image: Image.Image) -> Image.Image:
    alpha = image.getchannel("A")
    paper = "white"
    if alpha.getbbox() and ImageStat.Stat(alpha).extrema[0][0] < 255:
        visible = alpha.point(lambda value: 255 if value else 0)
        darkest_ink = ImageStat.Stat(image.convert("L"), visible).extrema[0][0]
        paper = "black" if darkest_ink > 200 else "white"  # White ink would vanish on white.
    return Image.alpha_composite(Image.new("RGBA", image.size, paper), image)
