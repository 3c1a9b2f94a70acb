"""One side of `benchmarks.first_minute`. It uses the public API alone, so that it runs under any release."""

import json
import pickle
import sys
import tempfile
import time
from pathlib import Path

from colpali_rag import PageIndex, load_encoder


class RealQueries:
    """Pages get the vectors that the corpus has for them, in the order in which they come."""

    def __init__(self, model: Path, pages: list) -> None:
        self.encode_queries = load_encoder(model, device="cpu").encode_queries
        self._pages = iter(pages)

    def encode_pages(self, images):
        return [next(self._pages) for _ in images]


def main() -> None:
    model, files, pages = pickle.loads(Path(sys.argv[1]).read_bytes())
    with tempfile.TemporaryDirectory() as folder, PageIndex(folder, model=RealQueries(model, pages)) as index:
        index.add(files)
        shown = []
        for line in sys.stdin:
            start = time.perf_counter()
            for hit in index.search(json.loads(line), 3, where={"page_id": {"$nin": shown}}):
                hit.page.jpeg()
                shown.append(hit.page.id)
            print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
