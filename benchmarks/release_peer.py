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
        figures["first"] = pages_a_second(index, documents)
        figures["search"] = search_seconds(index, queries)
        # These meet a trained index, as all but the first pages of a large one do.
        further = [(f"more/{name}", [page[::-1] for page in pages], texts) for name, pages, texts in documents[::5]]
        figures["further"] = pages_a_second(index, further)
    print(json.dumps(figures))


def pages_a_second(index: PageIndex, documents: list) -> float:
    start = time.perf_counter()
    for name, pages, texts in documents:
        index.add_vectors(name, pages, texts=texts)
    return sum(len(pages) for _, pages, _ in documents) / (time.perf_counter() - start)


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
