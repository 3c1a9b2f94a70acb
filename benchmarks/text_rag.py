"""The quality of `eval`'s dense text baseline on the corpus: with every text layer, with half, and with none."""

import argparse
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.corpus import Corpus
from benchmarks.search import ndcg
from colpali_rag.evaluation import dense
from colpali_rag.util.vectors import Vectors


def without(blocks: list[dense.Block], scanned: frozenset[str]) -> Iterator[dense.Block]:
    """What `dense.embed` gives if these pages have no text. No chunk spans two pages, so the others' are the same."""
    for block in blocks:
        for page_id, vectors in zip(block.ids, np.split(block.vectors, block.starts[1:]), strict=True):
            if page_id not in scanned:
                yield dense.Block([page_id], [0], vectors)


def top_five(blocks: list[dense.Block], questions: list[Vectors], scanned: frozenset[str]) -> list[list[str]]:
    rankings = [dense.BestPages(question, 5) for question in questions]
    for block in without(blocks, scanned):
        for ranking in rankings:
            ranking.consider(block)
    return [ranking.ids for ranking in rankings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    dense.logger.setLevel(logging.INFO)
    corpus = Corpus.load(args.corpus)
    model = dense.load_text_model(args.text_model, args.device)
    questions = [model.encode_question(question) for question in corpus.questions]
    start = time.perf_counter()
    blocks = list(dense.embed(model, zip(corpus.ids, corpus.texts, strict=True), len(corpus.ids)))
    seconds = time.perf_counter() - start
    chunks = sum(len(block.vectors) for block in blocks)
    with_text = sum(len(block.ids) for block in blocks)
    print(f"{model.name}: {chunks} chunks of up to {model.chunk_tokens} tokens, embedded in {seconds:.0f} s")
    print(f"{len(questions)} questions; {with_text} of {len(corpus.ids)} pages have text")
    print(f"dense text: nDCG@5 {ndcg(top_five(blocks, questions, frozenset()), corpus.answers):.4f}")

    scanned = frozenset(corpus.ids[::2])
    found = top_five(blocks, questions, scanned)
    on_scans = [at for at, answer in enumerate(corpus.answers) if answer in scanned]
    only = ndcg([found[at] for at in on_scans], [corpus.answers[at] for at in on_scans])
    print(
        f"dense text, half the text removed: nDCG@5 {ndcg(found, corpus.answers):.4f}; "
        f"{only:.4f} on the {len(on_scans)} questions about those pages"
    )
    found = top_five(blocks, questions, frozenset(corpus.ids))
    print(f"dense text, all the text removed: nDCG@5 {ndcg(found, corpus.answers):.4f}")


if __name__ == "__main__":
    main()
