"""Read image files as pages. Runs in worker processes only, since it lifts Pillow's global pixel limit."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from PIL import Image, ImageCms

from colpali_rag.errors import ReadError, install_command
from colpali_rag.reading.content import PageContent
from colpali_rag.reading.limits import Limits, past_limit
from colpali_rag.types.geometry import NO_LAYOUT, Box, Layout, in_pixels
from colpali_rag.util.images import as_seen, shrink

_EDGE_TO_SEE_SHAPE = 512
_NEW_SUBFILE_TYPE = 254
_REDUCED_OR_MASK = 0b101


class PictureFile:
    is_locked = False

    def __init__(self, stream: IO[bytes], kind: str, limits: Limits) -> None:
        Image.MAX_IMAGE_PIXELS = None  # Ours, below, is adjustable.
        self._limits = limits
        formats = ["PNG", "JPEG", "WEBP", "TIFF"]
        if kind == "heic":
            _enable_heic()
            formats = ["HEIF"]
        with _decoding():
            self._image = Image.open(stream, formats=formats)
            # Other formats' extra frames are previews or animation.
            self._frames = self._tiff_pages() if self._image.format == "TIFF" else [self._image.tell()]
        self.count = len(self._frames)
        self.close = self._image.close

    def warnings(self) -> list[str]:
        return []

    def page(self, number: int, edge: int | None) -> PageContent:
        """With no `edge` it is still decoded, so that damage shows at once."""
        image = self.draw(number, edge or _EDGE_TO_SEE_SHAPE)
        return PageContent(image if edge else None, image.size, text="", label="", warnings=[])

    def crop(self, number: int, box: Box, edge: int) -> Image.Image:
        whole = self.draw(number, math.ceil(edge / min(box.right - box.left, box.bottom - box.top)))
        return shrink(whole.crop(in_pixels(box, whole.size)), edge)

    def layout(self, number: int) -> Layout:
        return NO_LAYOUT

    def draw(self, number: int, edge: int) -> Image.Image:
        with _decoding():
            self._image.seek(self._frames[number - 1])
            image: Image.Image = self._image
            pixels = image.width * image.height
            if pixels > self._limits.max_pixels:
                what = f"The image is too large: {pixels:,} pixels"
                raise ReadError(past_limit(what, "max_pixels", self._limits.max_pixels))
            image.load()
            if image.mode in ("1", "L") and not image.has_transparency_data:
                image = shrink(image.convert("L"), 2 * edge)  # Before RGB makes a huge scan 4 times larger.
            image = as_seen(_in_srgb(_with_square_pixels(image)))
            return shrink(image, edge).copy()

    def _tiff_pages(self) -> list[int]:
        pages = []
        for frame in range(getattr(self._image, "n_frames", 1)):
            self._image.seek(frame)
            if not self._image.getexif().get(_NEW_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK:
                pages.append(frame)
        return pages or [0]


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        raise ReadError(f"The image is damaged or incomplete ({error}). Copy it again.") from None


def _enable_heic() -> None:
    try:
        import pillow_heif
    except ImportError:
        raise ReadError(f"HEIC is unsupported without a decoder: {install_command('heic')}") from None
    pillow_heif.register_heif_opener()


def _with_square_pixels(image: Image.Image) -> Image.Image:
    """A fax has half as many dots down as across."""
    across, down = (float(dots) for dots in image.info.get("dpi", (1, 1)))
    if not (across > 0 and down > 0 and 1.02 < max(across, down) / min(across, down) < 5):
        return image
    most = max(across, down)
    return image.resize((round(image.width * most / across), round(image.height * most / down)))


def _in_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if profile and image.mode in ("CMYK", "RGB"):
        with suppress(ImageCms.PyCMSError, OSError):  # Viewers ignore a broken profile too.
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            target = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(image, source, target, outputMode="RGB")
            if converted:
                converted.info = {key: value for key, value in image.info.items() if key != "icc_profile"}
                return converted
    return image
