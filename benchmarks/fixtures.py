"""For benchmarks of everything but the model: a cheap encoder, generated PDFs and a memory gauge."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from reportlab.pdfgen.canvas import Canvas

from colpali_rag.util.vectors import Vectors


class ThumbnailEncoder:
    """A page's vectors are the rows of its thumbnail."""

    def encode_pages(self, images: Sequence[Image.Image]) -> list[Vectors]:
        return [
            np.asarray(image.convert("L").resize((128, 64), Image.Resampling.BOX), np.float32) - 240.5
            for image in images
        ]

    def encode_queries(self, texts: Sequence[str]) -> list[Vectors]:
        return [np.random.default_rng(list(text.encode())).standard_normal((16, 128), np.float32) for text in texts]


def write_pdf(path: Path, pages: int, seed: int = 0) -> Path:
    canvas = Canvas(str(path))
    random = np.random.default_rng(seed)
    for _ in range(pages):
        for line in range(12):
            canvas.drawString(60, 760 - 50 * line, " ".join(f"w{word}" for word in random.integers(5000, size=10)))
        canvas.showPage()
    canvas.save()
    return path


@contextmanager
def memory_samples(process: psutil.Process) -> Iterator[list[float]]:
    """Megabytes of anonymous memory in a process and its children. Mapped files are the kernel's to drop."""
    samples: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                each = [one.memory_info() for one in (process, *process.children(recursive=True))]
                samples.append(sum(one.rss - one.shared for one in each) / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()
