"""A cheap deterministic encoder. A page is one flat colour that stands for a number, and the query "7" finds page 7."""

import io

import numpy as np
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

DIM = 16


def colour(key):
    return tuple(8 * (key >> shift & 31) + 4 for shift in (0, 5, 10))


def key_of(image):
    pixel = image.convert("RGB").getpixel((image.width // 2, image.height // 2))
    return sum(value // 8 << shift for value, shift in zip(pixel, (0, 5, 10), strict=True))


def vectors(key, count=6):
    rows = np.random.default_rng(key).standard_normal((count, DIM), dtype=np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def picture(key):
    return Image.new("RGB", (64, 48), colour(key))


def pdf(*keys):
    """One page for each key, with the text "sheet wKEY"."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (200, 150), invariant=True)
    for key in keys:
        canvas.setFillColorRGB(*(value / 255 for value in colour(key)))
        canvas.rect(0, 0, 200, 150, stroke=0, fill=1)
        canvas.setFillGray(0)
        canvas.drawString(5, 5, f"sheet w{key}")
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def write(path, *keys):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pdf(*keys))
    return path


class ColourEncoder:
    name = "colours"

    def __init__(self):
        self.embedded = []

    def encode_pages(self, images):
        keys = [key_of(image) for image in images]
        self.embedded += keys
        return [vectors(key) for key in keys]

    def encode_queries(self, texts):
        return [vectors(int("".join(filter(str.isdigit, text)) or 0) % 2**15)[:3] for text in texts]


def contents(index):
    """Each document's keys, read from its stored images."""
    return {doc.source: [key_of(page.image()) for page in index.pages(doc.source)] for doc in index.documents()}
