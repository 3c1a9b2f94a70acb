"""The query of a request to the service or to MCP, which is words, a picture or a page of the index."""

import base64
import io

from PIL import Image

from colpali_rag.adapters.scopes import page_of_id
from colpali_rag.errors import InputError
from colpali_rag.index import PageIndex
from colpali_rag.types import Where

_MAX_PIXELS = 25_000_000


def one_query(
    index: PageIndex, scope: Where | None, query: str | None, image: str | None, like: str | None
) -> tuple[str | Image.Image, Where | None]:
    """What to search for, and a filter that keeps a page from being found as like itself."""
    match query, image, like:
        case str(words), None, None:
            return words, None
        case None, str(data), None:
            return decode_image(data), None
        case None, None, str(page_id):
            page = page_of_id(index, page_id, scope)
            return page.image(), {"page_id": {"$ne": page.id}}
    raise InputError("Give either `query`, `image` or `like`.")


def decode_image(data: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(base64.b64decode(data, validate=True)), formats=["PNG", "JPEG", "WEBP"])
        if image.width * image.height > _MAX_PIXELS or max(image.size) > 100 * min(image.size):
            raise ValueError(f"it is {image.size}; the limits are {_MAX_PIXELS:,} pixels and an aspect of 100")
        image.load()
    except (ValueError, OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"An image must be a PNG, JPEG or WebP file in base64: {error}") from None
    return image
