"""Small picture helpers that every layer shares."""

import io

import numpy as np
from PIL import Image, ImageOps, ImageStat

JPEG = "image/jpeg"


def to_jpeg(image: Image.Image) -> bytes:
    # A sixth of WebP's time at under twice its size, and every LLM server reads it.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def from_bytes(data: bytes) -> Image.Image:
    return as_seen(Image.open(io.BytesIO(data)))


def shrink(image: Image.Image, edge: int) -> Image.Image:
    """Scale down, never up, so that the longest edge is at most `edge`."""
    scale = edge / max(image.size)
    if scale >= 1:
        return image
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
