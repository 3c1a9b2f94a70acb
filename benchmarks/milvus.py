"""Milvus beside the embedded Qdrant, on the corpus's first pages: times, and whether the two find the same."""

import argparse
import statistics
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

from benchmarks.corpus import Corpus
from colpali_rag import PageIndex


def measure(index: PageIndex, corpus: Corpus, pages: int, every: int) -> dict[str, Any]:
    start = time.perf_counter()
    left = pages
    for name, vectors, texts in corpus.documents():
        if left > 0:
            index.add_vectors(name, vectors[:left], texts=texts[:left])
            left -= len(vectors)
    figures: dict[str, Any] = {"write": (time.perf_counter() - start) / pages}

    # Exact search goes first, since it fills the caches.
    searches = {
        "exact": (corpus.queries, {"exact": True}),
        "default": (corpus.queries, {}),
        "text": (corpus.questions, {"mode": "text"}),
    }
    for name, (queries, options) in searches.items():
        seconds = []
        figures[f"{name} found"] = []
        for query in queries[::every]:
            start = time.perf_counter()
            figures[f"{name} found"].append([hit.page.id for hit in index.search(query, 5, **options)])
            seconds.append(time.perf_counter() - start)
        figures[name] = statistics.median(seconds)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("location", help="such as milvus+http://127.0.0.1:19530")
    parser.add_argument("--pages", type=int, default=300)
    parser.add_argument("--every", type=int, default=5, help="ask every Nth question")
    args = parser.parse_args()

    corpus = Corpus.load(args.corpus)
    with tempfile.TemporaryDirectory() as folder, PageIndex(folder) as index:
        qdrant = measure(index, corpus, args.pages, args.every)
    with PageIndex(args.location, collection=f"benchmark-{uuid.uuid4().hex}") as index:
        try:
            milvus = measure(index, corpus, args.pages, args.every)
        finally:
            index.drop()

    for name in ("write", "default", "exact", "text"):
        times = f"{1000 * milvus[name]:.0f} ms against {1000 * qdrant[name]:.1f}"
        print(f"{name}: {times}, {milvus[name] / qdrant[name]:.1f} times as long")
    pairs = list(zip(milvus["default found"], qdrant["exact found"], strict=True))
    print(f"Of Qdrant's exact top 5: {statistics.mean(len({*ours} & {*best}) / 5 for ours, best in pairs):.1%}")
    same = sum(ours == theirs for ours, theirs in zip(milvus["text found"], qdrant["text found"], strict=True))
    print(f"The same text top 5, in order: {same} of {len(pairs)}")


if __name__ == "__main__":
    main()
