"""Pages as labelled images, in a result that every client accepts."""

import base64
from collections.abc import Sequence

from mcp.types import ImageContent, TextContent
from PIL import Image

from colpali_rag import Page
from colpali_rag.util.images import JPEG, resize, shrink, to_jpeg

# Desktop clients refuse a result over 1 MB, and models scale a longer edge down.
MAX_EDGE = 1568
MAX_RESULT_BYTES = 900_000
# Claude Code writes a result with over 50,000 characters of text to a file, where the model does not see it.
MAX_RESULT_CHARS = 40_000
_MAX_PAGE_CHARS = 8_000

Content = list[TextContent | ImageContent]


def text(words: str) -> TextContent:
    return TextContent(type="text", text=words)


def label(page: Page) -> str:
    return f"{page.file_name}, page {page.number} (page_id: {page.id})"


def cut(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[: max(most, 0)]} [cut]"


def show_pages(pages: Sequence[Page]) -> Content:
    content: Content = []
    for page in pages:
        if page.has_image:
            content += [text(label(page)), picture(page.image(), MAX_RESULT_BYTES // len(pages))]
        else:
            heading = f"{label(page)} has no image. Its text:\n"
            room = min(_MAX_PAGE_CHARS, MAX_RESULT_CHARS // len(pages) - len(heading))
            content.append(text(heading + cut(page.text, room)))
    return content


def picture(image: Image.Image, max_bytes: int = MAX_RESULT_BYTES) -> ImageContent:
    fitted = shrink(image, MAX_EDGE)
    while len(data := base64.b64encode(to_jpeg(fitted))) > max_bytes:
        fitted = resize(image, int(max(fitted.size) * 0.85))
    return ImageContent(type="image", data=data.decode(), mime_type=JPEG)
