"""One side of `benchmarks.writing`. It uses the public API alone, so that it runs under any release."""

import json
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from colpali_rag import PageIndex


def main() -> None:
    job, compression = sys.argv[1:]
    model, documents, queries = pickle.loads(Path(job).read_bytes())
    figures = {}
    with tempfile.TemporaryDirectory() as folder, PageIndex(folder, model=model, compression=compression) as index:
        # The second round meets a trained index, as all but the first pages of a large one do.
        for stage, sign in (("first", 1), ("further", -1)):
            start = time.perf_counter()
            for name, pages, texts in documents:
                index.add_vectors(f"{stage}/{name}", [page[::sign] for page in pages], texts=texts)
            figures[stage] = time.perf_counter() - start
            if stage == "first":
                figures["search"] = search_seconds(index, queries)
    print(json.dumps(figures))


def search_seconds(index: PageIndex, queries: list) -> float:
    index.search(queries[0], exact=True)  # Brings every vector into memory.
    seconds = []
    for query in queries:
        start = time.perf_counter()
        index.search(query, k=5)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


if __name__ == "__main__":
    main()
