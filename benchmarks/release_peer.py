"""One side of `benchmarks.real_size`. It uses the public API alone, so that it runs under any release."""

import json
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from colpali_rag import PageIndex

_EXACT_QUERIES = 60


def main() -> None:
    job, compression = sys.argv[1:]
    documents, queries = pickle.loads(Path(job).read_bytes())
    count = sum(len(pages) for _, pages in documents)
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        with PageIndex(folder, compression=compression) as index:
            start = time.perf_counter()
            for name, pages in documents:
                index.add_vectors(name, pages)
            figures["rate"] = count / (time.perf_counter() - start)

            # Exact search goes first, since it brings every vector into memory.
            figures["exact"], figures["exactly"] = searches(index, queries[:_EXACT_QUERIES], exact=True)
            figures["search"], figures["found"] = searches(index, queries, exact=False)
        figures["disk"] = sum(512 * path.stat().st_blocks for path in Path(folder).rglob("*")) / count
    print(json.dumps(figures))


def searches(index: PageIndex, queries: list, exact: bool) -> tuple[float, list[list[str]]]:
    """The median time, and the ids that each query found."""
    seconds = []
    found = []
    for query in queries:
        start = time.perf_counter()
        hits = index.search(query, k=5, exact=exact)
        seconds.append(time.perf_counter() - start)
        found.append([hit.page.id for hit in hits])
    return statistics.median(seconds), found


if __name__ == "__main__":
    main()
