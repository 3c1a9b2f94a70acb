"""One side of `benchmarks.first_minute`. It uses the public API alone, so that it runs under any release."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from colpali_rag import PageIndex, load_encoder

_FILES_EVERY = 4


class RealQueries:
    """Pages get random vectors, which cost no time to make and as much to search."""

    def __init__(self, model: str) -> None:
        self.encode_queries = load_encoder(model, device="cpu").encode_queries
        self._random = np.random.default_rng(0)

    def encode_pages(self, images):
        return [self._random.standard_normal((676, 128), dtype=np.float32) for _ in images]


def main() -> None:
    model, pdfs = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, PageIndex(folder, model=RealQueries(model)) as index:
        index.add(sorted(Path(pdfs).glob("*.pdf"))[::_FILES_EVERY])
        shown = []
        for line in sys.stdin:
            start = time.perf_counter()
            for hit in index.search(json.loads(line), 3, where={"page_id": {"$nin": shown}}):
                hit.page.jpeg()
                shown.append(hit.page.id)
            print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
