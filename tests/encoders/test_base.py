import numpy as np
from PIL import Image

from colpali_rag.encoders.base import BaseEncoder


class ShortOfMemory(BaseEncoder):
    """Lowers its batch size during a call, as a local model does when memory runs out."""

    def encode_prepared(self, pages):
        self.batch_size = 1
        return [np.full((1, 2), page.width) for page in pages]

    def encode_queries(self, texts):
        return []


async def test_no_page_is_lost_when_the_batch_size_falls():
    widths = list(range(1, 11))
    images = [Image.new("RGB", (width, 1)) for width in widths]
    assert [vectors[0, 0] for vectors in ShortOfMemory().encode_pages(images)] == widths
    assert [vectors[0, 0] for vectors in await ShortOfMemory().aencode_pages(images)] == widths
