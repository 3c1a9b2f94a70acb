"""Recall, time and memory of a large `compact` index, against its own exact search."""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks.corpus import Corpus
from benchmarks.search import ids_of, measure, report_size
from colpali_rag import PageIndex
from colpali_rag.quantization.pooling import COMPRESSIONS, pool

_SHORTLIST = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="the index is built here, and reused by later runs")
    parser.add_argument("--pages", type=int, default=100_000)
    parser.add_argument("--every", type=int, default=1, help="ask only every n-th question")
    args = parser.parse_args()
    corpus = Corpus.load(args.corpus)
    pooled = replace(
        corpus,
        pages=[pool(page, COMPRESSIONS["compact"].pooling) for page in corpus.pages],
        queries=corpus.queries[:: args.every],
        answers=corpus.answers[:: args.every],
    )
    folder = args.work / f"compact-{args.pages}"
    # Distractors are mixed from pages that are pooled already, which spares hours.
    with mock.patch("colpali_rag.ingest.inputs.vectors.pool", lambda vectors, _: vectors):
        pooled.build(folder, args.pages, "compact")
    with PageIndex(folder, create=False) as index:
        # numpy scores every page, and the engine orders the best, since it rounds vectors in its own way.
        shortlists = zip(pooled.queries, pooled.exact_top(args.pages, _SHORTLIST), strict=True)
        truth = [set(ids) for ids in ids_of([index.rerank(query, ids, k=5) for query, ids in shortlists])]
        print(f"The index's own measure of agreement: {index.info()['agreement']:.1%}")
    row = measure(pooled, folder, truth)
    print(f"{len(truth)} questions: exact top 5 {row['top5']:.1%}, {row['ms']:.1f} ms")
    print(f"  opens in {row['open_s']:.1f} s, heap {row['heap_mb']:.0f} MB")
    report_size(corpus, folder, args.pages, "compact")


if __name__ == "__main__":
    main()
