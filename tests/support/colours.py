"""A cheap deterministic encoder. A page is one flat colour that stands for a number, and the query "7" finds page 7."""

import io
import threading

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


def pdf(*keys, words="", password=None):
    """One page for each key, with the text "sheet wKEY". Without more `words`, that is as little as a scan has."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, (200, 150), invariant=True, encrypt=password)
    for key in keys:
        canvas.setFillColorRGB(*(value / 255 for value in colour(key)))
        canvas.rect(0, 0, 200, 150, stroke=0, fill=1)
        canvas.setFillGray(0)
        canvas.drawString(5, 5, f"sheet w{key} {words}".strip())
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


class HeldEncoder(ColourEncoder):
    """It embeds only as many pages as it has been allowed."""

    def __init__(self):
        super().__init__()
        self._tickets = threading.Semaphore(0)
        self.reached = threading.Event()

    def allow(self, pages=10**4):
        self._tickets.release(pages)

    def encode_pages(self, images):
        self.reached.set()
        assert all(self._tickets.acquire(timeout=120) for _ in images)
        return super().encode_pages(images)


def noisy_pdf(pages, side=300):
    """Each page is a picture that does not compress."""
    buffer = io.BytesIO()
    random = np.random.default_rng(0)
    first, *rest = (Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for _ in range(pages))
    first.save(buffer, "PDF", save_all=True, append_images=rest, quality=95)
    return buffer.getvalue()


def fill_library(index, docs):
    """Two small reports with metadata, and two scans with no text."""
    index.add(write(docs / "old.pdf", 4, 12, 20, 28), metadata={"year": 2023, "tags": ["x", "y"]})
    index.add(write(docs / "new.pdf", 132, 140, 148), metadata={"year": 2025, "tags": ["y"]})
    for name, key in (("scan-a.png", 260), ("scan-b.png", 268)):
        picture(key).save(docs / name)
        index.add(docs / name)
    index.docs = docs
